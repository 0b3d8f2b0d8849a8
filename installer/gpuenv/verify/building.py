"""The compile and load stages, which need no GPU."""

import shutil
from pathlib import Path

from gpuenv.backends.kernels import KERNELS
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import GpuenvError
from gpuenv.model import archs
from gpuenv.toolchain.binaries import device_code_target, library_targets
from gpuenv.toolchain.compiler import Compiler
from gpuenv.verify.model import StageResult, Trial

_LOAD_DEADLINE_S = 60


def _no_compiler(trial: Trial) -> str:
    if trial.backend.kernel_source:
        return "the driver builds the kernel, in the launch stage"
    return "this environment has no compiler" if trial.backend.programs else "this is a CPU environment"


def compile_stage(trial: Trial) -> tuple[StageResult, dict[str, Path]]:
    """The compile stage's result, and the code that was built for each target."""
    toolchain, targets = trial.state.toolchain, trial.state.compile_archs
    if not toolchain:
        source = trial.backend.kernel_source
        return StageResult("compile", "skipped", _no_compiler(trial)), dict.fromkeys(targets, source) if source else {}
    compiler = trial.backend.toolchains.compiler(toolchain, trial.environ, trial.folder)
    shutil.copy(KERNELS / "kernel.cu", trial.folder)
    try:
        built = {arch: _checked_code(compiler, arch, trial.inspection.recipes) for arch in targets}
    except GpuenvError as error:
        return StageResult("compile", "failed", error.message), {}
    detail = f"{compiler.name} built {', '.join(targets)}, as read back from the binary"
    return StageResult("compile", "passed", detail), built


def _checked_code(compiler: Compiler, arch: str, recipes: Recipes) -> Path:
    code = compiler.device_code("kernel.cu", arch)
    found = device_code_target(code.read_bytes(), recipes) if code.exists() else None
    if found != arch:
        raise GpuenvError(f"{compiler.name} was asked for {arch} and built {found or 'no GPU code'}")
    return code


def load_stage(trial: Trial, compiled: StageResult) -> StageResult:
    """Build a library as an extension would be built, and load it in the environment's Python."""
    toolchain, targets = trial.state.toolchain, trial.state.compile_archs
    if not toolchain:
        return StageResult("load", "skipped", _no_compiler(trial))
    compiler = trial.backend.toolchains.compiler(toolchain, trial.environ, trial.folder)
    if not toolchain.root:
        lacking = f"{trial.backend.programs[0]} {toolchain.version}"
        return StageResult("load", "skipped", f"{compiler.name} builds no host code, and there is no {lacking} here")
    if compiled.status != "passed":
        return StageResult("load", "skipped", "the compile stage failed")
    shutil.copy(KERNELS / "library.cu", trial.folder)
    try:
        library = compiler.shared_library("library.cu", targets)
    except GpuenvError as error:
        return StageResult("load", "failed", error.message)
    if missing := archs.oldest_first(set(map(archs.plain, targets)) - set(map(archs.plain, library_targets(library)))):
        return StageResult("load", "failed", f"the library that was built holds no code for {', '.join(missing)}")
    return _load(trial, library)


def _load(trial: Trial, library: Path) -> StageResult:
    stem = trial.inspection.recipes.libraries[trial.state.backend].runtime[0]
    outcome = trial.child(Path(__file__).with_name("load_child.py"), [str(library), stem], _LOAD_DEADLINE_S)
    if not outcome.ok:
        return StageResult("load", "failed", f"a library was built, but does not load: {outcome.complaint()}")
    runtime = Path(outcome.stdout.strip())
    own = runtime.is_relative_to(trial.inspection.prefix.path)
    return StageResult("load", "passed", f"a host and device library loads with {runtime.name if own else runtime}")
