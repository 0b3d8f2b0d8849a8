"""The host's C++ compiler, which every GPU compiler drives."""

import os
from dataclasses import replace

from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.facts.situation import Situation
from gpuenv.model.host import Host, HostCompiler
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Prefix
from gpuenv.model.toolchain import HostCxx, Toolchain
from gpuenv.versions import numbers


def is_gxx(compiler: HostCompiler) -> bool:
    """Whether it is GNU's, under a name that links C++."""
    return compiler.family == "gcc" and "++" in os.path.basename(compiler.path)


def wrapped_conda_cxx(host: Host, notes: Notebook) -> HostCxx | None:
    """conda's gcc, where it is the default, needs the wrapper even though it fits."""
    own = next((cxx for cxx in host.compilers if cxx.default and cxx.conda and is_gxx(cxx)), None)
    if not own:
        return None
    notes.reasons.append(f"host compiler {own.path}: wrapped, since it would drop the runtime's run path")
    return HostCxx(own.version, own.path)


def pinned_to(toolchain: Toolchain, host_cxx: HostCxx | None, prefix: Prefix) -> Toolchain:
    """The toolchain with this host compiler, behind gpuenv's wrappers."""
    wrappers = {"cc": str(prefix.own / "cc/gcc"), "cxx": str(prefix.own / "cc/g++")}
    return replace(toolchain, host_cxx=host_cxx, paths=toolchain.paths | wrappers) if host_cxx else toolchain


def newest_loadable_gcc(situation: Situation) -> int:
    """The last gcc whose programs load with the C++ library of every machine. 0 if that is not known."""
    libraries = [numbers(host.libstdcxx) for host in (situation.host, *situation.intent.machines) if host.libstdcxx]
    gccs = situation.recipes.gcc.items()
    return max((int(major) for major, gcc in gccs if libraries and numbers(gcc.libstdcxx) <= min(libraries)), default=0)


def gcc_from_conda_forge(spec: ToolchainSpec, oldest: int, newest: int, max_glibc: str = "") -> HostCxx:
    """A gcc within these majors, whose programs load here; failing that, one that links its library statically."""
    loadable, machine = newest_loadable_gcc(spec.situation), spec.needs.machine
    static = loadable < oldest
    major = min(newest, max(map(int, spec.situation.recipes.gcc)) if static else loadable)
    subdir = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[machine]
    ceiling = min(filter(None, [spec.needs.glibc, max_glibc]), key=numbers)
    path = spec.prefix.own / f"conda-gcc/bin/{machine}-conda-linux-gnu-g++"
    return HostCxx(str(major), str(path), (f"gxx_impl_{subdir}={major}", f"sysroot_{subdir}<={ceiling}"), static)
