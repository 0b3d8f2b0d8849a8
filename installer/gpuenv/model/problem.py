"""A fault, what would cure it, and the ids that faults may have."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Any, Literal

Severity = Literal["error", "warning", "info"]

# Causes come before their symptoms: gpuenv's own files, the machine, packages, variables, compilers.
IDS = tuple(
    """
    change-interrupted state-unreadable
    wsl-1 wsl-no-gpu wsl-linux-driver wsl-old-driver
    nvidia-driver-absent nvidia-driver-hanging nvidia-driver-mismatched nvidia-driver-broken
    cuda-init-failed driver-slow
    amd-driver-absent intel-driver-absent intel-userland small-bar device-missing device-no-access
    gpu-unknown gpu-unsupported known-bad gpu-changed driver-changed
    vc-runtime import-shadowed package-twice placeholder-package package-damaged
    torch-damaged torch-wrong-backend driver-too-old torch-no-code
    package-cpu-build package-wrong-backend package-no-code package-dependency library-missing function-missing
    base-stack-clash executable-stack openmp-twice
    packages-overlap torch-dependency companion-mismatch extension-wrong-gpu bundle-wrong-gpu wsl-bridge
    stub-library library-shadowed libstdcxx-too-old hsa-override-stale mask-hides-gpus igpu-first
    stray-toolkit toolkit-variable-wrong devel-unexpanded nvcc-parts-differ toolkit-partial
    compiler-missing compiler-lacks-target nvcc-mismatch nvcc-too-new-for-driver rocm-toolkit-mismatch ptxas-unfit
    host-compiler-unfit python-headers-missing jit-lock-stale conda-sees-no-gpu
    arch-list-wrong activation-damaged activation-needed machine-limit import-fails command-fails check-failed
    """.split()  # noqa: SIM905
)
BY_FIX = "Run `gpuenv fix`"


@dataclass(frozen=True)
class Repair:
    """What curing a problem takes. `fix` plans for the union of its problems' repairs."""

    pins: bool = False
    """Write the activation."""
    build: bool = False
    """Install a build of the framework that fits."""
    toolchain: bool = False
    """Provide a compiler, downloading one if need be."""
    drops: tuple[tuple[str, str], ...] = ()
    replace: tuple[str, ...] = ()
    vendor: tuple[str, ...] = ()
    """Requirements from the index of the installed build."""
    pypi: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    """Requirements for GPU packages, which get the variant that fits."""
    sets: tuple[tuple[str, str], ...] = ()
    """Variables for the activation. An empty value clears one."""
    library_folders: tuple[str, ...] = ()

    @property
    def touches_activation(self) -> bool:
        return bool(self.pins or self.build or self.toolchain or self.drops or self.sets or self.library_folders)

    def __or__(self, other: "Repair") -> "Repair":
        return Repair(*map(_union, astuple(self), astuple(other)))


def _union(mine: Any, theirs: Any) -> Any:
    if isinstance(mine, bool):
        return mine or theirs
    return tuple(dict.fromkeys((*mine, *theirs)))


@dataclass(frozen=True)
class Problem:
    id: str
    severity: Severity
    summary: str
    evidence: tuple[str, ...]
    remedy: str
    repair: Repair | None = None
    subjects: tuple[str, ...] = ()
    """The distributions that are at fault."""
    clues: tuple[str, ...] = ()
    """The libraries, symbols, paths and programs that a log of this fault would name."""
    seen: tuple[str, ...] = ()
    """The gist of each failure that it caused when the environment was loaded."""

    def __post_init__(self) -> None:
        assert self.id in IDS, self.id

    def __str__(self) -> str:
        return f"{self.summary}: {'; '.join(self.evidence)}"

    def with_remedy(self) -> str:
        """On one line, for a plan's warning or a stage's detail."""
        return f"{self}. {self.remedy.removesuffix('.')}"


def has_errors(problems: Iterable[Problem]) -> bool:
    """Whether any of them keeps the environment from working."""
    return any(problem.severity == "error" for problem in problems)
