"""Whether the installed torch has code for a GPU. Installers only warn about a missing extra."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks.protocol import Gaps
from gpuenv.model import archs
from gpuenv.model.builds import InstalledBuild
from gpuenv.rules.code import has_code_for
from gpuenv.versions import at_least, major_minor

_FAMILY_WHEEL = "rocm-sdk-libraries-"


def gaps(inspection: Inspection, gpus: Iterable[str]) -> Gaps:
    """What it lacks for each GPU, as far as its files or the recipes tell."""
    torch, known = inspection.installed, inspection.known_build
    if torch and torch.backend == "cuda":
        # Failing its own list and the recipes', it has at most what its release of nvcc can build.
        release = inspection.recipes.cuda.get(torch.runtime)
        built = torch.targets or (known.targets if known else archs.sm_names(release.targets if release else ()))
        lacking = [gpu for gpu in gpus if built and not has_code_for(built, gpu, torch.runtime, inspection.recipes)]
        claim = "it is compiled for" if torch.targets or known else f"CUDA {torch.runtime} builds for no more than"
        return Gaps(dict.fromkeys(lacking, f"{claim} {', '.join(built)}"))
    if known and known.runtime.self_contained:
        return Gaps(
            {gpu: f"PyTorch's {known.tag} build has no code for {gpu}" for gpu in gpus if gpu not in known.targets}
        )
    installed = inspection.distributions
    if torch and torch.backend == "rocm" and not known and "rocm-sdk-core" not in installed:
        return Gaps({gpu: gap for gpu in gpus if (gap := _own_runtimes_gap(inspection, torch, gpu))})
    reasons = {gpu: gap for gpu in gpus if (gap := _missing_packs(installed, gpu, inspection.recipes))}
    return Gaps(reasons, tuple(d.name for gpu in reasons for d in _device_wheels(installed, gpu) if _lost_packs(d)))


def _own_runtimes_gap(inspection: Inspection, torch: InstalledBuild, gpu: str) -> str | None:
    """For a build that the recipes lack: by its BLAS kernels' file names, else by when ROCm learnt the GPU."""
    assert inspection.site
    kernels = " ".join(path.name for path in inspection.site.glob("torch/lib/rocblas/library/*gfx*"))
    if kernels:
        return None if re.search(rf"{gpu}(?![0-9a-f])", kernels) else f"its rocBLAS has no kernels for {gpu}"
    entry = inspection.recipes.arch(gpu)
    if entry and entry.first_runtime and not at_least(torch.runtime, entry.first_runtime):
        return f"{gpu} needs ROCm {entry.first_runtime} or newer"
    return _missing_packs(inspection.distributions, gpu, inspection.recipes)


def build_locks(inspection: Inspection) -> list[Path]:
    """Later releases lock with the kernel's help, and a file that is left means nothing."""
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
    """For a torch that takes its runtime from AMD's wheels. One that carries its own states no targets."""
    if "torch" not in installed or "Requires-Dist: rocm" not in installed["torch"].header:
        return None
    if families := [name.removeprefix(_FAMILY_WHEEL) for name in installed if name.startswith(_FAMILY_WHEEL)]:
        return _family_gap(families, arch, recipes)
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
