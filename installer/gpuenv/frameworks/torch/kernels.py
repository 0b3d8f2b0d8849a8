"""Whether the installed torch has code for a GPU. Installers only warn about a missing extra."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks.protocol import Gaps
from gpuenv.model import archs
from gpuenv.model.builds import Build, InstalledBuild
from gpuenv.rules.code import has_code_for
from gpuenv.versions import at_least, major_minor

_FAMILY_WHEEL = "rocm-sdk-libraries-"


def gaps(inspection: Inspection, gpus: Iterable[str]) -> Gaps:
    """What the installed torch lacks for each GPU, as far as its files or the recipes tell."""
    torch, known = inspection.installed, inspection.known_build
    if torch and torch.backend == "cuda":
        return _cuda_gaps(inspection, torch, gpus)
    if known and known.runtime.self_contained:
        return _gaps_in_known_build(known, gpus)
    if torch and not known and _carries_its_rocm(torch, inspection):
        return _gaps_by(lambda gpu: _own_runtimes_gap(inspection, torch, gpu), gpus)
    return _device_wheel_gaps(inspection, gpus)


def _gaps_by(gap_for: Callable[[str], str | None], gpus: Iterable[str]) -> Gaps:
    return Gaps({gpu: gap for gpu in gpus if (gap := gap_for(gpu))})


def _cuda_gaps(inspection: Inspection, torch: InstalledBuild, gpus: Iterable[str]) -> Gaps:
    """Failing its own list and the recipes', it has at most what its release of nvcc can build."""
    claim, recipes = "it is compiled for", inspection.recipes
    if torch.targets:
        built = torch.targets
    elif inspection.known_build:
        built = inspection.known_build.targets
    elif release := recipes.cuda.get(torch.runtime):
        claim, built = f"CUDA {torch.runtime} builds for no more than", archs.sm_names(release.targets)
    else:
        return Gaps({})
    lacking = [gpu for gpu in gpus if built and not has_code_for(built, gpu, torch.runtime, recipes)]
    return Gaps(dict.fromkeys(lacking, f"{claim} {', '.join(built)}"))


def _gaps_in_known_build(known: Build, gpus: Iterable[str]) -> Gaps:
    return Gaps({gpu: f"PyTorch's {known.tag} build has no code for {gpu}" for gpu in gpus if gpu not in known.targets})


def _carries_its_rocm(torch: InstalledBuild, inspection: Inspection) -> bool:
    return torch.backend == "rocm" and "rocm-sdk-core" not in inspection.distributions


def _device_wheel_gaps(inspection: Inspection, gpus: Iterable[str]) -> Gaps:
    installed = inspection.distributions
    reasons = _gaps_by(lambda gpu: _missing_packs(installed, gpu, inspection.recipes), gpus).reasons
    damaged = (dist.name for gpu in reasons for dist in _device_wheels(installed, gpu) if _lost_packs(dist))
    return Gaps(reasons, tuple(damaged))


def _own_runtimes_gap(inspection: Inspection, torch: InstalledBuild, gpu: str) -> str | None:
    """A build that the recipes lack is judged by its BLAS kernels' file names, else by when ROCm learnt the GPU."""
    assert inspection.site
    kernels = " ".join(path.name for path in inspection.site.glob("torch/lib/rocblas/library/*gfx*"))
    if kernels:
        return None if re.search(rf"{gpu}(?![0-9a-f])", kernels) else f"its rocBLAS has no kernels for {gpu}"
    entry = inspection.recipes.arch(gpu)
    if entry and entry.first_runtime and not at_least(torch.runtime, entry.first_runtime):
        return f"{gpu} needs ROCm {entry.first_runtime} or newer"
    return _missing_packs(inspection.distributions, gpu, inspection.recipes)


def build_locks(inspection: Inspection) -> list[Path]:
    """The lock files of extension builds. Later releases lock through the kernel, and their files mean nothing."""
    variables, torch = inspection.variables, inspection.installed
    builder = (inspection.site or Path()) / "torch/utils/cpp_extension.py"
    if not torch or (builder.exists() and b"FileBaton" not in builder.read_bytes()):
        return []
    if chosen := variables.get("TORCH_EXTENSIONS_DIR"):
        return list(Path(chosen).glob("*/lock"))
    cache = Path(variables.get("XDG_CACHE_HOME") or f"{variables.get('HOME')}/.cache", "torch_extensions")
    runtime = f"cu{torch.runtime}" if torch.backend == "cuda" else "*"
    return list(cache.glob(f"py{major_minor(inspection.prefix.python or '')}_{runtime}".replace(".", "") + "/*/lock"))


def _missing_packs(installed: Mapping[str, Distribution], arch: str, recipes: Recipes) -> str | None:
    """What AMD's wheels lack for this GPU. A torch that carries its own runtime states no targets."""
    if "torch" not in installed or "Requires-Dist: rocm" not in installed["torch"].header:
        return None
    if families := [name.removeprefix(_FAMILY_WHEEL) for name in installed if name.startswith(_FAMILY_WHEEL)]:
        return _family_gap(families, arch, recipes)
    return _device_wheel_gap(installed, arch)


def _device_wheel_gap(installed: Mapping[str, Distribution], arch: str) -> str | None:
    for name in (f"amd-torch-device-{arch}", f"rocm-sdk-device-{arch}"):
        if name not in installed:
            return f"the device wheel {name} is missing"
    wheels = _device_wheels(installed, arch)
    for dist in wheels:
        if lost := _lost_packs(dist):
            return f"{lost[0]} of {dist.name} is not on disk"
    if any(file.suffix == ".kpack" for dist in wheels for file in dist.files()):
        return None
    return f"the device wheels for {arch} put no kernel pack into {installed['torch'].info.parent}"


def _family_gap(families: list[str], arch: str, recipes: Recipes) -> str | None:
    known = {name.lower(): index.targets for name, index in recipes.rocm_index.items()}
    if any(family not in known or arch in known[family] for family in families):
        return None
    return f"{_FAMILY_WHEEL}{families[0]} does not cover {arch}"


def _device_wheels(installed: Mapping[str, Distribution], arch: str) -> list[Distribution]:
    """The target's own, and the packs shared with its family, whose names change between releases."""
    return [
        dist
        for name, dist in installed.items()
        if "-device-gfx" in name and arch.startswith(name.partition("-device-")[2].replace("-", "").rstrip("x"))
    ]


def _lost_packs(dist: Distribution) -> list[str]:
    return [file.name for file in dist.files(".kpack") if file.suffix == ".kpack" and not file.exists()]
