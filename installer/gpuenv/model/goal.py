"""What one run is to bring about. The commands differ only in the goal that they build."""

from dataclasses import dataclass, field
from typing import Literal

from gpuenv.model.intent import Intent
from gpuenv.model.notes import Notes
from gpuenv.model.prefix import Interpreter
from gpuenv.model.project import Project, Selection
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import BackendName

StackPolicy = Literal["best", "rebuilt", "installed"]
"""The stack that suits the packages best; a fitting build, of the installed release if possible; the installed one."""
ToolchainPolicy = Literal["provided", "if-at-hand", "untouched"]
"""A compiler is pinned and downloaded if need be; pinned only if it is there; or left as it is, with the activation."""


@dataclass(frozen=True)
class Targets:
    """The backend, and the GPUs that the environment is for."""

    backend: BackendName
    archs: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    detected: bool = False
    """They are the installing machine's own GPUs."""
    driver: str | None = None
    """The driver to plan for, on a machine that has none."""
    notes: Notes = field(default_factory=Notes)


@dataclass(frozen=True)
class Cures:
    """Changes to the activation."""

    sets: tuple[tuple[str, str], ...] = ()
    """Variables and their values. An empty value clears one."""
    drops: tuple[tuple[str, str], ...] = ()
    """Lists, each with an entry to take out of it."""
    library_folders: tuple[str, ...] = ()


@dataclass(frozen=True)
class Goal:
    # What is wanted
    intent: Intent = field(default_factory=Intent)
    """This run's flags and packages over the remembered ones. The environment remembers it next."""
    remembered: Intent = field(default_factory=Intent)
    """The part of `intent` that came from the environment."""
    requirements: tuple[Requested, ...] | None = None
    """What to solve for, where that is not all of the intent's. The rest counts as far as it is installed."""
    project: Project | None = None
    """The uv or Poetry project that is to be edited with the environment."""
    selection: Selection = field(default_factory=Selection)
    """The extras and groups of a pyproject.toml or pylock.toml."""
    pins: tuple[str, ...] = ()
    """Requirements that are installed as they are, with no choice of a variant."""
    vendor_pins: tuple[str, ...] = ()
    """The same, from the index of the installed build."""
    conda_specs: tuple[str, ...] = ()
    """What the environment's own conda installs after the wheels."""

    # What it is for
    python: Interpreter | None = None
    python_origin: str = ""
    """The file that names it, if no flag does."""
    conda: bool = False
    targets: Targets | None = None
    """Set where they are settled already. Otherwise they follow from the intent and the machines."""

    # What may move
    stack: StackPolicy = "best"
    toolchain: ToolchainPolicy = "provided"
    minimal: bool = False
    """Nothing comes along that was not asked for, and the user's own settings stay where they are right."""
    remove: tuple[str, ...] = ()
    """Installed packages that leave. One that is still required is installed anew."""
    upgrade: bool = False
    """Every requested package moves to its newest release that fits."""
    upgrade_packages: tuple[str, ...] = ()
    """Only these do."""
    build: bool = False
    """Compile what has a source, though a prebuilt wheel would do."""
    force: bool = False
    """Keep what the audit rejects."""
    doubted: frozenset[str] = frozenset()
    """Packages of which the audit has rejected a release. Their binaries are read before another is chosen."""

    # The activation
    cures: Cures = field(default_factory=Cures)
    variables: dict[str, str] | None = None
    """An environment.yml's, if one is read."""

    # For what is said
    readings: tuple[str, ...] = ()
    """How an environment.yml's GPU pins were read."""
    typed: tuple[str, ...] = ()
    """The arguments that named the packages and the environment, for advice that repeats them."""

    def upgrades(self, name: str) -> bool:
        """Whether this requested package is to move to its newest release."""
        return self.upgrade or name in self.upgrade_packages
