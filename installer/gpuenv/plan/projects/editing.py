"""A plan's edit of its project, for whichever tool that has."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.projects import declared
from gpuenv.model.lock import Locked
from gpuenv.model.project import Project
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.model.wishes import Wish
from gpuenv.plan.model import NOTHING_NAMED, Plan
from gpuenv.plan.projects.pins import ProjectPin, project_pins
from gpuenv.plan.projects.uv import uv_texts
from gpuenv.rules.ranges import within


def edited_texts(project: Project, plan: Plan, situation: Situation, resolved: Mapping[str, Locked]) -> dict[Path, str]:
    """`resolved` is empty in a dry run."""
    pins = project_pins(plan, situation, resolved)
    if project.tool == "uv":
        return uv_texts(project, plan, pins, overruled(project, plan, pins))
    from gpuenv.plan.projects.poetry import poetry_texts  # poetry-core is slow to import.

    here = WheelTarget(plan.prefix.python or "", situation.target_hosts[0].machine, plan.glibc)
    return poetry_texts(project, plan, pins, [w for w in overruled(project, plan, pins) if here.meets(w.marker)])


def overruled(project: Project, plan: Plan, pins: Sequence[ProjectPin]) -> list[Wish]:
    """The project's requirements that gave way to --nearest, or that name a build tag which PyPI's build lacks."""
    workload = plan.workload or NOTHING_NAMED
    exact = {pin.name: str(pin.requirement.specifier).removeprefix("==") for pin in pins}
    return [
        wish
        for wish in declared(project).wishes
        if wish.name in workload.relaxed
        or (wish.tag and wish.name in FRAMEWORK.family and not within(exact.get(wish.name, ""), wish.specifier))
    ]
