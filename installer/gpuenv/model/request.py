"""What one run is asked to do."""

from dataclasses import dataclass, field

from gpuenv.model.intent import Intent
from gpuenv.model.prefix import Interpreter
from gpuenv.model.problem import Repair
from gpuenv.model.project import Project, Selection


@dataclass(frozen=True)
class Request:
    intent: Intent = field(default_factory=Intent)
    """The flags of this run over what is remembered."""
    python: Interpreter | None = None
    conda: bool = False
    repair: Repair | None = None
    """Set by `fix`, which changes no more than this asks for."""
    remembered: Intent = field(default_factory=Intent)
    """The part of `intent` that came from the state."""
    before_repair: Intent = field(default_factory=Intent)
    """The intent as it is to be stored, where a repair plans with another."""
    adding: bool = False
    """Set by `add`, which keeps the runtime and the framework."""
    project: Project | None = None
    """The uv or Poetry project that is to be edited with the environment."""
    selection: Selection = field(default_factory=Selection)
    """The extras and groups of a pyproject.toml or pylock.toml."""
    relaxed: tuple[str, ...] = ()
    """The packages whose pins have given way to --nearest."""
    readings: tuple[str, ...] = ()
    """How an environment.yml's GPU pins were read."""
    variables: dict[str, str] | None = None
    """Those of an environment.yml, or None where this run reads no such file."""
    typed: tuple[str, ...] = ()
    """The arguments that named the packages and the environment, for advice that repeats them."""
    upgrade: bool = False
    nearest: bool = False
    """A pin of the framework that cannot run here may give way to the nearest release that can."""
    build: bool = False
    """Compile what has a source, though a prebuilt wheel would do."""
    force: bool = False
    """Keep what the audit rejects."""
