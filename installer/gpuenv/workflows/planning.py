"""The plan for each command that changes an environment."""

import functools
import operator

from gpuenv.doctor.examination import examine, inspect
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.model.problem import Problem
from gpuenv.model.vendors import CPU
from gpuenv.plan.model import Plan
from gpuenv.plan.planner import make_plan
from gpuenv.plan.repairs import make_repair_plan


def plan_install(situation: Situation) -> Plan:
    """A refusal says what was remembered, since the user may not have typed its cause."""
    try:
        return make_plan(situation)
    except Refusal as refusal:
        if remembered := situation.request.remembered.as_flags():
            refusal.hint += (
                f"\nThe environment remembers {' '.join(remembered)}; `gpuenv install --reset` forgets that."
            )
        raise


def plan_fix(situation: Situation, system: System) -> tuple[list[Problem], Plan | None]:
    """The errors and warnings, and the plan that cures those which can be cured."""
    inspection = inspect(situation, system)
    problems = [problem for problem in examine(inspection) if problem.severity != "info"]
    repairs = [problem.repair for problem in problems if problem.repair]
    if not repairs:
        return problems, None
    return problems, make_repair_plan(situation, inspection.backend or CPU, functools.reduce(operator.or_, repairs))


def refuse_if_blocked(plan: Plan, situation: Situation, launching: bool) -> None:
    """What a dry run may plan, and a real run must not start."""
    if (machine := situation.target_hosts[0].machine) != situation.host.machine:
        raise Refusal(
            f"the host profiles are {machine}, and this machine is {situation.host.machine}",
            f"Run the install on an {machine} machine; here only --dry-run can plan for them.",
        )
    if plan.notes.blockers and launching:
        raise Refusal(
            "\n".join(plan.notes.blockers), "Nothing was downloaded. To install all the same, pass --no-launch."
        )
