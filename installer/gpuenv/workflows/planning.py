"""The plan for each command that changes an environment."""

import functools
import operator
import re
import shlex
from dataclasses import replace
from typing import Literal

from gpuenv.doctor.examination import examine, inspect
from gpuenv.errors import Conflict, GpuenvError, Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.model.prefix import Interpreter
from gpuenv.model.problem import Problem
from gpuenv.model.state import State
from gpuenv.model.vendors import CPU
from gpuenv.plan.additions import settle_addition
from gpuenv.plan.asks import Learnt
from gpuenv.plan.conda_first import lacks_conda_packages, with_conda_first
from gpuenv.plan.fixes import make_repair_plan
from gpuenv.plan.model import Plan
from gpuenv.plan.options import rank_options
from gpuenv.plan.planner import Setting, make_plan, settle
from gpuenv.plan.projects.finishing import with_project
from gpuenv.plan.repairs import repairing
from gpuenv.plan.workloads import plan_option
from gpuenv.privacy import without_credentials
from gpuenv.resolve.search import resolve, resolve_stack
from gpuenv.rules.ranges import within
from gpuenv.workflows.projects import repairing_its_project

Depth = Literal["offline", "resolved", "listed"]
"""How far planning goes: no network; as far as installing needs; or to a list of every package."""


def plan_install(situation: Situation, depth: Depth = "offline", conda_is_done: bool = False) -> Plan:
    """A refusal says what was remembered, since the user may not have typed its cause."""
    try:
        if not conda_is_done and lacks_conda_packages(situation):
            return with_conda_first(_plan_install(situation, "listed" if depth == "listed" else "offline"), situation)
        return _plan_install(situation, depth)
    except Refusal as refusal:
        if remembered := situation.request.remembered.as_flags():
            refusal.hint += (
                f"\nThe environment remembers {' '.join(remembered)}; `gpuenv install --reset` forgets that."
            )
        raise


def _plan_install(situation: Situation, depth: Depth) -> Plan:
    if situation.intent.wanted or situation.request.project:
        return _plan_packages(settle(situation), depth)
    plan = make_plan(situation)
    if depth != "listed":
        return plan
    python = plan.new_python or Interpreter(plan.prefix.python or "")
    return resolve_stack(settle(situation)._replace(python=python), plan)


def _plan_packages(setting: Setting, depth: Depth) -> Plan:
    if depth != "offline":
        return resolve(setting)
    option = rank_options(setting, Learnt())[0]
    return with_project(plan_option(option, Learnt()), option.setting.situation, {})


def plan_addition(situation: Situation, depth: Depth) -> Plan:
    """Where the packages need another stack, the refusal names the `install` command that gives it."""
    try:
        return _plan_packages(settle_addition(situation), depth)
    except Conflict as conflict:
        raise _advised(conflict, situation, depth) from None


def _advised(conflict: Conflict, situation: Situation, depth: Depth) -> GpuenvError:
    request, wanted = situation.request, situation.intent.wanted
    named = replace(wanted, wishes=tuple(replace(wish, added=False) for wish in wanted.wishes))
    intent = replace(request.intent, release=None, wanted=named)
    try:
        setting = settle(replace(situation, request=replace(request, adding=False, intent=intent)))
        plan = _plan_packages(setting, depth) if depth == "offline" else resolve(setting, exactly=False)
    except GpuenvError:
        plan = None
    state = situation.environment.state
    if not plan or (state and _stack_of(plan.state) == _stack_of(replace(state, build=_installed(situation)))):
        return GpuenvError(conflict.message, conflict.hint) if conflict.output else conflict
    release = (plan.state.build or "").partition("+")[0]
    pins_itself = any(wish.name == FRAMEWORK.name and wish.specifier for wish in wanted.wishes)
    words = [*request.typed, *(["--torch", release] if release and not pins_itself else [])]
    return Refusal(
        _demand_in(conflict.output, situation) or conflict.message,
        "The environment is as it was. To change its stack, run `gpuenv install "
        f"{without_credentials(shlex.join(words))}`",
    )


def _installed(situation: Situation) -> str | None:
    return situation.installed.version if situation.installed else None


def _stack_of(state: State) -> tuple[object, ...]:
    return state.build, state.toolchain and (state.toolchain.kind, state.toolchain.version)


def _demand_in(explanation: str, situation: Situation) -> str | None:
    """The requirement on the framework in uv's explanation, which is the gist of it."""
    pattern = rf"([\w.-]+)\S* depends? on ({FRAMEWORK.name}(?:[<>=!~]=?=?[\w.*+]*[\w*],?)+)"
    demands = re.findall(pattern, " ".join(explanation.split()))
    found = [
        demand
        for demand in demands
        if not within(_installed(situation) or "", demand[1].removeprefix(FRAMEWORK.name).rstrip(","))
    ]
    if not found or not situation.installed:
        return None
    return f"{found[-1][0]} requires {found[-1][1].rstrip(',')}, and the environment is pinned to {situation.installed}"


def plan_fix(situation: Situation, system: System, depth: Depth = "offline") -> tuple[list[Problem], Plan | None]:
    """The errors and warnings, and the plan that cures those which can be cured."""
    inspection = inspect(situation, system)
    problems = [problem for problem in examine(inspection) if problem.severity != "info"]
    repairs = [problem.repair for problem in problems if problem.repair]
    if not repairs:
        return problems, None
    backend, repair = inspection.backend or CPU, functools.reduce(operator.or_, repairs)
    if in_project := repairing_its_project(situation, repair):
        return problems, _plan_packages(settle(repairing(in_project, backend, repair)), depth)
    if repair.packages and depth != "offline":
        return problems, resolve(settle(repairing(situation, backend, repair)))
    return problems, make_repair_plan(situation, backend, repair)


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
