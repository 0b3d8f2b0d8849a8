"""Compile a kernel for the current target, with whichever compiler here supports it."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from gpuenv.api import machine
from gpuenv.api.backend import active_state, current_target
from gpuenv.api.targets import Target
from gpuenv.backends import backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.host.toolkits import detect_toolkits
from gpuenv.model.builds import Runtime
from gpuenv.platform import PLATFORM
from gpuenv.toolchain.compiler import CompilerAtHand
from gpuenv.versions import numbers

CompileCallback = Callable[[str, Target], bytes | None]
_callback: CompileCallback | None = None


def register_compile_callback(callback: CompileCallback | None) -> CompileCallback | None:
    """Let `callback(source, target)` compile in gpuenv's place; it may return None to decline.

    None removes it. Returns the callback that was registered before.
    """
    global _callback
    previous, _callback = _callback, callback
    return previous


def compile_kernel(source: str) -> bytes:
    """A bare cubin or code object; for several archs, a fat binary or offload bundle."""
    target = current_target()
    if _callback and (code := _callback(source, target)) is not None:
        return code
    backend = backend_named(target.backend)
    if not backend.programs:
        raise Refusal(
            f"gpuenv has no compiler for {backend.name}: its driver builds kernels", "Register a compile callback."
        )
    chosen = _compiler_for(backend, target)
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        Path(folder, "kernel.cu").write_text(backend.kernel_prelude + source, encoding="utf-8")
        compiler = backend.toolchains.compiler(chosen.toolchain, {**os.environ, **chosen.variables}, Path(folder))
        if len(target.archs) == 1:
            return compiler.device_code("kernel.cu", target.archs[0]).read_bytes()
        return compiler.fat_binary("kernel.cu", target.archs).read_bytes()


def _compiler_for(backend: Backend, target: Target) -> CompilerAtHand:
    """What the variables name comes first, as for any consumer."""
    state, recipes, unfit = active_state(), machine.recipes(), []
    prefix = read_prefix(Path(state.activation.prefix if state else sys.prefix))
    for found in backend.toolchains.compilers_at_hand(detect_toolkits(System(), str(prefix.path)), prefix, recipes):
        version = found.toolchain.version
        if not (lacking := backend.toolchains.unbuildable(version, found.targets, target.archs, recipes)):
            return found
        unfit.append(f"{Runtime(backend.name, version)} at {found.toolchain.base} cannot build {', '.join(lacking)}")
    listed = ",".join(target.archs)
    detail = f": {'; '.join(unfit)}; {_able_versions(backend, target, recipes)}" if unfit else ""
    raise Refusal(
        f"no compiler here supports {listed}{detail}",
        f"Run `gpuenv install --no-torch --arch {listed}` for a compiler that does, or choose another Target.",
    )


def _able_versions(backend: Backend, target: Target, recipes: Recipes) -> str:
    runtimes = backend.runtimes(FRAMEWORK.builds(backend.name, PLATFORM.identity()[1], recipes), recipes)
    able = [
        r.version for r in runtimes if not backend.toolchains.unbuildable(r.version, r.targets, target.archs, recipes)
    ]
    return (
        f"versions {min(able, key=numbers)} to {max(able, key=numbers)} do"
        if able
        else "no known version builds them all"
    )
