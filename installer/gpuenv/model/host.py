"""What is known about a machine. These are tuples, which cost `detect` a tenth of what dataclasses do to define."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from gpuenv.model.platforms import LINUX, PLATFORMS, PlatformName, Traits
from gpuenv.model.vendors import BACKEND_OF, BackendName, VendorName

DriverState = Literal["fine", "absent", "mismatched", "hanging", "broken"]
Layout = Literal[
    "system",
    "distribution",
    "conda",
    "pip",
    "gpuenv",
    "rocm-sdk-core",
    "rocm-sdk-devel-unexpanded",
    "rocm-sdk-devel",
    "stray",
]


class Gpu(NamedTuple):
    vendor: VendorName
    name: str
    arch: str | None
    integrated: bool = False
    usable: bool = True
    """The vendor's own kernel driver is bound to it."""
    kernel_driver: str | None = None
    address: str | None = None
    pci_id: str | None = None
    windows_driver: str | None = None
    sources: Mapping[str, str] = {}
    memory_mb: int | None = None

    @property
    def backend(self) -> BackendName:
        return BACKEND_OF[self.vendor]

    def __str__(self) -> str:
        return f"{self.name} ({self.arch or 'unknown arch'})"


class NvidiaDriver(NamedTuple):
    state: DriverState
    version: str | None = None
    """The loaded kernel module's; under WSL, the Windows driver's."""
    library_version: str | None = None
    cuda: str | None = None
    detail: str = ""
    source: str = ""
    status: int | None = None
    """The error number behind `detail`, where a library gave one."""
    has_device: bool = True
    """/dev/nvidiactl exists."""
    mounted_at: str | None = None
    """A container's folder with the driver's libraries, which the loader need not search."""


class AmdDriver(NamedTuple):
    state: Literal["fine", "absent", "no-device", "no-access", "outdated"]
    node_order: tuple[str, ...] = ()
    """Each node's gfx_target_version in the runtime's order: 0 for a CPU, ? for one that KFD hides."""
    detail: str = ""
    source: str = ""


class Wsl(NamedTuple):
    version: int
    dxg: bool = False
    dxcore: bool = False
    adapter_problem: str = ""
    source: str = ""


class HostCompiler(NamedTuple):
    family: Literal["gcc", "clang"]
    version: str
    path: str
    default: bool = False
    """A build would run it unasked: as `$CC`, `$CXX`, `gcc`, `g++` or `c++`."""
    complete: bool = True
    """It can compile C++, and finds its own headers."""
    conda: bool = False
    source: str = ""


class Toolkit(NamedTuple):
    backend: BackendName
    layout: Layout
    path: str
    version: str | None = None
    compiler: str | None = None
    source: str = ""
    targets: tuple[str, ...] = ()
    """What its compiler says it can build for."""
    max_gcc: int | None = None
    parts: Mapping[str, str] = {}
    """The folders that hold its parts, such as `include`, `lib`, `linker`, `clang`, `bitcode` and `cmake`."""

    @property
    def pointers(self) -> list[str]:
        """What led to it: the names of variables, and the labels below."""
        return self.source.split(", ")


ON_PATH, USUAL_PLACE, IN_ENVIRONMENT, IN_STATE = "PATH", "its usual place", "the environment", "the environment's state"


class Host(NamedTuple):
    gpus: tuple[Gpu, ...]
    nvidia_driver: NvidiaDriver | None = None
    amd_driver: AmdDriver | None = None
    wsl: Wsl | None = None
    toolkits: tuple[Toolkit, ...] = ()
    compilers: tuple[HostCompiler, ...] = ()
    machine: str = "x86_64"
    kernel: str = ""
    glibc: str | None = None
    libstdcxx: str | None = None
    container: str | None = None
    sources: Mapping[str, str] = {}
    jetson: str | None = None
    """The L4T release, on a Jetson."""
    platform: PlatformName = LINUX

    @property
    def traits(self) -> Traits:
        return PLATFORMS[self.platform]

    @property
    def node_order(self) -> tuple[str, ...]:
        return self.amd_driver.node_order if self.amd_driver else ()

    @property
    def has_windows_driver(self) -> bool:
        """Whether its GPUs are driven by Windows, as they also are under WSL."""
        return bool(self.wsl) or self.platform != LINUX

    def gpus_for(self, backend: BackendName) -> list[Gpu]:
        """The usable GPUs of this backend; integrated ones count only where there is no discrete card."""
        usable = [gpu for gpu in self.gpus if gpu.usable and gpu.backend == backend]
        return [gpu for gpu in usable if not gpu.integrated] or usable
