"""A conventional CUDA toolkit root over a pip, conda or system layout, joined with torch's NVIDIA wheels.

nvcc finds its root from the path it was called by, so `bin` is a real folder of links with a profile of its own.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from gpuenv import processes
from gpuenv.backends.cuda.releases import PARTS
from gpuenv.environment.distributions import read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.host.nvidia_toolkits import cuda_parts
from gpuenv.host.nvidia_userland import STUB_STATUS
from gpuenv.host.system import System
from gpuenv.model.host import Toolkit
from gpuenv.model.prefix import Prefix
from gpuenv.model.toolchain import Toolchain
from gpuenv.rules.toolkits import missing_parts
from gpuenv.toolchain.tree import Built, Link, Text, Tree, entries, linker_names
from gpuenv.versions import numbers

_PROGRAMS = "nvcc ptxas nvlink fatbinary cudafe++ bin2c crt __nvcc_device_query cuobjdump nvdisasm nvprune cu++filt"


def cuda_root(toolchain: Toolchain, prefix: Prefix, system: System) -> Tree:
    """A root of links into the toolkit and the wheels, with what builds expect and the wheels lack."""
    base, parts = Path(toolchain.base), cuda_parts(system, toolchain.base)
    lacking = missing_parts(Toolkit("cuda", "gpuenv", toolchain.base, parts=parts), PARTS)
    if lacking or not (base / "bin/nvcc").exists():
        raise GpuenvError(
            f"the CUDA toolkit at {base} lacks {' and '.join(lacking) or 'nvcc'}", "Reinstall its packages."
        )
    include, wheels = Path(parts["include"]), _wheel_folders(prefix, numbers(toolchain.version)[0])
    tree = _programs(base, include) | _headers(toolchain, include, wheels) | _libraries(Path(parts["lib"]), wheels)
    if "lib/stubs" not in tree:
        compiler = toolchain.paths.get("cc", "gcc")
        tree["lib/stubs/libcuda.so"] = Built(
            lambda path: _build_driver_stub(include / "cuda.h", path, compiler, system.environ)
        )
    return tree


def _programs(base: Path, include: Path) -> Tree:
    present = [name for name in _PROGRAMS.split() if (base / "bin" / name).exists()]
    tree: Tree = {f"bin/{name}": Link(base / "bin" / name) for name in present}
    profile = Path(__file__).with_name("nvcc.profile").read_text()
    if (include / "cccl").is_dir():
        profile += 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)\n'
    return tree | {"bin/nvcc.profile": Text(profile), "nvvm": Link(base / "nvvm")}


def _headers(toolchain: Toolchain, include: Path, wheels: list[Path]) -> Tree:
    if toolchain.kind == "pip":
        return {"include": Link(include)}  # Wheels that are installed later add their headers here.
    folders = [*(wheel / "include" for wheel in wheels), include]
    return {f"include/{entry.name}": Link(entry) for folder in folders for entry in entries(folder)}


def _libraries(lib: Path, wheels: list[Path]) -> Tree:
    """Where both have a library the wheel's wins, so that a run path never shadows what torch loads."""
    folders = [lib, *(wheel / "lib" for wheel in wheels)]
    libraries = {entry.name: entry for folder in folders for entry in entries(folder)}
    tree: Tree = {"lib64": Link("lib")}
    tree |= {f"lib/{name}": Link(path) for name, path in libraries.items()}
    return tree | {f"lib/{name}": Link(target) for name, target in linker_names(list(libraries)).items()}


def _wheel_folders(prefix: Prefix, major: int) -> list[Path]:
    assert prefix.site
    nvidia = prefix.site / "nvidia"
    names = {f"cu{major}"}
    for dist in read_distributions(prefix.site).values():
        if dist.name.startswith("nvidia-") and dist.name.endswith(f"-cu{major}"):
            names |= {file.relative_to(nvidia).parts[0] for file in dist.files() if nvidia in file.parents}
    return [nvidia / name for name in sorted(names)]


def _build_driver_stub(header: Path, target: Path, compiler: str, environ: Mapping[str, str]) -> None:
    """PyPI has no link stub for the driver, and `-lcuda` needs one on a machine with no GPU."""
    text = header.read_text(errors="replace")
    names = set(re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", text)) | set(
        re.findall(r"#\s*define\s+cu\w+\s+(?:\w+\()?(cu\w+)", text)
    )
    names |= {f"{name}_{kind.lower()}" for kind, name in re.findall(r"__CUDA_API_(PTDS|PTSZ)\((cu\w+)\)", text)}
    source = target.with_name("stub.c")
    aliases = "".join(f'int {name}(void) __attribute__((alias("stub")));\n' for name in sorted(names))
    source.write_text(f"static int stub(void) {{ return {STUB_STATUS}; }}\n{aliases}")
    command = [compiler, "-shared", "-fPIC", "-nostdlib", "-Wl,-soname,libcuda.so.1", source.name, "-o", target.name]
    variables = {name: value for name, value in environ.items() if name != "LD_RUN_PATH"}
    outcome = processes.run(command, timeout=60, environ=variables, cwd=target.parent)
    source.unlink()
    if not outcome.ok:
        raise GpuenvError(
            f"the host compiler cannot build a library: {outcome.complaint()}",
            "The environment is as it was. Repair the compiler, or take it off PATH so that gpuenv brings one.",
        )
