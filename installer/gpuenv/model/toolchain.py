"""The compiler that an environment uses, as planned and as recorded."""

from dataclasses import dataclass, field
from typing import Literal

ToolchainKind = Literal["pip", "conda", "system", "nvrtc", "rocm-core", "rocm-devel"]
LIBRARIES = "libraries"
"""Among a toolchain's paths, the folder that must be searched because its libraries open each other by name."""


@dataclass(frozen=True)
class HostCxx:
    """A host compiler that is pinned because the default one does not fit nvcc."""

    version: str
    path: str
    """The real g++."""
    conda_specs: tuple[str, ...] = ()
    """What to fetch from conda-forge, when the machine has none that fits."""
    static_runtime: bool = False
    """Its C++ library is newer than the host's, so what it builds carries its own copy."""


@dataclass(frozen=True)
class Toolchain:
    kind: ToolchainKind
    version: str
    base: str
    """The folder that holds the vendor's files."""
    paths: dict[str, str] = field(default_factory=dict)
    """What the variables' templates are filled from. `root` differs from `base` where gpuenv builds it."""
    conda_specs: tuple[str, ...] = ()
    host_cxx: HostCxx | None = None

    @property
    def root(self) -> str | None:
        return self.paths.get("root")

    @property
    def from_conda_forge(self) -> tuple[str, ...]:
        """All that is fetched into private prefixes for it."""
        return (*self.conda_specs, *(self.host_cxx.conda_specs if self.host_cxx else ()))


@dataclass(frozen=True)
class Provision:
    """A toolchain and what must be installed to have it."""

    toolchain: Toolchain | None = None
    vendor: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    size_mb: int = 0
