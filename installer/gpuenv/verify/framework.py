"""The framework's stage: import it, check its build, and on a GPU compare its results with the CPU's."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gpuenv.backends.coverage import missing_code
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Runtime
from gpuenv.model.problem import BY_FIX
from gpuenv.model.vendors import CPU
from gpuenv.rules.lines import line_of
from gpuenv.verify.model import BUSY, StageResult, Trial

_DEADLINE_S = 600  # Some runtimes build their convolution kernels at first use.
_GPUS_FILE = "gpus.json"
_AGAIN = "Run `gpuenv install` again"


def let_framework_compute(trial: Trial, gpus: Sequence[str]) -> None:
    """Tell the framework's child, which waits since a card in exclusive mode serves one process, where to compute."""
    draft = trial.folder / f"{_GPUS_FILE}.partial"
    draft.write_text(json.dumps(gpus))
    draft.rename(trial.folder / _GPUS_FILE)


def framework_stage(trial: Trial) -> StageResult:
    """Import the framework in the environment, and compute on the GPUs that it is then told of."""
    name, state, installed = FRAMEWORK.name, trial.state, trial.inspection.installed
    if not (planned := _planned_build(trial)):
        has = f"; the installed {installed.version} is not a {state.backend} build" if installed else ""
        return StageResult(name, "skipped", f"this environment was set up without {name}{has}")
    companions = [other for other in FRAMEWORK.family[1:] if other in trial.inspection.distributions]
    report = trial.ask(
        FRAMEWORK.verify_child, {"gpus_file": _GPUS_FILE, "companions": companions, "busy": BUSY}, _DEADLINE_S
    )
    if problem := _wrong_build(trial, report, planned):
        return StageResult(name, "failed", f"{problem}. {_AGAIN if trial.inspection.state else BY_FIX}")
    if "error" in report:
        return StageResult(name, "failed", f"{name} {report['version']}: {report['error']}")
    if report.get("checked") == []:
        return StageResult(name, "skipped", f"{name} {report['version']} imports, and every GPU is full or busy")
    return StageResult(name, "passed", _what_passed(report, planned, state.backend, "checked" in report))


def _planned_build(trial: Trial) -> str | None:
    """Where gpuenv installed none, the user's own build for this backend is tried."""
    state, installed = trial.state, trial.inspection.installed
    if not state.build and installed and installed.backend == state.backend:
        return installed.version
    return state.build


def _what_passed(report: Mapping[str, Any], planned: str, backend: str, on_gpu: bool) -> str:
    detail = f"{FRAMEWORK.name} {report['version']} imports"
    if report["version"] != planned:
        detail += f", in place of the planned {planned}"
    if on_gpu:
        detail += f"; a matmul, a convolution and a backward pass match the CPU's on {', '.join(report['checked'])}"
    elif backend != CPU:
        detail += f" and is built for {backend}; computing on a GPU was skipped"
    return detail


def compile_ahead(trial: Trial) -> None:
    if trial.keeps_bytecode and trial.state.build:
        trial.child(FRAMEWORK.bytecode_child, [], _DEADLINE_S)


def _wrong_build(trial: Trial, report: Mapping[str, Any], planned: str) -> str | None:
    state, installed = trial.state, trial.inspection.installed
    if "version" not in report:
        return str(report["error"])
    build = f"{FRAMEWORK.name} {report['version']}"
    if report["backend"] != state.backend:
        return f"{build} is a {report['backend']} build, not the planned {planned}"
    if not installed or installed.version != report["version"]:
        return f"Python imports {build}, which is not the one in {trial.inspection.prefix.site}"
    if state.toolchain:
        compiler, recipes = Runtime(state.backend, state.toolchain.version), trial.inspection.recipes
        if line_of(state.backend, compiler.version, recipes) != line_of(state.backend, installed.runtime, recipes):
            return f"{build} does not match {compiler} of the compiler"
    return missing_code(trial.inspection, state)
