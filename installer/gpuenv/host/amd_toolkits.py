"""ROCm toolkits: where they lie and what they hold."""

import os
import re
import time

from gpuenv.host.system import System
from gpuenv.host.toolkit_kind import LIBRARY_FOLDERS, ToolkitKind, find_parts, roots_above
from gpuenv.model import archs
from gpuenv.model.host import Layout, Toolkit
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.versions import first_dotted

_BITCODE_FOLDERS = (
    "amdgcn/bitcode",
    "lib/llvm/amdgcn/bitcode",
    "lib/amdgcn/bitcode",
    "lib/*-linux-gnu/amdgcn/bitcode",
    "lib/llvm*/lib/clang/*/amdgcn/bitcode",
    "lib/llvm*/lib/clang/*/lib/amdgcn/bitcode",
    "lib64/rocm/llvm/lib/clang/*/amdgcn/bitcode",
    "lib64/rocm/llvm/lib/clang/*/lib/amdgcn/bitcode",
)


def rocm_parts(system: System, root: str) -> dict[str, str]:
    """The folders of the toolkit at `root`."""
    wanted = {
        "include": (("include",), "hip/hip_runtime.h"),
        "lib": (LIBRARY_FOLDERS, "libamdhip64.so*"),
        "linker": (LIBRARY_FOLDERS, "libamdhip64.so"),
        "cmake": (tuple(f"{folder}/cmake/hip" for folder in LIBRARY_FOLDERS), "hip-config.cmake"),
        "clang": (("lib/llvm/bin", "llvm/bin", "lib64/rocm/llvm/bin"), "clang++"),
        "bitcode": (_BITCODE_FOLDERS, "ocml.bc"),
    }
    return find_parts(system, root, wanted)


def devel_is_expanded(system: System, site: str) -> bool:
    """Expansion deletes the archive last."""
    return system.exists(f"{site}/_rocm_sdk_devel/__init__.py") and not system.find(site, "rocm_sdk_devel/_devel.tar*")


def _inspect(system: System, toolkit: Toolkit, deadline: float) -> Toolkit:
    """Reads files and runs clang alone: a wheel's hipcc would unpack gigabytes as a side effect."""
    parts = rocm_parts(system, toolkit.path)
    libraries = system.find(parts["bitcode"], "oclc_isa_version_*.bc") if "bitcode" in parts else []
    targets = {"gfx" + library.removesuffix(".bc").rpartition("_")[2] for library in libraries}
    if targets and "clang" in parts:
        asked = ("--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus")
        listed = system.run(f"{parts['clang']}/clang++", *asked, timeout=deadline - time.monotonic())
        targets &= set((listed.stdout + listed.stderr).split())
    known = archs.oldest_first(filter(archs.CANONICAL.fullmatch, targets))
    found = toolkit._replace(version=_version(system, toolkit.path), targets=known, parts=parts)
    return found._replace(layout=_layout(system, found))


def _layout(system: System, toolkit: Toolkit) -> Layout:
    site, folder = os.path.split(toolkit.path)
    if folder == "_rocm_sdk_core":
        return "rocm-sdk-core"
    if folder.endswith("rocm_sdk_devel"):
        return "rocm-sdk-devel" if devel_is_expanded(system, site) else "rocm-sdk-devel-unexpanded"
    return "system" if system.exists(f"{toolkit.path}/bin/rocminfo") else toolkit.layout


def _version(system: System, root: str) -> str | None:
    site, folder = os.path.split(root)
    if "rocm_sdk_" in folder:
        for info in system.find(site, f"{folder.lstrip('_')}-*.dist-info"):
            return info.removesuffix(".dist-info").rpartition("-")[2]
    if version := first_dotted(system.read(f"{root}/.info/version")):
        return version
    # Distributions ship no .info folder. In their releases, HIP and ROCm still share one version.
    header = system.read(f"{root}/include/hip/hip_version.h")
    return ".".join(re.findall(r"#define HIP_VERSION_M(?:AJ|IN)OR (\d+)", header)) or None


def _root_of(system: System, hipcc: str, _deadline: float) -> str:
    beside, resolved = roots_above(system, hipcc)
    if wheels := system.find(beside, "lib/python3*/site-packages/_rocm_sdk_core"):
        return wheels[0]
    return beside if f"/{OWN_FOLDER}/" in beside else resolved


ROCM_TOOLKITS = ToolkitKind(
    backend="rocm",
    compiler="hipcc",
    home_variables=("ROCM_HOME", "ROCM_PATH"),
    other_variables={"hip_DIR": "/lib(64|/[^/]+)?/cmake/hip", "HIP_PATH": ""},
    usual_places=("/opt/rocm", "/opt/rocm-[0-9]*", "/opt/rocm/core-[0-9]*"),
    wheel_folders=("_rocm_sdk_devel", "rocm_sdk_devel/_devel.tar*", "_rocm_sdk_core"),
    root_of=_root_of,
    inspect=_inspect,
)
