"""Ask the index what can take the place of a pin."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import without_ceiling
from gpuenv.solve.all_wheels import is_for_other_pythons
from gpuenv.solve.conflicts import Failure, Suspect
from gpuenv.solve.context import Context, Loosening
from gpuenv.solve.loosening import loosenable, to_later_releases
from gpuenv.solve.pythons import pinned_releases
from gpuenv.solve.solution import Solution
from gpuenv.solve.solving import Solver
from gpuenv.versions import first_dotted, major_minor, numbers


def pin_in_the_way(failure: Failure, culprits: Sequence[Suspect], context: Context) -> Requested | None:
    """Pins that went together until the framework moved are not at odds. The one whose later releases help yields."""
    names = [culprit.requested.name for culprit in culprits if culprit.kind in ("root", "constraint")]
    if pin := loosenable(names, context, failure.solution.workload.relaxed):
        return pin
    if not is_of_the_moved_framework(failure, culprits):
        return None
    for pin in filter(None, (loosenable([name], context) for name in names)):
        if not failure.objection_to(_asking(without_ceiling(pin.releases), pin.name, culprits)):
            return pin
    return None


def is_of_the_moved_framework(failure: Failure, culprits: Sequence[Suspect]) -> bool:
    """Whether the conflict holds a release of the framework that gpuenv took in place of the user's pin."""
    has_moved = FRAMEWORK.name in failure.solution.workload.relaxed
    return has_moved and any(culprit.requested.name in FRAMEWORK.family for culprit in culprits)


def ways_to_yield(pin: Requested, failure: Failure, culprits: Sequence[Suspect]) -> Iterator[Loosening]:
    """For a pin that is a culprit of this failure, the smallest step first."""
    solution, is_alone = failure.solution, len(culprits) == 1
    if is_alone and pin.origin and _is_for_another_system(pin, solution, failure.solver):
        yield Loosening(f"it has no build for {solution.context.needs.traits.title}", None)
        return
    if not (later := to_later_releases(pin, _why_it_fails(pin, solution, culprits))):
        return
    floor = later.specifier or ""
    later = later._replace(nearest=_oldest_with_a_wheel(pin.name, floor, solution, failure.solver))
    if (close := _within_its_major(floor)) and not failure.objection_to(_asking(close, pin.name, culprits)):
        yield later._replace(specifier=close)
    yield later
    if is_alone and floor:
        yield Loosening(later.why, "")


def _within_its_major(floor: str) -> str:
    """The next major release is the likeliest to break the packages around it, as NumPy 2 did."""
    oldest = first_dotted(floor) if floor.startswith(">=") else None
    return f"{floor},<{numbers(oldest)[0] + 1}" if oldest else ""


def _asking(specifier: str, name: str, culprits: Sequence[Suspect]) -> list[Suspect]:
    others = [found for found in culprits if found.requested.name != name]
    extras = next((found.requested.extras for found in culprits if found.requested.name == name), ())
    return [*others, Suspect("root", Requested(name, extras, specifier))]


def _why_it_fails(pin: Requested, solution: Solution, culprits: Sequence[Suspect]) -> str:
    roots = (found.requested for found in culprits if found.kind == "root")
    if other := next((root.name for root in roots if root.name != pin.name and not root.brought_for), None):
        return f"it goes with no {other} that can be had here"
    if len(culprits) > 1:
        return f"it cannot be installed beside {solution.stack.build or solution.stack.runtime}"
    return f"it is gone, or cannot be had with Python {major_minor(solution.context.python.version)} here"


def _is_for_another_system(pin: Requested, solution: Solution, solver: Solver) -> bool:
    """Whether its newest release has neither a source nor a wheel for this system, whatever the Python."""
    release = solver.anywhere(solution, pin.name)
    if not release or not release.wheels or release.has_source:
        return False
    return not any(map(solution.context.wheel_target.is_for_the_system, release.wheels))


def _oldest_with_a_wheel(name: str, specifier: str, solution: Solution, solver: Solver) -> str:
    """Empty if there is none, or if the release must go with the framework's and not with the pin."""
    if not specifier or name in solution.context.situation.recipes.packages_by_name:
        return ""
    with contextlib.suppress(GpuenvError):
        return solver.oldest_wheel(solution, name, specifier).version
    return ""


def for_want_of_wheels(solution: Solution, solver: Solver, folder: Path) -> dict[str, Loosening]:
    """The pins that were built for other Pythons only."""
    context, found = solution.context, {}
    why = f"it has no wheel for Python {major_minor(context.python.version)}"
    for release in pinned_releases(context, folder):
        installed = context.situation.standing.get(release.name)
        if (installed and installed.version == release.version) or not is_for_other_pythons(
            release, context.wheel_target
        ):
            continue
        if nearest := _oldest_with_a_wheel(release.name, f">{release.version}", solution, solver):
            found[release.name] = Loosening(why, f">={nearest}", nearest)
    return found
