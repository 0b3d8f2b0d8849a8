"""What comes out of a solve."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.environment.distributions import Distribution
from gpuenv.model.builds import Stack
from gpuenv.model.lock import Lock
from gpuenv.model.notes import Notes
from gpuenv.model.prefix import Prefix
from gpuenv.model.project import Project, ProjectEdit
from gpuenv.model.requested import Requested, RequirementSet
from gpuenv.model.toolchain import Toolchain
from gpuenv.solve.context import Context
from gpuenv.solve.variants import VariantChoice


@dataclass(frozen=True)
class Packages:
    """gpuenv's own requirements, for the stack and its toolchain, and what leaves for them."""

    vendor: tuple[str, ...] = ()
    """Requirements that come from `index` alone."""
    index: str | None = None
    pypi: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    """Installed distributions that leave, though their version might satisfy a pin."""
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

    roots: tuple[Requested, ...] = ()
    variants: tuple[VariantChoice, ...] = ()
    own_constraints: tuple[str, ...] = ()
    users_constraints: tuple[Requested, ...] = ()
    excludes: tuple[str, ...] = ()
    sources: RequirementSet = field(default_factory=RequirementSet)
    """Their indexes and options."""
    preferences: Mapping[str, str] = field(default_factory=dict)
    """The versions to keep where nothing calls for another."""
    met: bool = False
    """The environment has them all, and the stack, so there is nothing to resolve."""
    relaxed: tuple[str, ...] = ()
    """The packages whose pins have given way."""
    day: str | None = None
    """The earlier day whose releases are preferred."""
    opened: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By module, the libraries that packages beyond the recipes link, as paths in site-packages."""
    left_out: frozenset[str] | None = None
    """Set while the culprits of a conflict are looked for: the packages to drop from a file that uv reads itself."""

    @property
    def constraints(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.own_constraints, *map(str, self.users_constraints))))


@dataclass(frozen=True)
class Solution:
    """A stack, its toolchain and the packages beside it. Without a lock it is what a dry run shows."""

    context: Context
    spec: ToolchainSpec
    toolchain: Toolchain | None
    packages: Packages
    workload: Workload
    notes: Notes
    build: str | None
    """The framework's version, with its build tag."""
    lock: Lock | None = None
    project: Project | None = None
    project_edits: tuple[ProjectEdit, ...] = ()

    @property
    def stack(self) -> Stack:
        return self.spec.stack

    @property
    def prefix(self) -> Prefix:
        """The environment as it will be."""
        return self.spec.prefix

    @property
    def archs(self) -> tuple[str, ...]:
        return self.context.targets.archs

    @property
    def compile_archs(self) -> tuple[str, ...]:
        return self.spec.targets

    @property
    def staying(self) -> dict[str, Distribution]:
        """The installed packages that count as there. The stack must be the environment's own, and not inherited."""
        situation = self.context.situation
        installed = situation.environment.visible if situation.requested else situation.environment.distributions
        return {name: dist for name, dist in installed.items() if name not in self.packages.replace}
