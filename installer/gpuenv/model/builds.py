"""Runtimes, the framework's builds for them, and the stacks that they make."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpuenv.model.vendors import CPU, RUNTIME_TITLES, BackendName

Style = Literal["multi-arch", "per-family", "self-contained"]
"""How a runtime's wheels are cut: kernels in a wheel per target, an index per family, or all inside the framework."""


class Line(NamedTuple):
    """The releases of a runtime that can stand in for each other."""

    backend: BackendName
    major: int | None = None
    """None where its libraries' names do not tell."""

    def __str__(self) -> str:
        return f"{RUNTIME_TITLES[self.backend]} {self.major or ''}".strip()


@dataclass(frozen=True)
class Runtime:
    """One release of a vendor's runtime, and the targets that it serves."""

    backend: BackendName
    version: str = ""
    targets: tuple[str, ...] = ()
    index: str | None = None
    style: Style | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    """By GPU, the value that presents it as a relative which the runtime serves."""
    toolkit_pin: str = ""

    @property
    def self_contained(self) -> bool:
        return self.style == "self-contained"

    def __str__(self) -> str:
        return f"{RUNTIME_TITLES[self.backend]} {self.version}".strip()


@dataclass(frozen=True)
class Build:
    """One release of the framework for one runtime."""

    package: str
    release: str
    tag: str
    runtime: Runtime
    targets: tuple[str, ...] = ()
    companions: Mapping[str, str] = field(default_factory=dict)
    """The packages that are released with it, and their versions."""
    with_kernels: tuple[str, ...] = ()
    """Those of it and its companions that have a kernel wheel per target, where the runtime's style has them."""
    also: tuple[str, ...] = ()
    on_pypi: bool = False
    python: str = ""
    glibc: str = ""
    size_mb: int = 0
    only_on: str = ""
    """The L4T release that it is for. Its index keeps changing, so its versions are only the major ones."""
    opens: tuple[str, ...] = ()
    """The libraries that it links and does not find, in site-packages."""
    installed: bool = False
    """It is in the environment already, and stays as it is."""
    undocumented: bool = False
    """Its vendor publishes it, and tells users to take another."""
    unlisted: str = ""
    """Which of its packages its index was found not to have for these machines."""

    @property
    def label(self) -> str:
        return f"{self.release}+{self.tag}" if self.tag else self.release

    def __str__(self) -> str:
        return f"{self.package} {self.label}"


@dataclass(frozen=True)
class InstalledBuild:
    """The framework as the environment has it."""

    package: str
    version: str
    """With its build tag, which PyPI's metadata lacks."""
    backend: BackendName = CPU
    runtime: str = ""
    targets: tuple[str, ...] | None = None
    """What its files hold code for; None where they do not say."""
    conda_owned: bool = False

    @property
    def release(self) -> str:
        return self.version.partition("+")[0]

    @property
    def tag(self) -> str:
        return self.version.partition("+")[2]

    def __str__(self) -> str:
        return f"{self.package} {self.version}"


@dataclass(frozen=True)
class Stack:
    """A runtime, and the framework's build for it if one is wanted."""

    runtime: Runtime
    build: Build | None = None

    @classmethod
    def of(cls, build: Build) -> "Stack":
        return cls(build.runtime, build)

    @property
    def label(self) -> str:
        return self.build.label if self.build else str(self.runtime)

    @property
    def targets(self) -> tuple[str, ...]:
        return self.build.targets if self.build else self.runtime.targets

    @property
    def incoming(self) -> Build | None:
        """The build, unless it is one that merely stays."""
        return self.build if self.build and not self.build.installed else None
