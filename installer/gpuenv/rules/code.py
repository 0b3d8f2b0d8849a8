"""Whether code that was built for some targets runs on a GPU."""

from collections.abc import Collection, Iterable

from gpuenv.catalog.recipes import Recipes
from gpuenv.model import archs
from gpuenv.versions import at_least

PTX = "compute_"


def runs_on(code: str, gpu: str) -> bool:
    """A cubin runs on its own major version from its minor up; `a` code and other vendors' on one chip only."""
    if not archs.is_sm(code) or not archs.is_sm(gpu) or archs.suffix(code) == "a":
        return archs.plain(code) == archs.plain(gpu)
    built, present = archs.sm_number(code), archs.sm_number(gpu)
    return built // 10 == present // 10 and built <= present


def as_ptx(arch: str) -> str:
    """The name of a target's PTX: `sm_86` gives `compute_86`."""
    return arch.replace("sm_", PTX)


def ptx_runs_on(code: str, gpu: str) -> bool:
    """The driver compiles PTX for any newer GPU, unless it is for one chip or family."""
    if not code.startswith(PTX) or not archs.is_sm(gpu):
        return False
    target = code.replace(PTX, "sm_")
    return runs_on(target, gpu) if archs.suffix(target) else archs.sm_number(target) <= archs.sm_number(gpu)


def gpus_without_code(codes: Collection[str], gpus: Iterable[str]) -> list[str]:
    """The GPUs on which neither the native code nor the PTX among `codes` runs."""
    return [gpu for gpu in gpus if not any(runs_on(code, gpu) or ptx_runs_on(code, gpu) for code in codes)]


def has_code_for(targets: Collection[str], arch: str, runtime: str, recipes: Recipes) -> bool:
    """Whether a build's native code serves this GPU. Some embedded chips run none but their own."""
    gpu = archs.plain(arch)
    entry = recipes.nvidia_arch.get(gpu)
    if entry and entry.own_code and not (entry.shares_code_from and at_least(runtime, entry.shares_code_from)):
        return gpu in map(archs.plain, targets)
    return any(runs_on(code, gpu) for code in targets)
