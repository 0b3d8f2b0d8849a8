"""A folder for children that build and load code."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuenv.platform import PLATFORM


@contextlib.contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    """It is gone afterwards, unless a child that would not die still writes there."""
    with tempfile.TemporaryDirectory(prefix=f"gpuenv-{purpose}-", dir=_place(), ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _place() -> str:
    places = (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm", os.path.expanduser("~"))
    return next(filter(_can_run_code, map(os.path.abspath, places)), places[0])


def _can_run_code(place: str) -> bool:
    """Hardened hosts mount /tmp noexec, and compilers pass temporary paths through a shell."""
    if not os.access(place, os.W_OK) or set(place) & (set('"$`\\ ,') - {os.sep}):
        return False
    return PLATFORM.can_run_from(Path(place))
