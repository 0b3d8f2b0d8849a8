"""The one seam through which host facts are read. Tests replace it; nothing here writes."""

import glob
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv import processes
from gpuenv.host.supported import this_platform
from gpuenv.platform import PLATFORM

_LARGEST_FILE = 2 << 20


def driver_patience(environ: Mapping[str, str]) -> float:
    """The seconds that a driver may take to start, where its answer is needed."""
    chosen = environ.get("GPUENV_DRIVER_TIMEOUT", "")
    return float(chosen) if chosen.isdecimal() else 90.0


class System:
    def __init__(self, environ: Mapping[str, str] = os.environ, root: str = "") -> None:
        self.environ = dict(environ)
        self.root = root

    def with_variables(self, environ: Mapping[str, str]) -> "System":
        """The same machine, as a program with these variables sees it."""
        return type(self)(environ, self.root)

    def locate(self, path: str) -> str:
        return self.root + path

    def read(self, path: str, limit: int = _LARGEST_FILE) -> str:
        """The file's text, or nothing if it is missing or closed to this user."""
        try:
            with open(self.locate(path), "rb") as stream:
                return stream.read(limit).decode(errors="replace")
        except OSError:
            return ""

    def exists(self, path: str) -> bool:
        return os.path.exists(self.locate(path))

    def can_open(self, path: str) -> bool:
        return os.access(self.locate(path), os.R_OK | os.W_OK)

    def is_program(self, path: str) -> bool:
        return os.path.isfile(self.locate(path)) and os.access(self.locate(path), os.X_OK)

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.locate(folder))
        except OSError:
            return []

    def find(self, folder: str, pattern: str) -> list[str]:
        """Paths under `folder` that match; only `pattern` is read as a glob."""
        hits = glob.glob(f"{glob.escape(self.locate(folder))}/{pattern}")
        return sorted(hit.removeprefix(self.root) for hit in hits)

    def resolve(self, path: str) -> str:
        return os.path.realpath(self.locate(path)).removeprefix(self.root)

    def search_path(self) -> list[str]:
        return [folder for folder in self.environ.get("PATH", os.defpath).split(":") if folder.startswith("/")]

    def which(self, name: str, also: Sequence[str] = ()) -> str | None:
        candidates = [name] if "/" in name else [f"{folder}/{name}" for folder in [*self.search_path(), *also]]
        return next(filter(self.is_program, candidates), None)

    def run(self, program: str, *arguments: str, timeout: float, cwd: str | None = None) -> processes.Outcome:
        with self.start(program, *arguments, timeout=timeout, cwd=cwd) as child:
            return child.wait()

    def start(self, program: str, *arguments: str, timeout: float, cwd: str | None = None) -> processes.Child:
        # A wrong host compiler in nvcc's own variables would keep it from answering at all.
        environ = {
            **{name: value for name, value in self.environ.items() if not name.startswith("NVCC_")},
            "LC_ALL": "C",
        }
        return processes.Child(
            [self.locate(program), *arguments],
            timeout=timeout,
            environ=environ,
            cwd=Path(self.locate(cwd)) if cwd else None,
        )

    def start_probe(self, script: Path, *arguments: str, timeout: float) -> processes.Child:
        command = [sys.executable, "-I", "-S", str(script), *arguments]
        return processes.Child(command, timeout=timeout, environ=self.environ)

    def platform(self) -> tuple[str, str]:
        return this_platform()

    def release(self) -> str:
        return PLATFORM.release()

    def library_folders(self) -> list[Path]:
        """Where the loader looks without being told, the system's own folder first."""
        return PLATFORM.system_library_folders(self.environ)

    def glibc(self) -> str | None:
        return PLATFORM.glibc()
