"""What a stack must fit, and the ways in which it may not."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuenv.model.builds import Line
from gpuenv.model.platforms import LINUX, PLATFORMS, PlatformName, Traits


@dataclass(frozen=True)
class Driver:
    version: str | None
    windows: bool = False
    runtime: str | None = None
    """The newest release of the runtime that it runs natively, which is all that a Jetson tells."""

    jetson: str | None = None
    """The L4T release that it came with."""

    def __str__(self) -> str:
        return f"driver {self.version}" if self.version else f"a driver for release {self.runtime}"


@dataclass(frozen=True)
class Needs:
    archs: tuple[str, ...]
    machine: str
    glibc: str
    python: str | None
    drivers: tuple[Driver, ...] = ()
    wsl: bool = False
    devel: bool = False
    demands: Mapping[str, str] = field(default_factory=dict)
    """The installed packages that limit the framework's version, each with its limit."""
    native_compiler: bool = True
    """False lets the compiler build an older target's code for a GPU that it does not know."""

    lines: Mapping[str, Line] = field(default_factory=dict)
    """The installed packages that are built for one line of runtime."""
    pypi_only: bool = False
    line_faults: Mapping[Line, "Misfit | None"] = field(default_factory=dict)
    """Each known line of runtime, with why the drivers cannot run it or None. Empty where no driver sets a limit."""
    platform: PlatformName = LINUX

    @property
    def traits(self) -> Traits:
        return PLATFORMS[self.platform]

    @property
    def system(self) -> str:
        """What limits the wheels, beside Python."""
        return f"glibc {self.glibc}" if self.traits.has_glibc else self.traits.title

    @property
    def kind_of_machine(self) -> str:
        return self.machine if self.traits.has_glibc else self.traits.title

    def alone(self) -> "Needs":
        """Without regard to what is installed."""
        return replace(self, demands={}, lines={})

    def in_words(self) -> str:
        """For a sentence that says what fits, or that nothing does."""
        python = [f"Python {self.python}"] if self.python else []
        return ", ".join([*self.archs, *map(str, self.drivers[:1]), *python, self.system])


class Misfit(NamedTuple):
    constraint: str
    """`driver`, `python`, `glibc`, `packages`, `wsl`, `devel`, `known-bad`, `index`, or a target's name."""
    text: str
    cure: str = ""
