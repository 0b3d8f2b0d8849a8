"""Which build of torch is installed, read without importing it."""

import ast
import importlib.util
import mmap
import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv.environment.distributions import Distribution, normalise
from gpuenv.environment.facts import Environment
from gpuenv.model import archs
from gpuenv.model.builds import InstalledBuild
from gpuenv.versions import major_minor

FAMILY = ("torch", "torchvision", "torchaudio")
# A whole C string. The NUL before it is tested second, since a search that starts at every NUL is four times slower.
_FIRST_ARCH = rb"sm_(?<=\0sm_)\d{2,3}[af]?"
_ARCH_LIST = re.compile(rb"(%b(?: (?:sm|compute)_\d{2,3}[af]?)+)\0" % _FIRST_ARCH)
_ONE_ARCH = re.compile(rb"(%b)\0" % _FIRST_ARCH)


def read_torch(site: Path | None, distributions: Mapping[str, Distribution]) -> InstalledBuild | None:
    """The installed torch, read from torch/version.py and from the files that hold its kernels."""
    values = _text_constants(site / "torch/version.py") if site else {}
    if not site or "__version__" not in values:
        return None
    build = _described_by(values)
    if build.backend == "rocm":
        return replace(build, targets=_device_wheels(distributions))
    if build.backend == "cuda":
        return replace(build, targets=_compiled_archs(site))
    return build


def in_this_process() -> InstalledBuild | None:
    """An imported torch may be minimal or a mock, so only text counts. Otherwise its files are read."""
    if "torch" in sys.modules:
        version = getattr(sys.modules["torch"], "version", None)
        found = {name: getattr(version, name, None) for name in ("__version__", "cuda", "hip", "xpu")}
        return _described_by({name: value for name, value in found.items() if isinstance(value, str)})
    spec = importlib.util.find_spec("torch")
    folders = list(spec.submodule_search_locations or ()) if spec else []
    return read_torch(Path(folders[0]).parent, {}) if folders else None


def demands(environment: Environment) -> dict[str, str]:
    """The user's packages that limit torch's version."""
    return {
        dist.name: str(requirement.specifier)
        for dist in environment.distributions.values()
        if dist.name not in FAMILY and not dist.name.startswith("amd-torch")
        for requirement in dist.requirements(environment.prefix.python or "", starting="torch")
        if normalise(requirement.name) == "torch" and requirement.specifier
    }


def _described_by(values: Mapping[str, str]) -> InstalledBuild:
    version = values.get("__version__", "of an unknown version")
    if hip := values.get("hip"):
        # HIP's own version differs from ROCm's from 10 on.
        return InstalledBuild("torch", version, "rocm", version.partition("+rocm")[2] or major_minor(hip))
    if cuda := values.get("cuda"):
        return InstalledBuild("torch", version, "cuda", major_minor(cuda))
    if values.get("xpu") or version.endswith("+xpu"):
        return InstalledBuild("torch", version, "xpu")
    return InstalledBuild("torch", version)


def _text_constants(module: Path) -> dict[str, str]:
    try:
        statements = ast.parse(module.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return {}
    values = {}
    for node in statements:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and isinstance(node.value, ast.Constant):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and isinstance(node.value.value, str):
                values[target.id] = node.value.value
    return values


def _compiled_archs(site: Path) -> tuple[str, ...] | None:
    """torch's own arch list. The fat binaries would overstate it, since a few kernels add targets."""
    files = [site / "torch/lib" / name for name in ("libtorch_python.so", "torch_python.dll")]
    try:
        with (
            next(filter(Path.exists, files), files[0]).open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as library,
        ):
            found = _ARCH_LIST.search(library) or _ONE_ARCH.search(library)
            names = found[1].decode().split() if found else []
            del found
    except (OSError, ValueError):
        return None
    return archs.oldest_first(filter(archs.is_sm, names)) or None


def _device_wheels(distributions: Mapping[str, Distribution]) -> tuple[str, ...] | None:
    names = [name.removeprefix("amd-torch-device-") for name in distributions if name.startswith("amd-torch-device-")]
    return archs.oldest_first(filter(archs.CANONICAL.fullmatch, names)) or None
