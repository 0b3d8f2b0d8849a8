"""The plan for each command that changes an environment."""

from collections.abc import Sequence
from dataclasses import replace

from gpuenv.errors import Conflict, GpuenvError, Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import Repair
from gpuenv.model.state import State
from gpuenv.model.vendors import BackendName
from gpuenv.plan.conda_first import lacks_conda_packages, with_conda_first
from gpuenv.plan.model import Plan
from gpuenv.plan.planner import plan_for
from gpuenv.plan.repairs import repairing
from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
from gpuenv.progress import SILENT, Progress
from gpuenv.solve.search import Depth, solve
from gpuenv.workflows.goals import adding, installing_instead
from gpuenv.workflows.projects import repairing_its_project
from gpuenv.workflows.removing import removing


def plan_install(
    situation: Situation, depth: Depth = "offline", conda_is_done: bool = False, progress: Progress = SILENT
) -> Plan:
    """A refusal says what was remembered, since the user may not have typed its cause."""
    try:
        if conda_is_done or not lacks_conda_packages(situation):
            return plan_for(solve(situation, depth, progress))
        return with_conda_first(plan_for(solve(situation, "listed" if depth == "listed" else "offline")), situation)
    except Refusal as refusal:
        if remembered := situation.goal.remembered.as_flags():
            refusal.hint += (
                f"\nThe environment remembers {' '.join(remembered)}; `gpuenv install --reset` forgets that."
            )
        raise


def plan_addition(situation: Situation, depth: Depth, progress: Progress = SILENT) -> Plan:
    """Where the packages need another stack, the refusal names the `install` command that gives it."""
    try:
        return plan_for(solve(adding(situation), depth, progress))
    except Conflict as conflict:
        raise _advised(conflict, situation, depth) from None


def _advised(conflict: Conflict, situation: Situation, depth: Depth) -> GpuenvError:
    if not (command := _command_for_another_stack(situation, depth)):
        # A conflict that only resolving finds is a failed step, unless it is one with the environment's framework.
        is_uvs = bool(conflict.output) and FRAMEWORK.name not in conflict.culprits
        return GpuenvError(conflict.message, conflict.hint, culprits=conflict.culprits) if is_uvs else conflict
    return Refusal(
        conflict.message,
        f"The environment is as it was. To change its stack, run `{command}`",
        culprits=conflict.culprits,
        next_command=None if depth == "offline" else command,
    )


def _command_for_another_stack(situation: Situation, depth: Depth) -> str | None:
    try:
        state = plan_for(solve(installing_instead(situation), depth)).state
    except GpuenvError:
        return None
    now, installed = situation.environment.state, situation.installed
    if now and _stack_of(state) == _stack_of(replace(now, build=installed.version if installed else None)):
        return None
    release = (state.build or "").partition("+")[0]
    pins_itself = any(found.name == FRAMEWORK.name and found.specifier for found in situation.requirements)
    words = [*situation.goal.typed, *(["--torch", release] if release and not pins_itself else [])]
    return f"gpuenv install {without_credentials(PLATFORM.join_command(words))}"


def _stack_of(state: State) -> tuple[object, ...]:
    return state.build, state.toolchain and (state.toolchain.kind, state.toolchain.version)


def plan_removal(situation: Situation, names: Sequence[str], depth: Depth) -> Plan:
    situation, remarks = removing(situation, names)
    plan = plan_for(solve(situation, depth))
    return replace(plan, notes=plan.notes._replace(warnings=(*remarks, *plan.notes.warnings)))


def plan_repair(situation: Situation, backend: BackendName, repair: Repair, depth: Depth) -> Plan:
    """In a project's environment, the project's files are repaired too."""
    situation = repairing_its_project(situation, repair) or situation
    return plan_for(solve(repairing(situation, backend, repair), depth))


def refuse_if_blocked(plan: Plan, situation: Situation, launching: bool) -> None:
    """What a dry run may plan, and a real run must not start."""
    if (theirs := situation.traits.title) != situation.host.traits.title:
        raise Refusal(
            f"the host profiles are of {theirs}, and this machine runs {situation.host.traits.title}",
            f"Run the install on {theirs}; here only --dry-run can plan for them.",
        )
    if (machine := situation.target_hosts[0].machine) != situation.host.machine:
        raise Refusal(
            f"the host profiles are {machine}, and this machine is {situation.host.machine}",
            f"Run the install on an {machine} machine; here only --dry-run can plan for them.",
        )
    if plan.notes.blockers and launching:
        raise Refusal(
            "\n".join(plan.notes.blockers), "Nothing was downloaded. To install all the same, pass --no-launch."
        )
