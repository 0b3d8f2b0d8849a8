"""Keep a plan's solution in the environment, beside what still holds of the earlier ones."""

import datetime
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.environment.distributions import follow, read_distributions
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.solution_file import read_solution
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.journal.transaction import Transaction
from gpuenv.model.lock import Locked
from gpuenv.model.requested import Requested
from gpuenv.model.solved import SOLUTION_FILE, SolvedPackage, StoredSolution
from gpuenv.plan.model import Plan
from gpuenv.privacy import admitted, concealed
from gpuenv.records import encode
from gpuenv.rules.pins import bracketed


def record_solution(changes: Transaction, plan: Plan, only_index: str) -> None:
    """Once the packages are in place. `only_index` is the user's, if there is no other."""
    prefix = read_prefix(plan.prefix.path)
    earlier, installed = read_solution(prefix), read_distributions(prefix.site)
    packages, limits = dict(earlier.packages), _limits(plan)
    for package in plan.lock.incoming if plan.lock else ():
        if dist := installed.get(package.name):
            packages[package.name] = _solved(package, dist.version, plan, limits.get(package.name, ()), only_index)
    roots = {root.name: root for root in (*earlier.roots, *_own_roots(plan)) if root.name in installed}
    relaxed = {found.name: found for found in (*earlier.relaxed, *plan.notes.relaxed) if found.name in packages}
    stored = StoredSolution(dict(sorted(packages.items())), tuple(roots.values()), tuple(relaxed.values()))
    changes.write(prefix.own / SOLUTION_FILE, concealed(encode(stored)))


def _limits(plan: Plan) -> dict[str, list[str]]:
    limits: dict[str, list[str]] = {}
    for limit in plan.workload.users_constraints:
        limits.setdefault(limit.name, []).append(f"{limit} ({limit.provenance})")
    for limit in map(parse_requirement, (*plan.workload.own_constraints, *plan.packages.constraints)):
        limits.setdefault(limit.name, []).append(f"{limit} (gpuenv, for this stack)")
    return limits


def _solved(package: Locked, version: str, plan: Plan, limits: Iterable[str], only_index: str) -> SolvedPackage:
    is_from_there = package.url.startswith("http") and not (package.exact or package.origin or package.direct)
    reasons = [decision.text for decision in plan.notes.decisions if decision.package == package.name]
    if _was_locked(package, plan):
        reasons.insert(0, "the project's lock had this release")
    return SolvedPackage(
        version,
        datetime.date.today().isoformat(),
        admitted(concealed(package.url)),
        package.hashes,
        package.size,
        admitted(concealed(package.origin or package.index)),
        tuple(reasons),
        tuple(limits),
        package.direct,
        admitted(concealed(only_index)) if is_from_there else "",
    )


def _was_locked(package: Locked, plan: Plan) -> bool:
    return bool(plan.project and package.version in plan.project.locked.get(package.name, ()))


def _own_roots(plan: Plan) -> Iterator[Requested]:
    """The variants and libraries that gpuenv chose, and what it brought that no requested package needs."""
    roots = [root for root in plan.workload.roots if root.reason and _is_gpuenvs(root, plan)]
    yield from (Requested(root.name, root.extras, reason=root.reason, brought_for=root.brought_for) for root in roots)
    needed = _needed_by(root for root in plan.workload.roots if root.name)
    reached = follow(needed, read_distributions(plan.prefix.site), plan.prefix.python or "")[0]
    pins = plan.solution.context.goal.pins if plan.solution else ()
    for pin in (parse_requirement(text) for text in plan.packages.requirements if text not in pins):
        if pin.name not in FRAMEWORK.family:
            yield replace(pin, specifier="", reason="gpuenv brings it with the compiler and the build tools")
        elif pin.name not in reached:
            yield replace(pin, specifier="", reason="gpuenv installs it unless told otherwise")


def _is_gpuenvs(root: Requested, plan: Plan) -> bool:
    """Not a rewritten requirement of the user's, nor a package that was merely there or came as a dependency."""
    variants = [choice for choice in plan.workload.variants if choice.distribution == root.name]
    if variants:
        return variants[0].requirement.named or bool(root.extras)
    return bool(root.brought_for) or not plan.solution


def _needed_by(roots: Iterable[Requested]) -> list[Requirement]:
    return [Requirement(root.name + bracketed(root.extras)) for root in roots]
