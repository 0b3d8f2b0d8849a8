"""The recipes that describe GPU packages. docs/recipes.md describes the keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuenv.catalog.entries import Entry
from gpuenv.versions import numbers

ANY_BACKEND = "any"


class Ptx(NamedTuple):
    """The code that the driver compiles."""

    driver: str = ""
    gpus: tuple[str, ...] = ()


class Sdk(NamedTuple):
    """What a variant needs of the runtime's own wheels, beyond their libraries."""

    devel: bool = False
    wheels: tuple[str, ...] = ()


class SourceBuild(NamedTuple):
    """What building a variant from its source takes."""

    requires: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Variant:
    """A range of one package's releases, built for one kind of runtime."""

    backend: str
    runtime: str = ""
    distribution: str = "{name}"
    first: str = ""
    below: str = ""
    on_cpu: bool = False
    note: str = ""

    # How it is asked for, and recognised once installed
    extras: tuple[str, ...] = ()
    asked_as: tuple[str, ...] = ()
    only_if_asked: bool = False
    sign: str = ""
    either_line: bool = False

    # What it fits
    framework: str = ""
    expects: str = ""
    python: str = ""
    glibc: str = ""
    driver: str = ""
    oldest: str = ""
    targets: tuple[str, ...] = ()
    ptx: Ptx = field(default_factory=Ptx)

    # What comes with it
    requires: tuple[str, ...] = ()
    framework_serves: bool = False
    constraints: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    sdk: Sdk | None = None

    # Where it comes from
    index: str = ""
    from_index: tuple[str, ...] = ()
    carries_framework: bool = False
    compiled: bool = False
    build: SourceBuild = field(default_factory=SourceBuild)
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def versions(self) -> str:
        """The variant's releases, as a specifier."""
        return ",".join(sign + bound for sign, bound in ((">=", self.first), ("<", self.below)) if bound)

    def distribution_of(self, name: str) -> str:
        """What the package of this name is called in this variant."""
        return self.distribution.replace("{name}", name)


class OnCpu(NamedTuple):
    """The ways in which a package comes to compute on the CPU."""

    extras: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    falls_back: bool = False
    optional_kernels: bool = False


class PickedLibrary(NamedTuple):
    """The library that a package picks by the framework's runtime."""

    name: str = ""
    nearest_from: str = ""
    variables: tuple[str, ...] = ()


class SystemNeeds(NamedTuple):
    """What a package needs, and none of its wheels brings."""

    compiler: bool = False
    libraries: Mapping[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class Package(Entry):
    variants: tuple[Variant, ...]
    members: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    module: str = ""
    parts: tuple[str, ...] = ()
    floor: str = ""
    known_to: str = ""
    extends_framework: bool = False
    framework_from: dict[str, str] = field(default_factory=dict)
    cpu: OnCpu = field(default_factory=OnCpu)
    finds_wheels: bool = True
    signs: tuple[str, ...] = ()
    picks_library: PickedLibrary = field(default_factory=PickedLibrary)
    messages: tuple[str, ...] = ()
    system: SystemNeeds = field(default_factory=SystemNeeds)
    substitutes: dict[str, str] = field(default_factory=dict)
    unavailable: str = ""
    loads: str = ""
    computes: str = ""

    def substitute_for(self, backend: str) -> str:
        """What to use where no variant fits."""
        return self.substitutes.get(backend, self.substitutes.get(ANY_BACKEND, ""))

    def predates(self, version: str) -> bool:
        """Whether the entry was written before this release. A patch is built as its release was."""
        return bool(self.known_to) and numbers(version)[:2] > numbers(self.known_to)[:2]

    def module_of(self, name: str) -> str:
        """What the package of this name is imported as."""
        return self.module or name.replace("-", "_")


@dataclass(frozen=True, kw_only=True)
class Limit(Entry):
    backend: str
    constraints: tuple[str, ...]
    runtime: str = ""
    below: str = ""


@dataclass(frozen=True, kw_only=True)
class Clash(Entry):
    package: str
    keep: str
    reason: str
    versions: str = ""
    symbol: str = ""
