"""Remember which packages loaded, until the packages, the variables or any file that they loaded has changed.

A failure is never remembered, since its cure may lie anywhere on the machine.
"""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

import gpuenv
from gpuenv.doctor.loading.probes import Probe, Step, asked_for, has_working_gpu
from gpuenv.doctor.loading.runner import CHILD, Result, variables_for
from gpuenv.environment.distributions import matches
from gpuenv.facts.inspection import Inspection
from gpuenv.toolchain.loader import loaders_cache

# These differ from one shell to the next, and no import depends on them.
_OF_THE_SESSION = (
    *("_", "PWD", "OLDPWD", "SHLVL", "PS?", "COLUMNS", "LINES", "TERM*", "COLORTERM", "NO_COLOR", "WINDOWID", "STY"),
    *("SSH_*", "TMUX*", "XDG_SESSION_*", "VSCODE_*", "SLURM_*", "GPUENV_*_TIMEOUT", "GPUENV_DEBUG"),
)
_KEPT = 50


class Remembered(NamedTuple):
    probes: list[Probe]
    """All that were chosen."""
    settled: dict[str, str]
    """The packages that need no second try: each with nothing if it loaded, else with what it wants."""
    files: list[str]

    def with_results(self, results: Sequence[Result], excuses: Mapping[str, str], scratch: Path) -> "Remembered":
        """With those that have passed, or have failed with an excuse."""
        settled, files = dict(self.settled), set(self.files)
        for result in results:
            name = result.probe.package
            if result.state == "passed" or (result.state == "failed" and name in excuses):
                settled[name] = excuses.get(name, "")
                files.update(file for file in result.files if not file.startswith(str(scratch)))
        return Remembered(self.probes, settled, sorted(files))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _stamp(files: Iterable[str | Path]) -> str:
    stamps = []
    for file in files:
        try:
            status = os.stat(file)
        except OSError:
            continue
        stamps.append(f"{file} {status.st_size} {status.st_mtime_ns}")
    return hashlib.sha256(os.fsencode("\n".join(stamps))).hexdigest()


class Cache:
    def __init__(self, inspection: Inspection) -> None:
        self._file = platformdirs.user_cache_path("gpuenv") / "loaded" / f"{_digest(str(inspection.prefix.path))[:24]}"
        variables = {
            name: value for name, value in variables_for(inspection).items() if not matches(name, _OF_THE_SESSION)
        }
        folders = (*inspection.environment.import_path, *map(Path, inspection.entries("LD_LIBRARY_PATH")))
        records = (dist.info for dist in inspection.distributions.values())
        places = _stamp((CHILD, inspection.prefix.interpreter, *folders, *records))
        machine = (loaders_cache(), inspection.backend, inspection.targets, has_working_gpu(inspection))
        choices = (sorted(asked_for(inspection)), inspection.recipes.first_use, gpuenv.__version__)
        self._key = _digest((sorted(variables.items()), places, machine, choices))

    def read(self) -> Remembered | None:
        """None where nothing is remembered that still holds."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._file.read_bytes())
            if stored["key"] == self._key and stored["stamp"] == _stamp(stored["files"]):
                return Remembered(
                    [_probe(*parts) for parts in stored["probes"]], dict(stored["settled"]), stored["files"]
                )
        return None

    def write(self, remembered: Remembered) -> None:
        """A cache that cannot be written only costs time."""
        stored = {"key": self._key, "stamp": _stamp(remembered.files), **remembered._asdict()}
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._file.parent, delete=False) as stream:
                json.dump(stored, stream)
            os.replace(stream.name, self._file)
            for old in sorted(self._file.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
                old.unlink()


def _probe(package: str, steps: list[tuple[str, bool]], extensions: list[str], is_dependency: bool) -> Probe:
    return Probe(package, tuple(Step(*step) for step in steps), tuple(extensions), is_dependency)
