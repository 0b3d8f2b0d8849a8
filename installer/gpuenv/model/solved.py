"""What an environment keeps of its solutions: where each package came from, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuenv.model.notes import Relaxation
from gpuenv.model.requested import Requested

SOLUTION_FILE = "solution.json"


@dataclass(frozen=True)
class SolvedPackage:
    version: str
    date: str
    """The day on which it was chosen."""
    url: str = ""
    """The file that was installed. Empty if it was there already."""
    hashes: tuple[str, ...] = ()
    size: int | None = None
    index: str = ""
    """Empty for the user's usual indexes."""
    reasons: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    """The constraints on it, each with its origin."""
    is_direct: bool = False
    """It was named by its location, and not taken from an index."""
    usual_index: str = ""
    """The user's usual index, where there was only one. With it in a lock, uv finds the file in its cache."""


@dataclass(frozen=True)
class StoredSolution:
    packages: Mapping[str, SolvedPackage] = field(default_factory=dict)
    roots: tuple[Requested, ...] = ()
    """What gpuenv itself has asked for, each with its reason. The user's own requirements are in the intent."""
    relaxed: tuple[Relaxation, ...] = ()
