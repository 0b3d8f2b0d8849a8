"""A stage for each other GPU package: what can be done anywhere, and then a computation on the GPU."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuenv.environment.distributions import matches
from gpuenv.facts.packages import Present, gpu_packages
from gpuenv.model.vendors import CPU
from gpuenv.verify.model import BUSY, StageResult, Trial, timed

_DEADLINE_S = 900  # Some compile their kernels at first use.
_CHILD = Path(__file__).with_name("package_child.py")


def package_stages(trial: Trial, cards: Sequence[int]) -> list[StageResult]:
    """The packages are tried one at a time, since some take most of a card's memory."""
    inspection, state = trial.inspection, trial.state
    present = gpu_packages(inspection.environment, inspection.recipes, state.backend) if state.backend != CPU else []
    return [timed(time.monotonic(), _stage(trial, found, cards)) for found in present]


def _stage(trial: Trial, found: Present, cards: Sequence[int]) -> StageResult:
    name, package = found.name, found.package
    if found.lacks_gpu_part:
        detail = f"{found} is a CPU build; `gpuenv install {name}` replaces it"
        return StageResult(name, "failed" if _was_asked_for_the_gpu(trial, found) else "skipped", detail)
    if found.variant and found.variant.on_cpu:
        return StageResult(name, "skipped", f"{found} runs on the CPU here")
    if package.loads or (cards and package.computes):
        return _tried(trial, found, cards)
    if package.computes:
        return StageResult(name, "skipped", f"{found} can be tried only on a GPU")
    return StageResult(name, "skipped", f"{found} has no test")


def _was_asked_for_the_gpu(trial: Trial, found: Present) -> bool:
    requirements = trial.state.intent.wanted.requirements if trial.state.intent else ()
    return any(
        requested.name == found.name and set(requested.extras).isdisjoint(found.package.cpu.extras)
        for requested in requirements
    )


def _tried(trial: Trial, found: Present, cards: Sequence[int]) -> StageResult:
    name, package = found.name, found.package
    computes = package.computes if cards else ""
    steps = [code.replace("{module}", package.module_of(name)) for code in (package.loads, computes)]
    libraries = found.variant.libraries if found.variant and found.variant.opens else ()
    report = _on_a_free_card(trial, {"steps": steps, "libraries": libraries}, cards if computes else ())
    if report is None:
        return StageResult(name, "skipped", f"{found} loads, and every GPU is full or busy")
    if "error" not in report:
        return StageResult(name, "passed", _what_passed(found, libraries, report["shown"], bool(computes)))
    if not cards and _misses_the_driver(trial, report["error"]):
        return StageResult(name, "skipped", f"{found} loads only where there is a driver for it")
    return StageResult(name, "failed", f"{found}: {report['error']}")


def _what_passed(found: Present, libraries: Sequence[str], shown: str, has_computed: bool) -> str:
    loaded = f" with {', '.join(libraries)}" if libraries else ""
    rest = "it computes on the GPU" if has_computed else "computing on a GPU was skipped"
    return f"{found} loads{loaded}; {shown or rest}"


def _on_a_free_card(trial: Trial, job: Mapping[str, object], cards: Sequence[int]) -> dict[str, Any] | None:
    """The report from the first card that is not full or busy. None if all are."""
    for card in cards or (0,):
        report = replace(trial, environ=_with_first(card, trial)).ask(_CHILD, job, _DEADLINE_S)
        if not cards or not any(message in report.get("error", "") for message in BUSY):
            return report
    return None


def _with_first(card: int, trial: Trial) -> Mapping[str, str]:
    """The variables under which this card is device 0. A mask is only ever narrowed."""
    masks = trial.backend.launcher(trial.state.toolchain, trial.inspection.recipes).masks if card else ()
    if not masks:
        return trial.environ
    mask = next((name for name in masks if name in trial.environ), masks[0])
    entries = trial.environ[mask].split(",") if mask in trial.environ else []
    return {**trial.environ, mask: entries[card] if entries[card:] else str(card)}


def _misses_the_driver(trial: Trial, error: str) -> bool:
    """Whether it lacks only one of the driver's libraries or functions."""
    found = re.search(r"([\w.+-]+): cannot open|undefined symbol: (\w+)", error)
    drivers = [name for excuse in trial.inspection.recipes.excuse.values() for name in excuse.missing]
    return bool(found and matches(found[1] or found[2], drivers))
