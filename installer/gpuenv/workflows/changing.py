"""Carry out a plan: apply it, audit what it brought, and verify the result."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpuenv.apply.conda_variables import settle_variables
from gpuenv.apply.executor import Applied, apply_plan, install_conda_first
from gpuenv.apply.restaging import evict_damaged
from gpuenv.clients.uv import Uv
from gpuenv.doctor.audit import audit
from gpuenv.doctor.examination import inspect
from gpuenv.environment.bytecode import BytecodeCache
from gpuenv.environment.facts import read_environment
from gpuenv.errors import Unfit
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.inputs.projects import project_around
from gpuenv.journal.transaction import Transaction, transaction
from gpuenv.model.activation import ACTIVE
from gpuenv.plan.model import Plan
from gpuenv.progress import Progress
from gpuenv.solve.search import locked
from gpuenv.verify.model import LaunchMode, StageResult
from gpuenv.verify.stages import verify
from gpuenv.workflows.gathering import with_environment
from gpuenv.workflows.planning import plan_install


@dataclass(frozen=True)
class Change:
    plan: Plan
    """As it was carried out."""
    changed: bool
    applied: Applied
    warnings: tuple[str, ...]
    after: Inspection
    """The environment as a fresh activation gives it."""

    @property
    def bytecode(self) -> BytecodeCache:
        """The machine's, for the packages that the change brought."""
        incoming = (dist for name, dist in self.after.distributions.items() if name in self.applied.incoming)
        return BytecodeCache(self.after.prefix.python or "", incoming)


def carry_out(plan: Plan, situation: Situation, system: System, progress: Progress, command: str) -> Change:
    """A failure or a failed audit reverses it all."""
    with transaction(plan.prefix.path, command) as changes:
        plan, applied = _apply(changes, plan, situation, system, progress)
        after = _afterwards(plan, situation, system)
        wanted = {requested.name for requested in plan.workload.roots}
        verdict = audit(after, plan.state, applied.incoming, wanted)
        if verdict.errors and not situation.goal.force:
            hint = f"The environment is as it was. {_way_on(plan, applied, command == 'fix')}"
            raise Unfit("\n".join(verdict.errors), hint, culprits=verdict.culprits)
    settle_variables(changes, situation.environment.state, plan)
    warnings = [*applied.warnings, *verdict.errors, *verdict.doubts]
    if applied.incoming and not plan.project and (project := project_around(plan.prefix.path)):
        warnings.append(
            f"this environment belongs to the project in {project}, whose next sync undoes this. To make it last, run "
            f"`gpuenv install --project {shlex.quote(str(project))}`"
        )
    return Change(plan, changes.changed, applied, tuple(warnings), after)


def _apply(
    changes: Transaction, plan: Plan, situation: Situation, system: System, progress: Progress
) -> tuple[Plan, Applied]:
    """Returns the plan as it was in the end, since some of it can be solved only once another part is in place."""

    def solved_anew() -> Plan:
        return plan_install(with_environment(situation, read_environment(plan.prefix.path)), "resolved", True)

    if plan.conda_first:  # What conda brings counts as installed, so the wheels are chosen only now.
        install_conda_first(changes, plan, system, progress)
        plan = solved_anew()
    plan = _locked(plan, system, progress)
    applied = apply_plan(changes, plan, situation.recipes, system, progress)
    if not (plan.is_synced_by_uv and plan.lock and plan.lock.unread):
        return plan, applied
    plan = solved_anew()  # uv can read these setup scripts, and so lock the project, now that the framework is there.
    rest = apply_plan(changes, plan, situation.recipes, system, progress)
    return plan, replace(rest, incoming={**applied.incoming, **rest.incoming})


def _locked(plan: Plan, system: System, progress: Progress) -> Plan:
    """A stack alone is chosen, shown and agreed to before any index is asked."""
    if not plan.solution or plan.lock or plan.workload.met:
        return plan
    progress.step("Resolving packages")
    evict_damaged(plan, Uv(plan.prefix.path, system.environ, progress))
    solution = locked(plan.solution)
    return replace(plan, solution=solution, lock=solution.lock)


def verify_change(
    plan: Plan, change: Change, mode: LaunchMode, progress: Progress, beside: Callable[[], list[StageResult]] = list
) -> list[StageResult]:
    """A plan that recorded no targets is verified for this machine's."""
    state = plan.state
    if not state.archs:
        state = replace(state, archs=change.after.targets, compile_archs=change.after.targets)
    change.bytecode.lend()
    stages = verify(change.after, state, mode, progress, bool(change.applied.incoming), beside)
    change.bytecode.keep_installed()
    return stages


def _way_on(plan: Plan, applied: Applied, is_repair: bool) -> str:
    if FRAMEWORK.name in applied.incoming and not plan.has_users_packages:
        return "Try another release with --torch, or another --index-url."
    way = "Choose a release built for it, or add the package's source to build it here."
    return way if is_repair else f"{way} --force keeps it anyway."


def _afterwards(plan: Plan, before: Situation, system: System) -> Inspection:
    path, host = plan.prefix.path, before.host
    # A shell that is activated holds the old variables.
    if (plan.pins or plan.has_users_packages) and system.environ.get(ACTIVE):
        system = system.with_variables(plan.state.activation.applied_to(system.environ, host.node_order))
    situation = replace(
        before,
        environ=system.environ,
        moved_from=None,
        goal=replace(before.goal, intent=plan.state.intent or before.intent),
    )
    return inspect(with_environment(situation, read_environment(path)), system)
