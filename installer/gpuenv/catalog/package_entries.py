"""The recipes that describe GPU packages. docs/recipes.md describes the keys."""

from dataclasses import dataclass, field

from gpuenv.catalog.entries import Entry
from gpuenv.versions import numbers

ANY_BACKEND = "any"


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
    ptx_only: tuple[str, ...] = ()
    ptx_driver: str = ""

    # What comes with it
    requires: tuple[str, ...] = ()
    framework_serves: bool = False
    constraints: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    needs_runtime: bool = False
    needs_devel: bool = False
    beside_runtime: tuple[str, ...] = ()

    # Where it comes from
    index: str = ""
    from_index: tuple[str, ...] = ()
    carries_framework: bool = False
    compiled: bool = False
    headers: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    build_targets: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def versions(self) -> str:
        """Its releases, as a specifier."""
        return ",".join(sign + bound for sign, bound in ((">=", self.first), ("<", self.below)) if bound)

    def distribution_of(self, name: str) -> str:
        """What the package of this name is called in this variant."""
        return self.distribution.replace("{name}", name)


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
    cpu_extras: tuple[str, ...] = ()
    optional_kernels: bool = False
    falls_back: bool = False
    finds_wheels: bool = True
    signs: tuple[str, ...] = ()
    library_per_runtime: str = ""
    nearest_from: str = ""
    runtime_variables: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()
    needs_compiler: bool = False
    system_libraries: dict[str, str] = field(default_factory=dict)
    cpu_variables: dict[str, str] = field(default_factory=dict)
    substitute: str = ""
    substitute_on: dict[str, str] = field(default_factory=dict)
    loads: str = ""
    computes: str = ""

    def substitute_for(self, backend: str) -> str:
        """What to use where no variant fits."""
        return self.substitute_on.get(backend, self.substitute)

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
