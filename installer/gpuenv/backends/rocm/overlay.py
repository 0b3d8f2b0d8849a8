"""A complete ROCm root over the core wheel, which has no CMake packages, linker names or classic paths."""

import re
from collections.abc import Collection
from pathlib import Path

from gpuenv.backends.rocm.releases import PARTS
from gpuenv.errors import GpuenvError
from gpuenv.host.amd_toolkits import rocm_parts
from gpuenv.host.system import System
from gpuenv.model.host import Toolkit
from gpuenv.model.toolchain import HostCxx
from gpuenv.rules.toolkits import missing_parts
from gpuenv.toolchain.tree import Link, Text, Tree, entries, linker_names, wrapper

_TEMPLATES = Path(__file__).with_name("templates")
_DRIVERS = ("clang", "clang++", "amdclang", "amdclang++")


def rocm_overlay(
    core: Path, root: Path, archs: tuple[str, ...], system: System, host_cxx: HostCxx | None = None
) -> Tree:
    """A root of links into the wheel, with what builds expect and the wheel lacks."""
    llvm = core / "lib/llvm"
    lacking = missing_parts(Toolkit("rocm", "rocm-sdk-core", str(core), parts=rocm_parts(system, str(core))), PARTS)
    if lacking or not (llvm / "bin/clang++").exists():
        raise GpuenvError(
            f"the ROCm SDK at {core} lacks {' and '.join(lacking) or 'its compiler'}",
            "The environment is as it was. Check that the index serves AMD's rocm-sdk-core, not a placeholder.",
        )
    return {
        **_mirror(core, "", without=["lib"]),
        # All of lib is mirrored, because a library looks for its own dependencies beside the link it was loaded by.
        **_mirror(core / "lib", "lib/", without=["llvm", "cmake"]),
        **_linker_links(core / "lib"),
        **_mirror(llvm, "lib/llvm/", without=["bin"]),
        **_mirror(llvm / "bin", "lib/llvm/bin/"),
        "llvm": Link("lib/llvm"),
        "amdgcn": Link(llvm / "amdgcn"),
        **_clang_wrappers(llvm, root, host_cxx),
        **_cmake_packages(core, archs),
    }


def _mirror(folder: Path, place: str, without: Collection[str] = ()) -> Tree:
    return {place + entry.name: Link(entry) for entry in entries(folder) if entry.name not in without}


def _linker_links(folder: Path) -> Tree:
    names = linker_names([entry.name for entry in entries(folder)])
    return {f"lib/{name}": Link(target) for name, target in names.items()}


def _clang_wrappers(llvm: Path, root: Path, host_cxx: HostCxx | None) -> Tree:
    # Newer wheels pin --rocm-path in a config file and ignore ROCM_PATH; the command line beats both.
    # -isystem keeps a distribution's /usr/include/hip from winning.
    flags = (
        "--start-no-unused-arguments",
        f"--rocm-path={root}",
        "-isystem",
        f"{root}/include",
        *_fetched_gcc_flags(host_cxx),
        "--end-no-unused-arguments",
    )
    present = [name for name in _DRIVERS if (llvm / "bin" / name).exists()]
    return {f"lib/llvm/bin/{name}": wrapper(llvm / "bin" / name, *flags) for name in present}


def _cmake_packages(core: Path, archs: tuple[str, ...]) -> Tree:
    tree: Tree = {}
    values = {"@ARCHS@": ";".join(archs), "@VERSION@": _hip_version(core)}
    for name in ("hip/hip-config.cmake", "hip/hip-config-version.cmake", "hip-lang/hip-lang-config.cmake"):
        text = (_TEMPLATES / name.partition("/")[2]).read_text()
        tree[f"lib/cmake/{name}"] = Text(re.sub("@[A-Z]+@", lambda found: values[found[0]], text))
    return tree


def _fetched_gcc_flags(host_cxx: HostCxx | None) -> list[str]:
    """clang takes the C++ headers, the C library and the linker from there."""
    if not host_cxx or not host_cxx.conda_specs:
        return []
    home, triple = Path(host_cxx.path).parents[1], Path(host_cxx.path).name.removesuffix("-g++")
    install = max((home / "lib/gcc" / triple).iterdir())
    headers = (install / "include/c++", install / "include/c++" / triple)
    return [
        f"--gcc-install-dir={install}",
        f"--sysroot={home / triple}/sysroot",
        f"-B{home / triple}/bin",
        *(f"-idirafter{folder}" for folder in headers),
    ]


def _hip_version(core: Path) -> str:
    for path in (core / "share/hip/version", core / "include/hip/hip_version.h"):
        text = path.read_text(errors="replace") if path.exists() else ""
        if len(parts := re.findall(r"HIP_VERSION_(?:MAJOR|MINOR|PATCH)[= ]+(\d+)", text)) >= 3:
            return ".".join(parts[:3])
    return "0"
