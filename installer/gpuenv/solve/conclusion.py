"""Check uv's answer before anything is downloaded, and say what the user would not expect in it."""

from dataclasses import replace

from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.environment.distributions import matches
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.notes import Notebook, Relaxation
from gpuenv.rules.pins import bracketed
from gpuenv.rules.ranges import within
from gpuenv.rules.variants import collisions
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.compiling import Unsolved
from gpuenv.solve.context import Discoveries
from gpuenv.solve.date_notes import note_dates
from gpuenv.solve.evidence.outlook import note_outlooks
from gpuenv.solve.freshness import note_held_back
from gpuenv.solve.holding import stack_roots
from gpuenv.solve.projects.finishing import with_project
from gpuenv.solve.solution import Solution
from gpuenv.solve.solving import Solved, Solver
from gpuenv.solve.variants import VariantChoice
from gpuenv.versions import major_minor
from gpuenv.wording import some_of


def with_carrying_index(solution: Solution) -> Solution:
    """A package that brings its own framework takes all that its index has."""
    workload = solution.workload
    indexes = [choice.index for choice in workload.variants if _carries_framework(choice)]
    sources = replace(workload.sources, extra_indexes=(*indexes, *workload.sources.extra_indexes))
    return replace(solution, workload=replace(workload, sources=sources))


def _carries_framework(choice: VariantChoice) -> bool:
    return choice.variant.carries_framework and bool(choice.index)


def conclude(
    solution: Solution, candidate: Candidate, solved: Solved, solver: Solver, discoveries: Discoveries
) -> Solution:
    """The solution with its lock. Raises Unsolved for an answer that would not work."""
    _check(candidate, solved)
    solution = with_lock(_making_room(_with_carried_framework(solution, solved), solved), solved)
    assert solution.lock
    notes = Notebook(solution.notes)
    _note_newer_than_known(solution.lock, solution.context.situation.recipes, notes)
    note_held_back(solution, candidate, solver, discoveries, notes)
    note_outlooks(candidate, discoveries, solution.lock, notes)
    _note_unknown_needs(solution.lock, notes)
    note_dates(solution, notes)
    notes.warnings += _pins_without_wheels(solution, solver)
    notes.warnings += (f"{name} has no extra named {extra}" for name, extra in solved.dropped_extras)
    notes.warnings += (
        f"{host.rpartition('@')[2]} cannot be reached, so its prebuilt wheels were passed over"
        for host in discoveries.unreachable
    )
    notes.warnings += _unmet_runtime_pins(candidate, solution.lock)
    notes.relaxed = [_as_resolved(relaxation, solution.lock) for relaxation in notes.relaxed]
    return with_project(replace(solution, notes=notes.closed()), solution.context.situation, solved.project_texts)


def with_lock(solution: Solution, solved: Solved) -> Solution:
    """Marks what is installed already."""
    installed = solution.staying

    def stays(package: Locked) -> bool:
        dist = installed.get(package.name)
        return bool(dist and not package.direct and within(dist.version, f"==={package.version}"))

    packages = {name: replace(package, stays=stays(package)) for name, package in sorted(solved.packages.items())}
    return replace(solution, lock=Lock(packages, solved.unread, solved.cutoffs))


def _check(candidate: Candidate, solved: Solved) -> None:
    situation = candidate.context.situation
    for group in collisions(solved.packages, situation.recipes):
        if not set(group) <= situation.environment.distributions.keys():
            raise Unsolved(f"{' and '.join(group)} would overwrite each other's files")
    for choice in candidate.variants:
        _check_own_extras(choice, candidate, solved)
    for package in solved.packages.values():
        if _is_placeholder(package, situation.recipes):
            raise Unsolved(f"{package.name} {package.version} on PyPI is an empty placeholder")


def _check_own_extras(choice: VariantChoice, candidate: Candidate, solved: Solved) -> None:
    ours = set(choice.root(candidate.context.needs.archs).extras) - set(choice.requirement.requested.extras)
    for name, extra in solved.dropped_extras:
        if name == choice.distribution and extra in ours:
            raise Unsolved(f"{name} {solved.packages[name].version} has no extra {extra}")


def _is_placeholder(package: Locked, recipes: Recipes) -> bool:
    is_vendors = matches(package.name, recipes.names(VENDOR_WHEELS))
    return is_vendors and within(package.version, recipes.quirk["placeholder"].versions)


def _with_carried_framework(solution: Solution, solved: Solved) -> Solution:
    carried, situation = solved.packages.get(FRAMEWORK.name), solution.context.situation
    if not carried or not any(map(_carries_framework, solution.workload.variants)):
        return solution
    if "+" not in carried.version:
        raise Unsolved(f"its index has no {FRAMEWORK.name} for it, and PyPI's is built for another backend")
    retired = tuple(stack_roots(situation.environment, situation.recipes))
    return replace(solution, build=carried.version, packages=replace(solution.packages, retire=retired))


def _making_room(solution: Solution, solved: Solved) -> Solution:
    """What is installed and would clash leaves. Where two clash already, the one that stays is installed again."""
    situation, packages, wanted = solution.context.situation, solution.packages, solved.packages.keys()
    installed, leaving = situation.environment.distributions, list[str]()
    for group in collisions({*installed, *wanted}, situation.recipes):
        if wanted & set(group) and not set(group) <= wanted:
            leaving += group
    leaving = [name for name in (*leaving, *solution.workload.excludes) if name in installed]
    retire = (f"{name}{bracketed(installed[name].extras)}" for name in leaving)
    replaced = tuple(dict.fromkeys((*packages.replace, *leaving)))
    return replace(solution, packages=replace(packages, replace=replaced, retire=(*packages.retire, *retire)))


def _note_newer_than_known(lock: Lock, recipes: Recipes, notes: Notebook) -> None:
    for package in lock.incoming:
        entry = recipes.packages_by_name.get(package.name)
        if entry and entry[1].predates(package.version):
            said = "newer than the recipes, so it is judged by its metadata and by the audit"
            notes.decide(package.name, f"{package.name} {package.version}: {said}")


def _note_unknown_needs(lock: Lock, notes: Notebook) -> None:
    """A list of the packages must not pass for a whole one."""
    unknown = [f"{package.name} {package.version}" for package in lock.incoming if not package.tells_needs]
    for subject in (*unknown, *map(str, lock.unread)):
        notes.reasons.append(f"{subject}: its dependencies are unknown until it is built, and are installed then")


def _pins_without_wheels(solution: Solution, solver: Solver) -> list[str]:
    assert solution.lock
    context = solution.context
    pinned = {found.name for found in context.situation.requirements if found.origin and found.specifier}
    sources = [package for package in solution.lock.incoming if package.name in pinned and not package.index]
    if context.goal.project or not (names := solver.unlikely_to_build(solution, sources)):
        return []
    python = major_minor(context.python.version)
    said = f"Python {python} has no wheel of the pinned {some_of(names)}, which may not build"
    return [said if context.situation.intent.nearest else f"{said}; --nearest takes the next release with a wheel"]


def _unmet_runtime_pins(candidate: Candidate, lock: Lock) -> list[str]:
    """They only describe a stack, and yet must not be passed over in silence."""
    got = {name: package.version for name, package in lock.packages.items()}
    stack = candidate.stack.build or candidate.stack.runtime
    pins = [str(pin) for pin in candidate.requirements.runtime_pins if not within(got.get(pin.name, ""), pin.releases)]
    return [f"{some_of(pins)} gave way to what {stack} comes with"] if pins else []


def _as_resolved(relaxation: Relaxation, lock: Lock) -> Relaxation:
    package = lock.packages.get(relaxation.name)
    return relaxation._replace(got=relaxation.got or (package.version if package else None))
