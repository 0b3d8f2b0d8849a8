"""Run the stages under the activation."""

import os
import tempfile
import time
from concurrent.futures import Executor
from pathlib import Path

from gpuenv import processes
from gpuenv.facts.inspection import Inspection
from gpuenv.host.system import driver_patience
from gpuenv.model.state import State
from gpuenv.progress import Progress
from gpuenv.verify.building import compile_stage, load_stage
from gpuenv.verify.framework import compile_ahead, framework_stage
from gpuenv.verify.launching import expected_gpus, launch_stage
from gpuenv.verify.model import LaunchMode, StageResult, Trial, timed
from gpuenv.verify.packages import package_stages

_CACHE_FOLDERS = (
    "TMPDIR",
    "XDG_CACHE_HOME",
    "TRITON_CACHE_DIR",
    "MIOPEN_USER_DB_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
    "CUPY_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
)
_CACHES_OFF = {"CUDA_CACHE_DISABLE": "1", "CCACHE_DISABLE": "1", "AMD_COMGR_CACHE": "0"}


def verify(
    inspection: Inspection, state: State, mode: LaunchMode, progress: Progress, keep_bytecode: bool = False
) -> list[StageResult]:
    """Without `keep_bytecode` it writes nothing into the environment, so any number may run at once."""
    activated = state.activation.applied_to(inspection.situation.environ, inspection.host.node_order)
    with tempfile.TemporaryDirectory(prefix="gpuenv-verify-", dir=_executable_temp()) as folder:
        variables = {
            **activated,
            **dict.fromkeys(_CACHE_FOLDERS, folder),
            **_CACHES_OFF,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        trial = Trial(inspection, state, variables, Path(folder), keep_bytecode)
        progress.step("Verifying")
        if mode != "never" and inspection.host.nvidia_driver and inspection.host.nvidia_driver.state == "hanging":
            progress.step(f"Waiting up to {driver_patience(variables):.0f} s for the driver to start")
        with processes.side_by_side() as pool:
            return _stages(trial, mode, pool)


def _stages(trial: Trial, mode: LaunchMode, pool: Executor) -> list[StageResult]:
    """The framework's import takes longest, so it runs beside the compiler, on the GPUs that are expected to work."""
    expected = expected_gpus(trial, mode)
    framework = pool.submit(lambda: timed(time.monotonic(), framework_stage(trial, expected)))
    pool.submit(compile_ahead, trial)
    started, (compiled, code) = time.monotonic(), compile_stage(trial)
    compiled, loaded = timed(started, compiled), timed(time.monotonic(), load_stage(trial, compiled))
    started, launch = time.monotonic(), launch_stage(trial, mode, code)
    launched = timed(started, launch.stage)
    imported = framework.result()
    if expected and not launch.gpus:
        imported = framework_stage(trial, ())  # Its computing would only repeat the launch's failure.
    return [compiled, loaded, launched, imported, *package_stages(trial, bool(launch.gpus))]


def _executable_temp() -> str:
    """Hardened hosts mount /tmp noexec, and compilers pass temporary paths through a shell."""
    places = (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm", os.path.expanduser("~"))
    usable = (
        place
        for place in places
        if os.access(place, os.W_OK) and not os.statvfs(place).f_flag & os.ST_NOEXEC and not set(place) & set('"$`\\ ,')
    )
    return next(usable, places[0])
