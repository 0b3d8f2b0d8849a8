"""Which GPUs programs get to see."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuenv.facts.inspection import Inspection
from gpuenv.model.problem import Problem
from gpuenv.rules.masks import MASK_ADVICE, visible_through


class View(NamedTuple):
    everything: Sequence[str]
    masks: Sequence[str]
    """The variables that are set, in the order that they apply."""
    visible: Sequence[str] | None

    def evidence(self, inspection: Inspection) -> tuple[str, ...]:
        """The masks, and what they count among."""
        return (*map(inspection.setting, self.masks), f"the GPUs, in order: {', '.join(self.everything)}")


def view_through(inspection: Inspection, names: Sequence[str], order: Sequence[str] = ()) -> View:
    """`order` is the runtime's own, where it differs from the bus's."""
    usable = [gpu.arch or "" for gpu in inspection.host.gpus if gpu.usable and gpu.backend == inspection.backend]
    masks = [name for name in names if name in inspection.variables]
    return View(order or usable, masks, visible_through(order or usable, (inspection.variables[n] for n in masks)))


def hidden_gpus(inspection: Inspection, view: View) -> Iterator[Problem]:
    """Masks that leave nothing."""
    if inspection.gpus and view.visible is not None and not view.visible:
        later = f" {view.masks[1]} counts among the GPUs that {view.masks[0]} leaves." if view.masks[1:] else ""
        summary = "the visibility masks hide every GPU"
        yield Problem("mask-hides-gpus", "error", summary, view.evidence(inspection), MASK_ADVICE + later)
