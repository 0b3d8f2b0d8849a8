"""Run the stages under the activation."""

import time
from collections.abc import Callable
from concurrent.futures import Executor

from gpuenv import processes
from gpuenv.facts.inspection import Inspection
from gpuenv.host.system import driver_patience
from gpuenv.model.activation import Activation
from gpuenv.model.state import State
from gpuenv.model.vendors import CPU
from gpuenv.progress import Progress
from gpuenv.verify.building import compile_stage, load_stage
from gpuenv.verify.framework import compile_ahead, framework_stage, let_framework_compute
from gpuenv.verify.launching import launch_stage
from gpuenv.verify.model import LaunchMode, StageResult, Trial, timed
from gpuenv.verify.packages import package_stages
from gpuenv.verify.scratch import scratch_folder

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
MODEST_MEMORY = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
"""Without these, JAX and TensorFlow take nearly all of a card's memory, also from other people's jobs."""


def verify(
    inspection: Inspection,
    state: State,
    mode: LaunchMode,
    progress: Progress,
    keep_bytecode: bool = False,
    beside: Callable[[], list[StageResult]] = list,
) -> list[StageResult]:
    """Without `keep_bytecode` it writes nothing into the environment, so any number may run at once.

    `beside` gives further stages, which take no GPU and so run meanwhile.
    """
    activated = state.activation.applied_to(inspection.situation.environ, inspection.host.node_order)
    with scratch_folder("verify") as folder:
        variables = {
            **activated,
            **dict.fromkeys(_CACHE_FOLDERS, str(folder)),
            **_CACHES_OFF,
            **MODEST_MEMORY,
        }
        trial = Trial(inspection, state, variables, folder, keep_bytecode)
        progress.step("Verifying")
        if mode != "never" and inspection.host.nvidia_driver and inspection.host.nvidia_driver.state == "hanging":
            progress.step(f"Waiting up to {driver_patience(variables):.0f} s for the driver to start")
        with processes.side_by_side() as pool:
            further = pool.submit(beside)
            stages = [*_stages(trial, mode, pool), *further.result()]
            processes.end_all()  # Nothing waits for the bytecode that is still being compiled.
            return stages


def _stages(trial: Trial, mode: LaunchMode, pool: Executor) -> list[StageResult]:
    """The framework's import takes longest, so it runs beside the compiler. It computes only after the launch.

    The other packages wait for it only where they too will compute.
    """
    framework = pool.submit(lambda: timed(time.monotonic(), framework_stage(trial)))
    pool.submit(compile_ahead, trial)
    without_a_gpu = pool.submit(package_stages, trial, ()) if mode == "never" else None
    started, (compiled, code) = time.monotonic(), compile_stage(trial)
    compiled, loaded = timed(started, compiled), timed(time.monotonic(), load_stage(trial, compiled))
    started, launch = time.monotonic(), launch_stage(trial, mode, code)
    launched = timed(started, launch.stage)
    let_framework_compute(trial, launch.gpus)
    if launch.cards:
        framework.result()
    packages = without_a_gpu.result() if without_a_gpu else package_stages(trial, launch.cards)
    return [compiled, loaded, launched, framework.result(), *packages]


def state_to_verify(inspection: Inspection) -> State:
    """What gpuenv recorded, or else what the environment and this machine show."""
    if inspection.state:
        return inspection.state
    prefix, installed, targets = inspection.prefix, inspection.installed, inspection.targets
    activation = Activation(str(prefix.path), prefix.kind or "venv")
    backend = inspection.backend or CPU
    build = installed.version if installed and backend != CPU else None
    return State(backend, targets, targets, True, build, None, activation)
