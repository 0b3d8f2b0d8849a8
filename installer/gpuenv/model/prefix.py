"""Where an environment is, and where things are inside it."""

from pathlib import Path
from typing import Literal, NamedTuple

from gpuenv.platform import PLATFORM

Kind = Literal["venv", "conda", "system"]
OWN_FOLDER = "etc/gpuenv"


class Prefix(NamedTuple):
    path: Path
    kind: Kind | None = None
    """None when there is no environment here yet."""
    python: str | None = None
    site: Path | None = None
    executable: Path | None = None
    """Of a system's or an application's own Python, which lies in no environment."""

    @property
    def own(self) -> Path:
        return self.path / OWN_FOLDER

    @property
    def scripts(self) -> Path:
        return self.path / PLATFORM.LAYOUT.scripts

    @property
    def interpreter(self) -> Path:
        return self.executable or PLATFORM.LAYOUT.program(self.path, "python")


class Interpreter(NamedTuple):
    version: str
    executable: str | None = None
    """None when only a version is known, and an interpreter has still to be found or fetched."""
