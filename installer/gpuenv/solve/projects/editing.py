"""A plan's edit of its project, for whichever tool that has."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.projects import declared
from gpuenv.model.lock import Locked
from gpuenv.model.project import Project
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import within
from gpuenv.solve.projects.pins import ProjectPin, project_pins
from gpuenv.solve.projects.uv import uv_texts
from gpuenv.solve.solution import Solution


def edited_texts(
    project: Project, solution: Solution, situation: Situation, resolved: Mapping[str, Locked]
) -> dict[Path, str]:
    """`resolved` is empty in a dry run."""
    pins = project_pins(solution, situation, resolved)
    if project.tool == "uv":
        return uv_texts(project, solution, pins, overruled(project, solution, pins))
    from gpuenv.solve.projects.poetry import poetry_texts  # poetry-core is slow to import.

    here = solution.context.wheel_target
    return poetry_texts(
        project, solution, pins, [w for w in overruled(project, solution, pins) if here.meets(w.marker)]
    )


def overruled(project: Project, solution: Solution, pins: Sequence[ProjectPin]) -> list[Requested]:
    """The project's requirements that gave way to --nearest, or that name a build tag which PyPI's build lacks."""
    workload = solution.workload
    exact = {pin.name: str(pin.requirement.specifier).removeprefix("==") for pin in pins}
    return [
        requested
        for requested in declared(project).requirements
        if requested.name in workload.relaxed
        or (
            requested.tag
            and requested.name in FRAMEWORK.family
            and not within(exact.get(requested.name, ""), requested.specifier)
        )
    ]
