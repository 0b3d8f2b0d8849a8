"""The pinned host compiler under its usual names."""

from pathlib import Path

from gpuenv.model.toolchain import HostCxx
from gpuenv.toolchain.tree import Link, Tree, wrapper

_BINUTILS = ("ar", "as", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
# The linker ignores LD_RUN_PATH once it is given any -rpath, and conda's gcc always gives one.
# A lone argument is a question such as -v, which a linker flag would turn into a link.
_RUN_PATH = '[ $# -lt 2 ] || [ -z "${LD_RUN_PATH-}" ] || set -- "$@" -Xlinker -rpath -Xlinker "$LD_RUN_PATH"\n'


def host_cxx_wrappers(compiler: HostCxx) -> Tree:
    cxx = Path(compiler.path)
    cc = cxx.with_name(cxx.name.replace("g++", "gcc").replace("c++", "cc"))
    # Debian's pyconfig.h includes a file from /usr/include, which conda's gcc does not search.
    flags = ["-idirafter", "/usr/include"] if compiler.conda_specs else []
    runtime = ["-static-libstdc++", "-static-libgcc"] if compiler.static_runtime else []
    tree: Tree = {
        "g++": wrapper(cxx, *flags, *runtime, before=_RUN_PATH),
        "gcc": wrapper(cc if cc.exists() else cxx, *flags, before=_RUN_PATH),
        "c++": Link("g++"),
        "cc": Link("gcc"),
    }
    if compiler.conda_specs:  # A machine with no gcc seldom has these either.
        tree |= {name: Link(cxx.with_name(cxx.name.replace("g++", name))) for name in _BINUTILS}
    return tree
