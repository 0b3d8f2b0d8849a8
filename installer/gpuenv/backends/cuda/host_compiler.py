"""The C++ compiler that nvcc drives: the default if it fits, else an installed one, else conda-forge's."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from gpuenv.backends.cuda.releases import nearest_release
from gpuenv.backends.host_compilers import gcc_from_conda_forge, is_gxx, newest_loadable_gcc, wrapped_conda_cxx
from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.catalog.entries import CudaRelease
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.situation import Situation
from gpuenv.model.host import Host, HostCompiler
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Prefix
from gpuenv.model.toolchain import HostCxx
from gpuenv.versions import major_of, numbers


def limits_of(version: str, own_max_gcc: int | None, recipes: Recipes) -> CudaRelease:
    """A toolkit's own header beats the recipes."""
    limits = nearest_release(version, recipes)
    return replace(limits, max_gcc=own_max_gcc or limits.max_gcc)


def _unfit(compiler: HostCompiler, host: Host, cuda: str, limits: CudaRelease, strict: bool = True) -> str | None:
    """Why nvcc should not use this compiler. Without `strict`, only what nvcc itself is sure to reject counts."""
    if compiler.family == "gcc" and major_of(compiler.version) > limits.max_gcc:
        return f"{_identity(compiler)}, and nvcc {cuda} accepts gcc up to {limits.max_gcc}"
    if not compiler.complete:
        return f"{compiler.path} cannot compile C++"
    if strict and (doubt := _doubt_about(compiler, limits)):
        return doubt
    if _glibc_is_too_new(host, limits) and not compiler.conda:  # conda's gcc reads its own, older headers.
        return f"nvcc {cuda} cannot read the headers of glibc {host.glibc}"
    return None


def _doubt_about(compiler: HostCompiler, limits: CudaRelease) -> str | None:
    if compiler.family == "gcc" and major_of(compiler.version) < limits.min_gcc:
        return f"{_identity(compiler)}, and extensions need gcc {limits.min_gcc} or newer"
    if compiler.family == "clang" and os.path.basename(compiler.path) != "c++":
        return f"{_identity(compiler)}, and nvcc's limits for clang are not known"
    return None


def _identity(compiler: HostCompiler) -> str:
    return f"{compiler.path} is {compiler.family} {compiler.version}"


def _glibc_is_too_new(host: Host, limits: CudaRelease) -> bool:
    return bool(limits.max_glibc) and numbers(host.glibc or "")[:2] > numbers(limits.max_glibc)


def default_problem(host: Host, cuda: str, limits: CudaRelease, strict: bool = True) -> str | None:
    """Why this nvcc cannot use the compilers that a build would run unasked."""
    defaults = [compiler for compiler in host.compilers if compiler.default]
    for compiler in defaults:
        if problem := _unfit(compiler, host, cuda, limits, strict):
            return problem
    if any(map(is_gxx, defaults)) or (defaults and not strict):
        return None
    return "there is no g++ on PATH"


def choose_host_cxx(spec: ToolchainSpec, cuda: str, limits: CudaRelease, notes: Notebook) -> HostCxx | None:
    """The host compiler to pin, or None if the default one fits."""
    host = spec.situation.host
    fitting = [cxx for cxx in host.compilers if is_gxx(cxx) and not _unfit(cxx, host, cuda, limits)]
    if pinned := _still_fitting(spec, limits, fitting):
        notes.reasons.append(f"host compiler gcc {pinned.version}: pinned earlier, and it still fits")
        return pinned
    problem = default_problem(host, cuda, limits)
    if not problem:
        return wrapped_conda_cxx(host, notes)
    if not fitting:
        fetched = gcc_from_conda_forge(spec, limits.min_gcc, limits.max_gcc, limits.max_glibc)
        notes.reasons.append(f"host compiler gcc {fetched.version}, from conda-forge: {problem}")
        return fetched
    loadable = newest_loadable_gcc(spec.situation)
    best = max(fitting, key=lambda cxx: (major_of(cxx.version) <= loadable, numbers(cxx.version)))
    notes.reasons.append(f"host compiler {best.path} (gcc {best.version}): {problem}")
    # Red Hat's toolsets link what is new statically by themselves.
    static = major_of(best.version) > loadable and not best.path.startswith("/opt/rh/")
    return HostCxx(best.version, best.path, static_runtime=static)


def _still_fitting(spec: ToolchainSpec, limits: CudaRelease, fitting: list[HostCompiler]) -> HostCxx | None:
    """Under activation the user's own CC and CXX are hidden, so a pin that still fits is kept."""
    toolchain = spec.situation.environment.toolchain
    pinned = toolchain.host_cxx if toolchain else None
    if not pinned:
        return None
    if pinned.conda_specs and pinned.path.startswith(str(spec.prefix.own)):
        return pinned if limits.min_gcc <= major_of(pinned.version) <= limits.max_gcc else None
    return pinned if any(cxx.path == pinned.path for cxx in fitting) else None


def further_variables(situation: Situation, prefix: Prefix, fills: Mapping[str, str]) -> dict[str, str]:
    """A -ccbin in NVCC_PREPEND_FLAGS, such as conda's nvcc hook sets, beats every other setting.

    Up to 12.4 it is also the only way to keep nvcc from the gcc on PATH.
    """
    name, state = "NVCC_PREPEND_FLAGS", situation.environment.state
    taken = re.search("-ccbin|--compiler-bindir", situation.environ.get(name, ""))
    if "cxx" in fills and (prefix.kind == "conda" or taken or (state and name in state.activation.values)):
        return {name: "" if " " in fills["cxx"] else f"-ccbin={fills['cxx']}"}
    return {}
