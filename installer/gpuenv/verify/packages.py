"""A stage for each other GPU package: what can be done anywhere, and then a computation on the GPU."""

import time
from pathlib import Path

from gpuenv.facts.packages import Present, gpu_packages
from gpuenv.model.vendors import CPU
from gpuenv.verify.model import StageResult, Trial, timed

_DEADLINE_S = 900  # Some compile their kernels at first use.
_CHILD = Path(__file__).with_name("package_child.py")


def package_stages(trial: Trial, on_gpu: bool) -> list[StageResult]:
    """One at a time, since some take most of a card's memory."""
    inspection, state = trial.inspection, trial.state
    present = gpu_packages(inspection.environment, inspection.recipes, state.backend) if state.backend != CPU else []
    return [timed(time.monotonic(), _stage(trial, found, on_gpu)) for found in present]


def _stage(trial: Trial, found: Present, on_gpu: bool) -> StageResult:
    name, package = found.name, found.package
    if found.lacks_gpu_part:
        wishes = trial.state.intent.wanted.wishes if trial.state.intent else ()
        wanted = any(wish.name == name and set(wish.extras).isdisjoint(package.cpu.extras) for wish in wishes)
        return StageResult(
            name, "failed" if wanted else "skipped", f"{found} is a CPU build; `gpuenv install {name}` replaces it"
        )
    if found.variant and found.variant.on_cpu:
        return StageResult(name, "skipped", f"{found} runs on the CPU here")
    steps = [
        code.replace("{module}", package.module_of(name))
        for code in (package.loads, package.computes if on_gpu else "")
    ]
    libraries = found.variant.libraries if found.variant and found.variant.opens else ()
    if not any(steps):
        return StageResult(
            name, "skipped", f"{found} can be tried only on a GPU" if package.computes else f"{found} has no test"
        )
    report = trial.ask(_CHILD, {"steps": steps, "libraries": libraries}, _DEADLINE_S)
    if "error" not in report:
        loaded = f" with {', '.join(libraries)}" if libraries else ""
        rest = "it computes on the GPU" if steps[1] else "computing on a GPU was skipped"
        return StageResult(name, "passed", f"{found} loads{loaded}; {rest}")
    driver = trial.inspection.recipes.libraries[trial.state.backend].driver
    if not on_gpu and driver and f"{driver}: cannot open" in report["error"]:
        return StageResult(name, "skipped", f"{found} loads only where there is a driver")
    return StageResult(name, "failed", f"{found}: {report['error']}")
