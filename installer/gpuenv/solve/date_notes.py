"""Say where an answer departs from its date, and what must be built from source."""

from gpuenv.environment.distributions import matches
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.notes import Notebook
from gpuenv.rules.release_days import day_of_release
from gpuenv.solve.solution import Solution
from gpuenv.wording import some_of


def note_dates(solution: Solution, notes: Notebook) -> None:
    assert solution.lock
    if sources := [package for package in solution.lock.incoming if package.from_source and not package.direct]:
        notes.reasons.append(f"built from source: {some_of([f'{p.name} {p.version}' for p in sources], most=8)}")
    notes.warnings += filter(None, (_older_than_the_framework(package, solution) for package in sources))
    if solution.workload.day:
        _note_exceptions(solution, notes)


def _note_exceptions(solution: Solution, notes: Notebook) -> None:
    assert solution.lock
    cutoffs, day = solution.lock.cutoffs, solution.workload.day
    if not cutoffs:
        notes.warnings.append(f"the releases of {day} do not go together here, so today's were taken")
        return
    stack = (*FRAMEWORK.family, *solution.context.situation.recipes.names("gpu-stack"))
    incoming = [package for package in solution.lock.incoming if not matches(package.name, stack)]
    if later := [f"{p.name} {p.version}" for p in incoming if p.uploaded > cutoffs.day]:
        notes.reasons.append(f"  later than that: {some_of(later, most=8)}")
    if undated := [p.name for p in incoming if not p.uploaded and p.url.startswith("http")]:
        notes.warnings.append(f"the index gives no upload times for {some_of(undated)}, so the date does not bind them")


def _older_than_the_framework(package: Locked, solution: Solution) -> str | None:
    """Only a package that is known to extend the framework, or whose build asked for it, is compiled against it."""
    build, entry = solution.stack.build, solution.context.situation.recipes.packages_by_name.get(package.name)
    extends = entry[1].extends_framework if entry else not package.tells_needs
    if not build or not extends or not package.uploaded or package.uploaded >= day_of_release(build):
        return None
    return (
        f"{package.name} {package.version} is older than {build}, which it would be compiled against, and may not build"
    )
