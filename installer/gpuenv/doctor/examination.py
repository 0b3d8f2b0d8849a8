"""Run every check, and put the findings in order."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.doctor import (
    base_stack,
    builds,
    compilers,
    emptied,
    imports,
    jit,
    kernel_choice,
    libraries,
    machine,
    needed,
    own_files,
    packages,
    variables,
    workloads,
)
from gpuenv.doctor.dlls import needed as needed_dlls
from gpuenv.doctor.dlls import runtimes
from gpuenv.errors import Refusal
from gpuenv.facts.inspection import Check, Inspection, only_on
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.host.system import System
from gpuenv.model.platforms import WINDOWS
from gpuenv.model.problem import IDS, Problem, Repair
from gpuenv.model.vendors import CPU
from gpuenv.plan.model import Plan
from gpuenv.plan.planner import plan_for
from gpuenv.plan.repairs import repairing
from gpuenv.platform import PLATFORM
from gpuenv.solve.search import solve

CHECKS: list[Check] = [
    *own_files.CHECKS,
    *machine.CHECKS,
    *imports.CHECKS,
    *emptied.CHECKS,
    *builds.CHECKS,
    *FRAMEWORK.checks,
    *workloads.CHECKS,
    *kernel_choice.CHECKS,
    *needed.CHECKS,
    *only_on(WINDOWS, *needed_dlls.CHECKS, *runtimes.CHECKS),
    *base_stack.CHECKS,
    *jit.CHECKS,
    *packages.CHECKS,
    *libraries.CHECKS,
    *variables.CHECKS,
    *compilers.CHECKS,
    *(check for backend in GPU_BACKENDS for check in (*backend.checks_anywhere, *backend.package_checks)),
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
                found.append(with_honest_remedy(problem, inspection))
        except Exception as error:
            evidence = (f"{type(error).__name__}: {error}",)
            summary = f"the check {check.__name__} failed, so what it looks for is unknown"
            found.append(
                Problem("check-failed", "warning", summary, evidence, "Report it, with `gpuenv doctor --json`.")
            )
    return in_order(found)


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """Causes before their symptoms. Where two checks say the same of one package, the first stands."""
    distinct: dict[object, Problem] = {}
    for problem in problems:
        distinct.setdefault((problem.id, problem.subjects) if problem.id == "companion-mismatch" else problem, problem)
    return sorted(distinct.values(), key=lambda problem: (problem.severity == "info", IDS.index(problem.id)))


def with_honest_remedy(problem: Problem, inspection: Inspection) -> Problem:
    """A problem counts as fixable only if there is a plan for it."""
    if problem.repair and problem.severity == "info":  # `fix` leaves these alone.
        return replace(problem, repair=None, remedy="Nothing here depends on it. `gpuenv install` would set it right.")
    if problem.repair and (obstacle := _obstacle_to(problem.repair, inspection)):
        remedy = _by_hand(problem.repair) or f"gpuenv cannot cure this: {obstacle}"
        return replace(problem, repair=None, remedy=remedy)
    return problem


def _by_hand(repair: Repair) -> str:
    """Where the cure is a variable, the user can set it without gpuenv."""
    steps = [
        *(f"put {folder} on {PLATFORM.LAYOUT.library_variable}" for folder in repair.library_folders),
        *(f"take {entry} out of {name}" for name, entry in repair.drops),
        *(f"set {name}={value}" if value else f"unset {name}" for name, value in repair.sets),
    ]
    return f"In your shell or container, {' and '.join(steps)}." if steps else ""


def _obstacle_to(repair: Repair, inspection: Inspection) -> str | None:
    if not inspection.prefix.python:
        return "there is no environment to repair; `gpuenv install` makes one"
    if _lacks_a_gpu_to_choose_for(repair, inspection):
        return "there is no GPU here to choose for; run `gpuenv install --arch TARGET`"
    try:
        plan = plan_for(solve(repairing(inspection.situation, inspection.backend or CPU, repair), "offline"))
    except Refusal as refusal:
        return " ".join(f"{refusal.message}. {_beyond_fix(repair, inspection) or refusal.hint}".split())
    if _changes_nothing(plan, inspection):
        return "the installed variant is the one that it would choose. Install the package again"
    if repair.toolchain and not plan.state.toolchain:
        return "gpuenv has no compiler to offer for this build"
    return None


def _beyond_fix(repair: Repair, inspection: Inspection) -> str:
    """`fix` keeps a framework that works, and `install` need not."""
    if not repair.packages or repair.build or not inspection.installed:
        return ""
    return f"`gpuenv install {PLATFORM.join_command(repair.packages)}` is free to take another {FRAMEWORK.name}."


def _lacks_a_gpu_to_choose_for(repair: Repair, inspection: Inspection) -> bool:
    chooses = repair.toolchain or repair.build or repair.packages
    return bool(chooses) and not inspection.targets and inspection.backend != CPU


def _changes_nothing(plan: Plan, inspection: Inspection) -> bool:
    if not plan.has_users_packages or not inspection.state:
        return False
    return plan.workload.met and plan.state.activation == inspection.state.activation


def examined(inspection: Inspection) -> tuple[list[str], list[str]]:
    """The GPU packages that were checked, and what could not be judged."""
    checked, unjudged = list(_checked(inspection)), list(_unjudged(inspection))
    if checked and not inspection.gpus and inspection.backend != CPU:
        unjudged.append("the driver, since this machine has no GPU")
    return checked, unjudged


def _checked(inspection: Inspection) -> Iterator[str]:
    if inspection.installed:
        yield str(inspection.installed)
    yield from map(str, inspection.gpu_packages)
    known = {found.dist.name for found in inspection.gpu_packages}
    for name, extension in inspection.extensions.items():
        if name not in known and extension.has_gpu_code:
            yield f"{name} {extension.dist.version}"


def _unjudged(inspection: Inspection) -> Iterator[str]:
    for found in inspection.gpu_packages:
        if not found.variant and not found.lacks_gpu_part:
            yield f"{found}, beyond its binaries"
    for found in inspection.gpu_packages:
        if found.is_newer_than_known:
            yield f"{found}, which is newer than the recipes"
    installed = inspection.installed
    if installed and installed.backend != CPU and not installed.targets and not inspection.known_build:
        yield f"the exact targets of {installed}, a build that the recipes do not know"
