"""The launch stage, and the decision whether there is a GPU to launch on."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from gpuenv.backends.kernels import LAUNCH_ADVICE, NO_DEVICE
from gpuenv.errors import GpuenvError
from gpuenv.facts.reports import general_cure
from gpuenv.host.system import driver_patience
from gpuenv.model import archs
from gpuenv.model.activation import MASK, OWN_MASK
from gpuenv.model.host import Gpu
from gpuenv.model.vendors import CPU, VENDORS
from gpuenv.rules.code import runs_on
from gpuenv.rules.masks import visible_through
from gpuenv.verify.model import LaunchMode, StageResult, Trial

_NOT_OURS_NOW = (2, 46)  # The card is full, or exclusive and busy.


class Launch(NamedTuple):
    stage: StageResult
    gpus: tuple[str, ...] = ()
    """The archs on which the packages should be tried too."""
    cards: tuple[int, ...] = ()
    """The numbers of the GPUs that may be free, among those that programs see."""


class _Causes(NamedTuple):
    """What would explain a launch that fails."""

    fault: str | None
    general: str
    """The system's one cure for a driver, if it has one."""


class _NoGpu(Exception):
    """There is nothing to launch on, which is a failure only where a GPU is required."""


def launch_stage(trial: Trial, mode: LaunchMode, code: Mapping[str, Path]) -> Launch:
    """Run the kernel on each GPU that the environment is for."""
    if mode == "never":
        return Launch(StageResult("launch", "skipped", "--no-launch was given"))
    served = _served(trial)
    try:
        _require_gpu(trial, served)
        if not code:
            return _without_a_kernel(trial, tuple(served))
        detail, cards = _launch(trial, {gpu: code[target] for gpu, target in served.items()})
        return Launch(StageResult("launch", "passed", detail), tuple(served), cards)
    except _NoGpu as reason:
        if mode == "required":
            return Launch(StageResult("launch", "failed", f"a GPU is required, but {reason}"))
        return Launch(StageResult("launch", "skipped", str(reason)))
    except GpuenvError as error:
        return Launch(StageResult("launch", "failed", error.message))


def _without_a_kernel(trial: Trial, served: tuple[str, ...]) -> Launch:
    """The packages are still tried, on the GPUs that the masks leave."""
    why = "the compile stage failed" if trial.state.toolchain else "there is no compiler to build the kernel with"
    return Launch(StageResult("launch", "skipped", why), served, tuple(range(_visible_count(trial) or 1)))


def _visible_count(trial: Trial) -> int:
    masks, gpus = (
        trial.backend.launcher(trial.state.toolchain, trial.inspection.recipes).masks,
        trial.inspection.host.gpus,
    )
    present = [gpu.arch or "" for gpu in gpus if gpu.usable and gpu.backend == trial.state.backend]
    visible = visible_through(present, (trial.environ[name] for name in masks if name in trial.environ))
    if visible is None:
        return len(present)
    if present and not visible:
        raise _NoGpu(f"{_users_masks(trial.environ, masks)} leaves no GPU that this environment is for")
    return len(visible)


def _served(trial: Trial) -> dict[str, str]:
    """For each GPU arch that the environment serves, the target whose code it runs."""
    state, recipes = trial.state, trial.inspection.recipes
    known = [
        *state.archs,
        *state.compile_archs,
        *(arch for vendor in VENDORS for arch in recipes.archs_of(vendor.name)),
    ]
    served = {archs.plain(gpu): code for gpu in known for code in state.compile_archs if runs_on(code, gpu)}
    presented = trial.backend.presented_as(state.activation.values, state.archs)
    return served | (dict.fromkeys(state.archs, presented) if presented and presented in state.compile_archs else {})


def _require_gpu(trial: Trial, served: Collection[str]) -> None:
    state = trial.state
    if state.backend == CPU:
        raise _NoGpu("this is a CPU environment")
    if trial.backend.was_given_no_gpu(trial.inspection.host):
        raise _NoGpu("this container was given no GPU")
    present = [gpu for gpu in trial.inspection.host.gpus if gpu.usable and gpu.backend == state.backend]
    if not present and not _may_have_unseen_gpu(trial):
        vendor = next(vendor for vendor in VENDORS if vendor.backend == state.backend)
        raise _NoGpu(f"this machine has no usable {vendor.title} GPU")
    _require_a_target(trial, present, served)


def _may_have_unseen_gpu(trial: Trial) -> bool:
    """A GPU may hide behind a faulty driver, or behind a Windows that could not be asked about it."""
    host = trial.inspection.host
    return bool((host.wsl and host.wsl.adapter_problem and host.wsl.dxg) or trial.backend.driver_fault(host))


def _require_a_target(trial: Trial, present: list[Gpu], served: Collection[str]) -> None:
    """A GPU that is no target is a fault where the targets were detected, and a choice where they were named."""

    def is_stranger(gpu: Gpu) -> bool:
        return bool(gpu.arch) and gpu.arch not in served

    state = trial.state
    stranger = next(filter(is_stranger, trial.inspection.host.gpus_for(state.backend)), None)
    if not stranger:
        return
    mismatch = f"{stranger} is not among the targets ({', '.join(state.archs)})"
    if state.detected:
        raise GpuenvError(f"{mismatch}. Run `gpuenv install` again")
    if all(map(is_stranger, present)):
        raise _NoGpu(mismatch)


def _driver_fault(trial: Trial) -> str | None:
    """A driver's fault only explains a launch that has failed: one that seems slow or too old may work anyway."""
    host, toolchain = trial.inspection.host, trial.state.toolchain
    driver = trial.backend.drivers.of(host)
    if (
        driver
        and toolchain
        and (misfit := trial.backend.drivers.misfit(toolchain.version, driver, trial.inspection.recipes))
    ):
        return (
            f"the driver is too old: {misfit.text}. Upgrade the driver, or run `gpuenv install` again for this machine"
        )
    return trial.backend.driver_fault(host)


def _launch(trial: Trial, code: Mapping[str, Path]) -> tuple[str, tuple[int, ...]]:
    launcher, fault = trial.backend.launcher(trial.state.toolchain, trial.inspection.recipes), _driver_fault(trial)
    vendor = next(vendor.name for vendor in VENDORS if vendor.backend == trial.state.backend)
    causes = _Causes(fault, general_cure(trial.inspection.host, vendor).removesuffix("."))
    job = {
        "backend": trial.state.backend,
        "libraries": launcher.libraries,
        **launcher.job,
        "code": {g: str(f) for g, f in code.items()},
    }
    report = trial.ask(launcher.child, job, driver_patience(trial.environ))
    tried = [gpu for gpu in report.get("gpus", ()) if gpu["result"] != "no-code"]
    if not tried:
        _explain_no_launch(report, causes, _users_masks(trial.environ, launcher.masks))
    if "error" in report:
        raise _failure(report["error"], report.get("status"), causes)
    return _verdict(tried, causes), tuple(gpu["index"] for gpu in tried if gpu["result"] == "passed")


def _explain_no_launch(report: Mapping[str, Any], causes: _Causes, masks: str) -> NoReturn:
    shows_no_target = "gpus" in report or report.get("status") == NO_DEVICE
    if shows_no_target and masks and not causes.fault:
        raise _NoGpu(f"{masks} leaves no GPU that this environment is for")
    if "error" in report:
        raise _failure(report["error"], report.get("status"), causes)
    seen = ", ".join(gpu["arch"] for gpu in report["gpus"]) or "no GPU"
    raise _failure(f"the driver shows {seen}, and no target", None, causes)


def _verdict(tried: list[dict[str, Any]], causes: _Causes) -> str:
    """A card that is full or busy is excused where another of its kind has passed."""
    passed = [gpu for gpu in tried if gpu["result"] == "passed"]
    proven = {gpu["arch"] for gpu in passed}
    notes, failed = "", []
    for gpu in tried:
        if _is_taken(gpu) and gpu["arch"] in proven:
            notes += f"; GPU {gpu['index']} is full or busy"
        elif gpu not in passed:
            failed.append(gpu)
    if failed:
        raise _failure_on(failed, causes)
    names = ", ".join(f"GPU {gpu['index']} ({gpu['name']}, {gpu['arch']})" for gpu in passed)
    return f"the kernel's results equal the CPU's on {names}{notes}"


def _is_taken(gpu: Mapping[str, Any]) -> bool:
    return gpu.get("status") in _NOT_OURS_NOW


def _failure_on(failed: list[dict[str, Any]], causes: _Causes) -> GpuenvError:
    first, *others = [gpu for gpu in failed if not _is_taken(gpu)] or failed
    place = f"on GPU {first['index']} ({first['name']})"
    if others:
        place += f" and on {len(others)} more"
    # A driver that refused no call is neither too old nor hanging.
    causes = causes if first.get("status") else causes._replace(fault=None)
    return _failure(f"{place}, {first['result']}", first.get("status"), causes)


def _users_masks(environ: Mapping[str, str], names: Iterable[str]) -> str:
    theirs = (name for name in names if name in environ and (name != MASK or environ[name] != environ.get(OWN_MASK)))
    return ", ".join(f"{name}={environ[name]!r}" for name in theirs)


def _failure(cause: str, status: int | None, causes: _Causes) -> GpuenvError:
    if causes.fault:
        return GpuenvError(f"{cause}: {causes.fault}")
    advice = LAUNCH_ADVICE.get(status or 0) or causes.general or "Check the driver and the kernel log (`sudo dmesg`)"
    return GpuenvError(f"{cause}. {advice}")
