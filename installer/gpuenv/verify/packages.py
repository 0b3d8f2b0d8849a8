"""A stage for each other GPU package: what can be done anywhere, and then a computation on the GPU."""

import time
from pathlib import Path

from gpuenv.facts.packages import Present, gpu_packages
from gpuenv.model.vendors import CPU
from gpuenv.verify.model import StageResult, Trial, timed

_DEADLINE_S = 900  # Some compile their kernels at first use.
_CHILD = Path(__file__).with_name("package_child.py")


def package_stages(trial: Trial, on_gpu: bool) -> list[StageResult]:
    """The packages are tried one at a time, since some take most of a card's memory."""
    inspection, state = trial.inspection, trial.state
    present = gpu_packages(inspection.environment, inspection.recipes, state.backend) if state.backend != CPU else []
    return [timed(time.monotonic(), _stage(trial, found, on_gpu)) for found in present]


def _stage(trial: Trial, found: Present, on_gpu: bool) -> StageResult:
    name, package = found.name, found.package
    if found.lacks_gpu_part:
        detail = f"{found} is a CPU build; `gpuenv install {name}` replaces it"
        return StageResult(name, "failed" if _was_asked_for_the_gpu(trial, found) else "skipped", detail)
    if found.variant and found.variant.on_cpu:
        return StageResult(name, "skipped", f"{found} runs on the CPU here")
    if package.loads or (on_gpu and package.computes):
        return _tried(trial, found, on_gpu)
    if package.computes:
        return StageResult(name, "skipped", f"{found} can be tried only on a GPU")
    return StageResult(name, "skipped", f"{found} has no test")


def _was_asked_for_the_gpu(trial: Trial, found: Present) -> bool:
    wishes = trial.state.intent.wanted.wishes if trial.state.intent else ()
    return any(wish.name == found.name and set(wish.extras).isdisjoint(found.package.cpu.extras) for wish in wishes)


def _tried(trial: Trial, found: Present, on_gpu: bool) -> StageResult:
    name, package = found.name, found.package
    computes = package.computes if on_gpu else ""
    steps = [code.replace("{module}", package.module_of(name)) for code in (package.loads, computes)]
    libraries = found.variant.libraries if found.variant and found.variant.opens else ()
    report = trial.ask(_CHILD, {"steps": steps, "libraries": libraries}, _DEADLINE_S)
    if "error" not in report:
        loaded = f" with {', '.join(libraries)}" if libraries else ""
        rest = "it computes on the GPU" if computes else "computing on a GPU was skipped"
        return StageResult(name, "passed", f"{found} loads{loaded}; {rest}")
    if not on_gpu and _misses_the_driver(trial, report["error"]):
        return StageResult(name, "skipped", f"{found} loads only where there is a driver")
    return StageResult(name, "failed", f"{found}: {report['error']}")


def _misses_the_driver(trial: Trial, error: str) -> bool:
    driver = trial.inspection.recipes.libraries[trial.state.backend].driver
    return bool(driver) and f"{driver}: cannot open" in error
