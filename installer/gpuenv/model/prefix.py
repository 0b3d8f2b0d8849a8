"""Where an environment is, and where things are inside it."""

from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["venv", "conda"]
OWN_FOLDER = "etc/gpuenv"


class Prefix(NamedTuple):
    path: Path
    kind: Kind | None = None
    """None when there is no environment here yet."""
    python: str | None = None
    site: Path | None = None

    @property
    def own(self) -> Path:
        return self.path / OWN_FOLDER

    @property
    def interpreter(self) -> Path:
        return self.path / "bin" / "python"


class Interpreter(NamedTuple):
    version: str
    executable: str | None = None
    """None when only a version is known, and an interpreter has still to be found or fetched."""
