"""CUDA toolkits: where they lie and what they hold."""

import os
import re
import time

from gpuenv.host.system import System
from gpuenv.host.toolkit_kind import LIBRARY_FOLDERS, ToolkitKind, find_parts, roots_above
from gpuenv.model import archs
from gpuenv.model.host import Toolkit
from gpuenv.versions import first_dotted


def cuda_parts(system: System, root: str) -> dict[str, str]:
    """The folders of the toolkit at `root`."""
    native = f"targets/{'sbsa' if system.platform()[1] == 'aarch64' else 'x86_64'}-linux"
    libraries = (f"{native}/lib", *LIBRARY_FOLDERS)
    wanted = {
        "include": ((f"{native}/include", "include"), "cuda_runtime.h"),
        "lib": (libraries, "libcudart.so*"),
        "linker": (libraries, "libcudart.so"),
        "lib64": (("lib64",), "libcudart.so*"),
    }
    return find_parts(system, root, wanted)


def _inspect(system: System, toolkit: Toolkit, deadline: float) -> Toolkit:
    parts = cuda_parts(system, toolkit.path)
    include = parts.get("include", f"{toolkit.path}/include")
    limit = re.search(r"#if __GNUC__ > (\d+)", system.read(f"{include}/crt/host_config.h"))
    headers = re.search(r"#define CUDART_VERSION\s+(\d+)", system.read(f"{include}/cuda_runtime_api.h"))
    version = f"{int(headers[1]) // 1000}.{int(headers[1]) % 1000 // 10}" if headers else None
    targets: list[str] = []
    if nvcc := toolkit.compiler:
        banner = system.run(nvcc, "--version", timeout=deadline - time.monotonic()).stdout
        own_version = first_dotted(banner.partition("release ")[2])
        if version and own_version and version != own_version:
            parts.pop("include", None)  # Another release's headers are of no use to this nvcc.
        version = own_version or version
        targets = system.run(nvcc, "--list-gpu-code", timeout=deadline - time.monotonic()).stdout.split()
    known = archs.oldest_first(filter(archs.CANONICAL.fullmatch, targets))
    return toolkit._replace(version=version, targets=known, parts=parts, max_gcc=int(limit[1]) if limit else None)


def _root_of(system: System, nvcc: str, deadline: float) -> str:
    beside, resolved = roots_above(system, nvcc)
    for root in (beside, resolved):
        if system.exists(f"{root}/nvvm") or (root == "/usr" and system.exists("/usr/include/cuda_runtime.h")):
            return root
    steps = system.run(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull, timeout=deadline - time.monotonic())
    here = re.search(r"(?m)^#\$ _HERE_=(/.+)/bin$", steps.stderr)
    return here[1].removeprefix(system.root) if here else resolved


CUDA_TOOLKITS = ToolkitKind(
    backend="cuda",
    compiler="nvcc",
    home_variables=("CUDA_HOME", "CUDA_PATH"),
    other_variables={},
    usual_places=("/usr/local/cuda", "/usr/local/cuda-[0-9]*", "/opt/cuda", "/opt/cuda-[0-9]*"),
    wheel_folders=("nvidia/cu[0-9][0-9]", "nvidia/cuda_nvcc"),
    root_of=_root_of,
    inspect=_inspect,
)
