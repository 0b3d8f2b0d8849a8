"""Requested packages that ended up behind their newest release."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpuenv.environment.distributions import name_of
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.lock import Locked
from gpuenv.model.notes import Notebook
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import within
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.choosing import VariantChooser
from gpuenv.solve.compiling import Unsolved
from gpuenv.solve.conflicts import Failure, find_culprits
from gpuenv.solve.context import Discoveries
from gpuenv.solve.explanations import why_not
from gpuenv.solve.solution import Packages, Solution, Workload
from gpuenv.solve.solving import Solver
from gpuenv.solve.variants import VariantChoice
from gpuenv.versions import feature_release, numbers

_MOST_EXPLAINED = 3
_CURRENT_PYTHON = "3.13"  # An older one would hide the releases that it is the obstacle to.


def _is_pinned(requested: Requested) -> bool:
    return requested.specifier.startswith("==")


def may_be_held_back(solution: Solution) -> bool:
    """Whether a framework or variant comes that was gpuenv's own choice, and might yield to a package."""
    goal = solution.context.goal
    if not solution.lock or goal.project or solution.workload.day:
        return False
    if any(not choice.requirement.named and not choice.kept for choice in solution.workload.variants):
        return True
    is_named = any(root.name == FRAMEWORK.name and _is_pinned(root) for root in solution.workload.roots)
    is_coming = any(package.name == FRAMEWORK.name for package in solution.lock.incoming)
    return is_coming and not (is_named or goal.intent.release or goal.minimal)


def floors_for(solution: Solution, solver: Solver, found: Discoveries) -> tuple[str, ...]:
    """Those that would bring them up to it."""
    assert solution.lock
    incoming = {package.name: package.version for package in solution.lock.incoming if not package.origin}
    others = incoming.keys() - {choice.distribution for choice in solution.workload.variants if _is_ranked(choice)}
    free = [root.name + root.releases for root in _users(solution) if root.name in others and not _is_pinned(root)]
    free += (study.limit for study in found.studies.values() if study.limit and study.name in map(name_of, free))
    newest = solver.newest_of_each(solution, free) if free else {}
    releases = {name: feature_release(package.version) for name, package in newest.items()}
    return tuple(f"{n}>={'.'.join(map(str, r))}" for n, r in releases.items() if r > feature_release(incoming[n]))


def _is_ranked(choice: VariantChoice) -> bool:
    """Whether its recipe tells its releases apart, so that the candidates have been ranked by their age."""
    return bool(choice.versions or choice.index or choice.variant.compiled)


def sets_a_package_back(before: Solution, after: Solution) -> bool:
    """Whether any requested package is older in the second."""
    assert before.lock
    old, new = before.lock.packages, after.lock.packages if after.lock else {}
    names = [root.name for root in _users(before) if root.name in old]
    return any(name not in new or numbers(new[name].version) < numbers(old[name].version) for name in names)


def _users(solution: Solution) -> list[Requested]:
    """The user's own roots from the usual indexes, and not the libraries that a variant brings."""
    workload, others = solution.workload, set(FRAMEWORK.family)
    for choice in workload.variants:
        others.update(map(name_of, choice.variant.requires))
        others.update(() if choice.requirement.named else [choice.distribution])
    return [root for root in workload.roots if not root.has_its_own_source and root.name not in others]


def note_held_back(
    solution: Solution, candidate: Candidate, solver: Solver, found: Discoveries, notes: Notebook
) -> None:
    """Explain the first few requested packages that end up a feature release or more behind their newest."""
    assert solution.lock
    python = max(solution.context.python.version, _CURRENT_PYTHON, key=numbers)
    unexplained = [r for r in _free_to_be_newest(solution, candidate) if not _is_explained(r.name, found)]
    for requested in unexplained[:_MOST_EXPLAINED]:
        name, version = requested.name, solution.lock.packages[requested.name].version
        try:
            newest = solver.newest(solution, f"{name}{requested.releases}", python).version
            if feature_release(newest) > feature_release(version):
                why = _recipes_obstacle(candidate, name, newest) or _obstacle(solution, solver, name, newest)
                notes.decide(name, f"{name} {version}, not {newest}: {why}")
        except GpuenvError:
            continue  # The answer stands without its explanation.


def _is_explained(name: str, found: Discoveries) -> bool:
    """Whether its study has said why it is not the newest."""
    return name in found.studies and bool(found.studies[name].limit)


def _free_to_be_newest(solution: Solution, candidate: Candidate) -> list[Requested]:
    if solution.context.goal.project or not solution.lock or solution.workload.day:
        return []
    named = (choice for choice in candidate.variants if choice.requirement.named and not choice.index)
    asked = [replace(choice.requirement.requested, name=choice.distribution) for choice in named]
    incoming = {package.name for package in solution.lock.incoming if not package.direct}
    return list(filter(_could_be_newer, (r for r in (*asked, *candidate.requirements.others) if r.name in incoming)))


def _could_be_newer(requested: Requested) -> bool:
    return not _is_pinned(requested) and not requested.has_its_own_source


def _recipes_obstacle(candidate: Candidate, name: str, newest: str) -> str | None:
    choice = next((choice for choice in candidate.variants if choice.distribution == name), None)
    if not choice or within(newest, choice.versions):
        return None
    chooser, stack = VariantChooser(candidate.context, Discoveries()), candidate.stack
    for variant in chooser.newer_than(choice):
        if within(newest, variant.versions) and (misfit := why_not(chooser, choice.requirement, variant, stack)):
            return misfit.text
    return f"the recipes allow {choice.versions} on {stack.label}"


def _obstacle(solution: Solution, solver: Solver, name: str, newest: str) -> str:
    """Ask what that release comes with when nothing else is asked for, and see what here rules that out."""
    extras = next((root.extras for root in solution.workload.roots if root.name == name), ())
    pin, needs = Requested(name, extras, f"=={newest}"), solution.context.needs
    alone = replace(
        solution,
        workload=Workload((pin,), sources=solution.workload.sources, left_out=frozenset()),
        packages=Packages(),
    )
    try:
        brings = solver.exactly(alone, {}).packages
    except Unsolved:
        return f"it cannot be installed with Python {needs.python} and {needs.system}"
    return _first_objection(brings, _limits(solution, name), name) or _rivals(solution, solver, pin)


def _rivals(solution: Solution, solver: Solver, pin: Requested) -> str:
    """The other requirements whose own dependencies rule that release out."""
    roots = (pin, *(root for root in solution.workload.roots if root.name != pin.name))
    pinned = replace(solution, workload=replace(solution.workload, roots=roots))
    culprits = find_culprits(Failure(pinned, Unsolved(""), solver, {}))
    others = [f"{c.requested} ({c.requested.provenance})" for c in culprits if c.requested != pin]
    return f"it does not go with {' and '.join(others)}" if others else "that would move other packages"


def _limits(solution: Solution, besides: str) -> Iterable[Requested]:
    workload, stack = solution.workload, solution.stack
    yield from workload.users_constraints
    yield from (root for root in workload.roots if root.name != besides)
    if stack.build:
        reason = f"the build for {solution.context.needs.in_words()}"
        yield Requested(stack.build.package, specifier=f"=={stack.build.release}", reason=reason)
    reason = f"gpuenv's limit for {stack.runtime}"
    yield from (replace(parse_requirement(line), reason=reason) for line in workload.own_constraints)


def _first_objection(brings: Mapping[str, Locked], limits: Iterable[Requested], name: str) -> str | None:
    for limit in limits:
        package = brings.get(limit.name)
        if not package or not package.version or within(package.version, limit.specifier):
            continue
        subject = "it" if package.name == name else f"it comes with {package.name} {package.version}, which"
        return f"{subject} is ruled out by {limit} ({limit.provenance})"
    return None
