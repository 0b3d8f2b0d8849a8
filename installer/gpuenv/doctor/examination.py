"""Run every check, and put the findings in order."""

from dataclasses import replace

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.doctor import builds, compilers, libraries, machine, own_files, packages, variables
from gpuenv.errors import Refusal
from gpuenv.facts.inspection import Check, Inspection
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.host.system import System
from gpuenv.model.problem import IDS, Problem, Repair
from gpuenv.model.vendors import CPU
from gpuenv.plan.repairs import make_repair_plan

CHECKS: list[Check] = [
    *own_files.CHECKS,
    *machine.CHECKS,
    *builds.CHECKS,
    *FRAMEWORK.checks,
    *packages.CHECKS,
    *libraries.CHECKS,
    *variables.CHECKS,
    *compilers.CHECKS,
    *(check for backend in GPU_BACKENDS for check in backend.checks_anywhere),
]


def inspect(situation: Situation, system: System) -> Inspection:
    """What the checks work from."""
    return Inspection(situation, system, known_as(situation.installed, situation.host.machine, situation.recipes))


def examine(inspection: Inspection) -> list[Problem]:
    """Causes before their symptoms. A check that fails is reported, and stops no other."""
    found = []
    for check in (*CHECKS, *backend_named(inspection.backend or CPU).checks):
        try:
            for problem in check(inspection):
                found.append(_with_honest_remedy(problem, inspection))
        except Exception as error:
            evidence = (f"{type(error).__name__}: {error}",)
            summary = f"the check {check.__name__} failed, so what it looks for is unknown"
            found.append(
                Problem("check-failed", "warning", summary, evidence, "Report it, with `gpuenv doctor --json`.")
            )
    return sorted(found, key=lambda problem: (problem.severity == "info", IDS.index(problem.id)))


def _with_honest_remedy(problem: Problem, inspection: Inspection) -> Problem:
    """A problem counts as fixable only if there is a plan for it."""
    if problem.repair and (obstacle := _obstacle_to(problem.repair, inspection)):
        return replace(problem, repair=None, remedy=f"`gpuenv fix` cannot cure this: {obstacle}")
    return problem


def _obstacle_to(repair: Repair, inspection: Inspection) -> str | None:
    if not inspection.prefix.python:
        return "there is no environment to repair; `gpuenv install` makes one"
    if (repair.toolchain or repair.build) and not inspection.targets and inspection.backend != CPU:
        return "there is no GPU here to choose for; run `gpuenv install --arch TARGET`"
    try:
        plan = make_repair_plan(inspection.situation, inspection.backend or CPU, repair)
    except Refusal as refusal:
        return " ".join(f"{refusal.message}. {refusal.hint}".split())
    return "gpuenv has no compiler to offer for this build" if repair.toolchain and not plan.state.toolchain else None
