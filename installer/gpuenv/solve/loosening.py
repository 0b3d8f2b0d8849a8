"""Exact pins that cannot be had here give way to a later release, where the user has agreed to that."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Relaxation
from gpuenv.model.requested import Requested
from gpuenv.solve.context import Context


def loosenable(names: Iterable[str], context: Context) -> str | None:
    """The one pin among these packages. Of two pins that are at odds, gpuenv cannot tell which should yield."""
    named = set(names) - set(FRAMEWORK.family)
    pins = [found.name for found in context.situation.requirements if found.name in named and _is_exact(found)]
    return pins[0] if len(named) == len(set(pins)) == 1 and not context.goal.project else None


def _is_exact(requested: Requested) -> bool:
    return requested.specifier.startswith("==") and not (requested.location or requested.file or requested.hashes)


def with_loosened(context: Context, loosened: Mapping[str, str]) -> Context:
    """`loosened` has the reason for each. The intent keeps the pins as they were written."""
    situation = context.situation
    pins = [found for found in situation.requirements if found.name in loosened and _is_exact(found)]
    if not pins:
        return context
    requirements = tuple(_from_there_on(found) if found in pins else found for found in situation.requirements)
    relaxed = (*context.notes.relaxed, *(Relaxation(pin.name, str(pin), None, loosened[pin.name]) for pin in pins))
    goal = replace(situation.goal, requirements=requirements)
    return replace(context, situation=replace(situation, goal=goal), notes=context.notes._replace(relaxed=relaxed))


def _from_there_on(pin: Requested) -> Requested:
    floor = pin.releases.partition(",")[0].replace("==", ">=").removesuffix(".*")
    return replace(pin, specifier=floor, origin="", reason=f"in place of {pin}, from {pin.provenance}")
