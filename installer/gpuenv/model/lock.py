"""What resolving gives: every package, its version and where it comes from."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuenv.model.dating import Cutoffs
from gpuenv.model.requested import Requested


@dataclass(frozen=True)
class Locked:
    name: str
    version: str
    url: str = ""
    """Its file, folder or repository."""
    size: int | None = None
    origin: str | None = None
    """The vendor's index, page or file that it is bound to. None for the user's own sources."""
    from_source: bool = False
    direct: bool = False
    """It was named by its location."""
    stays: bool = False
    """It is installed already."""
    hashes: tuple[str, ...] = ()
    """Of that file, each as `algorithm:digest`."""
    index: str = ""
    """The index that lists that file, where a project, a lock or a binding tells."""
    exact: bool = False
    """No other file will do, so it is not asked for by name."""
    editable: bool = False
    wheels: tuple[str, ...] = ()
    """The URLs of all its wheels, where the question was for every system."""
    has_source: bool = False
    """Whether it has a source distribution, likewise."""
    uploaded: str = ""
    """The day on which that file came to its index, where the index tells."""
    required_by: tuple[str, ...] = ()
    """The packages that depend on it, where a list of all packages was asked for."""
    tells_needs: bool = True
    """False for a source package whose dependencies are known only once it is built."""


@dataclass(frozen=True)
class Lock:
    packages: Mapping[str, Locked]
    unread: tuple[Requested, ...] = ()
    """Source trees that tell their needs only once the framework is there."""
    cutoffs: Cutoffs | None = None
    """They hold for the tools that build its source packages too."""

    @property
    def incoming(self) -> list[Locked]:
        return [package for package in self.packages.values() if not package.stays]
