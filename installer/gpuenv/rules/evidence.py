"""Which backend the evidence points to. The mere existence of a toolkit folder is never evidence."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuenv.errors import Refusal
from gpuenv.host.toolkits import TOOLKIT_KINDS
from gpuenv.model.activation import ACTIVE_BACKEND
from gpuenv.model.builds import InstalledBuild
from gpuenv.model.host import ON_PATH, Gpu, Toolkit
from gpuenv.model.vendors import BACKEND_OF, CPU, VENDORS, BackendName

BACKEND_VARIABLE = "GPUENV_BACKEND"
BACKEND_VARIABLES = (BACKEND_VARIABLE, "TVM_FFI_GPU_BACKEND")
SPELLINGS: dict[str, BackendName] = {**{name: name for name in (*BACKEND_OF.values(), CPU)}, "hip": BACKEND_OF["amd"]}


@dataclass(frozen=True)
class BackendChoice:
    backend: BackendName
    reason: str


def backend_from_evidence(
    environ: Mapping[str, str], installed: InstalledBuild | None, gpus: Sequence[Gpu], toolkits: Sequence[Toolkit]
) -> BackendChoice | None:
    """In the order that docs/commands.md gives."""
    return (
        backend_from_variables(environ)
        or _from_framework(installed, gpus)
        or backend_from_gpus(gpus)
        or _from_compilers(toolkits)
    )


def backend_from_variables(
    environ: Mapping[str, str], names: Iterable[str] = BACKEND_VARIABLES
) -> BackendChoice | None:
    """What the user set. A value that gpuenv's own activation set does not count."""
    for name in names:
        value = environ.get(name, "").strip()
        backend = SPELLINGS.get(value.lower())
        if value and not backend and name == BACKEND_VARIABLE:
            known = ", ".join(BACKEND_OF.values())
            raise Refusal(f"{name} is {value[:40]!r}", f"Set it to {known} or {CPU}, or unset it.")
        if backend and backend != environ.get(ACTIVE_BACKEND):
            return BackendChoice(backend, f"{name} is {value}")
    return None


def _from_framework(installed: InstalledBuild | None, gpus: Sequence[Gpu]) -> BackendChoice | None:
    if not installed or installed.backend == CPU:
        return None
    present = {gpu.backend for gpu in gpus}
    if installed.backend not in present and not all(map(_is_incidental, gpus)):
        return None
    return BackendChoice(installed.backend, f"the environment has {installed}")


def _is_incidental(gpu: Gpu) -> bool:
    """A laptop's integrated GPU says nothing against a build for the card that is away or asleep."""
    return gpu.integrated and any(vendor.integrated_everywhere for vendor in VENDORS if vendor.name == gpu.vendor)


def backend_from_gpus(gpus: Sequence[Gpu]) -> BackendChoice | None:
    """A discrete card beats an integrated one, and the vendors' order breaks a tie."""
    ranked = sorted((gpu for gpu in gpus if gpu.usable), key=lambda g: (g.integrated, list(BACKEND_OF).index(g.vendor)))
    if not ranked:
        return None
    best = ranked[0]
    rival = next((gpu for gpu in ranked if gpu.vendor != best.vendor), None)
    if not rival:
        return BackendChoice(best.backend, f"found {best}")
    if rival.integrated == best.integrated:
        return BackendChoice(best.backend, f"found {best}; to use {rival} instead, pass --{rival.backend}")
    return BackendChoice(best.backend, f"found {best}, and a discrete card beats the integrated {rival}")


def _from_compilers(toolkits: Sequence[Toolkit]) -> BackendChoice | None:
    for kind in TOOLKIT_KINDS.values():
        for toolkit in toolkits:
            pointers = [pointer for pointer in toolkit.pointers if pointer in (ON_PATH, *kind.home_variables)]
            if toolkit.backend == kind.backend and toolkit.compiler and pointers:
                return BackendChoice(kind.backend, f"{kind.compiler} is found through {pointers[0]}")
    return None
