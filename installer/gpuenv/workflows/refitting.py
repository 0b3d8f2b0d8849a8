"""Where the audit rejects a release, solve again with its binaries read, and carry that out in its place."""

from collections.abc import Callable
from dataclasses import replace

from gpuenv.errors import GpuenvError, Unfit
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.model.lock import Lock
from gpuenv.plan.model import Plan
from gpuenv.progress import Progress
from gpuenv.workflows.changing import Change, carry_out

MOST_ATTEMPTS = 3

Planner = Callable[[Situation], Plan | None]


def carry_out_or_refit(
    plan: Plan, situation: Situation, system: System, progress: Progress, command: str, planner: Planner
) -> Change:
    """Raises the audit's first objection if no other release does better."""
    objections: list[Unfit] = []
    for _ in range(MOST_ATTEMPTS):
        try:
            change = carry_out(plan, situation, system, progress, command)
            return replace(change, warnings=(*map(_as_warning, objections), *change.warnings))
        except Unfit as objection:
            objections.append(objection)
        doubted = situation.goal.doubted.union(objections[-1].culprits)
        if doubted == situation.goal.doubted or not plan.solution or plan.project:
            break
        progress.step(f"Looking for releases of {', '.join(objections[-1].culprits)} that fit")
        situation = replace(situation, goal=replace(situation.goal, doubted=doubted))
        if not (other := _other_plan(plan, situation, planner)):
            break
        plan = other
    raise objections[0]


def _other_plan(plan: Plan, situation: Situation, planner: Planner) -> Plan | None:
    """None if it is the same, or would replace a framework that the user has not agreed to part with."""
    try:
        other = planner(situation)
    except GpuenvError:
        return None
    if not other:
        return None
    if other.state.build == plan.state.build:
        is_a_way_out = bool(plan.lock and other.lock) and _versions(other.lock) != _versions(plan.lock)
    else:
        is_a_way_out = not situation.installed or plan.state.build != situation.installed.version
    return replace(other, bundles=plan.bundles, bundle_url=plan.bundle_url) if is_a_way_out else None


def _versions(lock: Lock | None) -> dict[str, str]:
    return {package.name: package.version for package in lock.incoming} if lock else {}


def _as_warning(objection: Unfit) -> str:
    return f"the first plan was changed, since {objection.message}"
