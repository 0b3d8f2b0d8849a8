"""What comes out of planning."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuenv.model.intent import Intent
from gpuenv.model.lock import Lock
from gpuenv.model.notes import Notes
from gpuenv.model.packs import PackSource
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.project import Project, ProjectEdit
from gpuenv.model.state import State
from gpuenv.model.wishes import Wanted, Wish
from gpuenv.plan.asks import Pick


@dataclass(frozen=True)
class Packages:
    vendor: tuple[str, ...] = ()
    """Requirements that come from `index` alone."""
    index: str | None = None
    pypi: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    """Installed distributions whose version would satisfy a pin although they are another build."""
    retire: tuple[str, ...] = ()
    """What an outgoing build asked for. GPU wheels that only these needed are removed with it."""
    conda: tuple[str, ...] = ()
    """What the environment's own conda installs."""
    size_mb: int = 0

    @property
    def requirements(self) -> tuple[str, ...]:
        return (*self.vendor, *self.pypi)


@dataclass(frozen=True)
class Workload:
    """The user's packages, as the resolver is asked for them."""

    roots: tuple[Wish, ...]
    picks: tuple[Pick, ...]
    own_constraints: tuple[str, ...]
    users_constraints: tuple[str, ...]
    excludes: tuple[str, ...]
    sources: Wanted
    """Its indexes and options."""
    preferences: Mapping[str, str]
    """The versions to keep where nothing calls for another."""
    met: bool
    """The environment has it all, so there is nothing to resolve."""
    relaxed: tuple[str, ...] = ()
    """The packages whose pins have given way."""

    @property
    def constraints(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.own_constraints, *self.users_constraints)))


@dataclass(frozen=True)
class Plan:
    prefix: Prefix
    """The environment as it will be."""
    state: State
    """As it will be."""
    glibc: str
    packages: Packages = field(default_factory=Packages)
    notes: Notes = field(default_factory=Notes)
    new_python: Interpreter | None = None
    """Set when the environment, or its Python, has yet to be made."""
    runtime: str = ""
    """The release that conda is held to."""
    remembered: Intent = field(default_factory=Intent)
    pins: bool = True
    """False for a change of packages alone, which leaves the toolchain as it is."""
    pack: PackSource | None = None
    bundles: tuple[str, ...] = ()
    bundle_url: str | None = None
    conda_first: tuple[str, ...] = ()
    """The user's conda packages, after which the rest is planned anew."""
    project: Project | None = None
    project_edits: tuple[ProjectEdit, ...] = ()
    """That of its own pyproject.toml comes first, and may change nothing."""
    moved_from: str | None = None
    """Where the venv's scripts still point."""
    workload: Workload | None = None
    lock: Lock | None = None
    """Set by resolving."""

    @property
    def is_synced_by_uv(self) -> bool:
        return bool(self.project and self.project.tool == "uv")

    @property
    def conda_specs(self) -> tuple[str, ...]:
        """All that comes from conda-forge."""
        toolchain = self.state.toolchain if self.pins else None
        return (*self.conda_first, *self.packages.conda, *(toolchain.from_conda_forge if toolchain else ()))


NOTHING_NAMED = Workload((), (), (), (), (), Wanted(), {}, met=False)
