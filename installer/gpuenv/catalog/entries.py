"""The shape of each other kind of recipe entry. docs/recipes.md describes the keys."""

from dataclasses import dataclass, field
from typing import Literal

from gpuenv.model.builds import Style
from gpuenv.model.vendors import BackendName


@dataclass(frozen=True, kw_only=True)
class Entry:
    source: str = ""
    reviewed: str = ""


@dataclass(frozen=True, kw_only=True)
class CudaRelease(Entry):
    driver: str
    windows_driver: str
    targets: tuple[int, ...]
    suffixes: str = ""
    max_gcc: int
    min_gcc: int = 0
    max_glibc: str = ""
    pip: str = ""
    conda: tuple[str, ...] = ()
    nvrtc: tuple[str, ...] = ()
    nvrtc_folder: str = ""
    hold_back: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class IndexBuild(Entry):
    index: str
    size_mb: int


@dataclass(frozen=True, kw_only=True)
class CpuBuild(IndexBuild):
    alone_on_pypi: bool = False


@dataclass(frozen=True, kw_only=True)
class CudaBuild(IndexBuild):
    cuda: str
    targets: dict[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class XpuBuild(IndexBuild):
    targets: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class JetPack(Entry):
    name: str
    cuda: str = ""
    index: str = ""
    python: str = ""
    targets: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class CondaName(Entry):
    package: str = ""
    backend: BackendName | None = None
    runtime: bool = False


@dataclass(frozen=True, kw_only=True)
class TorchRelease(Entry):
    torchvision: str
    torchaudio: str
    python: str
    glibc: str
    builds: tuple[str, ...]
    machines: tuple[str, ...] = ("x86_64",)
    pypi: dict[str, str] = field(default_factory=dict)
    also: tuple[str, ...] = ()
    cuda_toolkit: dict[str, str] = field(default_factory=dict)
    targets: dict[str, dict[str, tuple[int, ...]]] = field(default_factory=dict)
    build_glibc: dict[str, str] = field(default_factory=dict)
    build_torchaudio: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RocmIndex(Entry):
    style: Style
    url: str
    targets: tuple[str, ...]
    overrides: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Trio:
    torch: str
    torchvision: str
    torchaudio: str
    undocumented: bool = False


@dataclass(frozen=True, kw_only=True)
class RocmRelease(Entry):
    python: str
    glibc: str
    size_mb: int
    indexes: tuple[str, ...]
    trios: tuple[Trio, ...]
    hip: str = ""
    machines: tuple[str, ...] = ("x86_64",)


@dataclass(frozen=True, kw_only=True)
class WslSupport(Entry):
    first_release: str
    variable_below: str
    bridge_in_wheel_from: str
    bridge_from: str = "7.1"
    windows_driver: str
    windows_driver_name: str
    targets: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class GccRelease(Entry):
    libstdcxx: str


@dataclass(frozen=True, kw_only=True)
class Variable(Entry):
    value: str = ""
    prepend: bool = False
    spaced: bool = False
    spelling: Literal["name", "dotted", "number", "flag"] = "name"
    separator: str = " "
    suffixes: str = "af"
    ptx: str = ""


@dataclass(frozen=True, kw_only=True)
class PackageSet(Entry):
    names: tuple[str, ...] = ()
    size_mb: int = 0


@dataclass(frozen=True, kw_only=True)
class Bundle(Entry):
    url: str
    release: str
    manifest: str
    checksums: str
    programs: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class BundleFamily(Entry):
    targets: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Quirk(Entry):
    package: str
    versions: str = ""
    variable: str = ""
    driver_below: str = ""


@dataclass(frozen=True, kw_only=True)
class KnownBad(Entry):
    archs: tuple[str, ...] = ()
    reason: str
    advice: str
    builds: tuple[str, ...] = ()
    firmware: str = ""


@dataclass(frozen=True, kw_only=True)
class RootCommands(Entry):
    nvidia_driver: str
    compiler: str
    remove_driver: str
    python_headers: str = ""
    intel_driver: str = ""
    package_format: str = ""
    install: str = ""
    find_library: str = ""


@dataclass(frozen=True, kw_only=True)
class SystemLibrary(Entry):
    packages: dict[str, str]
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class FirstUse(Entry):
    packages: tuple[str, ...]
    code: str
    versions: str = ""
    backend: str = ""
    beside: tuple[str, ...] = ()
    only_on_top: bool = False


@dataclass(frozen=True, kw_only=True)
class Excuse(Entry):
    wants: str
    messages: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Module(Entry):
    requirement: str


@dataclass(frozen=True, kw_only=True)
class BinaryInterface(Entry):
    package: str
    versions: str
    old: str
    new: str
    reason: str
    messages: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RuntimeBreak(Entry):
    library: str
    function: str
    unless: str
    first: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class KernelChoice(Entry):
    package: str
    libraries: tuple[str, ...]
    oldest: str
    advice: str
    versions: str = ""


@dataclass(frozen=True, kw_only=True)
class Symptom(Entry):
    messages: tuple[str, ...]
    findings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Libraries(Entry):
    runtime: tuple[str, ...]
    folders: tuple[str, ...]
    named_by_major: bool = False
    dispatchers: tuple[str, ...] = ()
    launches_with: str = ""
    driver: str = ""
