"""What the files that a change placed looked like, so that they can be told from anyone else's.

Times alone do not tell: uv's hard links keep old ones, and archives round them.
"""

import contextlib
import json
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpuenv.platform import PLATFORM

STAMPS_FILE = "placed.jsonl"
_SAMPLE = 1 << 16


def stamp_of(path: str) -> str:
    """A small file's whole content counts. Of a large one: its size, both ends, and its time to the second."""
    path = PLATFORM.long_path(path)
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(path)}"
    if not stat.S_ISREG(status.st_mode):
        return "special"
    with open(path, "rb", buffering=0) as stream:
        head = zlib.crc32(stream.read(_SAMPLE))
        if status.st_size <= _SAMPLE:
            return f"{status.st_size} {head}"
        stream.seek(-_SAMPLE, os.SEEK_END)
        return f"{status.st_size} {zlib.crc32(stream.read(_SAMPLE), head)} {int(status.st_mtime)}"


def files_below(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Every file at or below these paths, which are relative to `root`. Bytecode comes and goes freely."""
    pending = list(paths)
    while pending:
        path = pending.pop()
        if "__pycache__" in path:
            continue
        whole = PLATFORM.long_path(f"{root}/{path}")
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_ISDIR(os.lstat(whole).st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(whole))
            else:
                yield path


def record_stamps(folder: Path, stamps: Mapping[str, str]) -> None:
    """Before the files are placed."""
    with (folder / STAMPS_FILE).open("ab") as stream:
        stream.write(json.dumps(stamps).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())


def read_stamps(folder: Path) -> dict[str, set[str]] | None:
    """None for a change by a release that recorded none."""
    if not (folder / STAMPS_FILE).exists():
        return None
    stamps: dict[str, set[str]] = {}
    for line in (folder / STAMPS_FILE).read_bytes().split(b"\n")[:-1]:
        with contextlib.suppress(ValueError, AttributeError):  # What is not known to be gpuenv's counts as the user's.
            for path, stamp in json.loads(line).items():
                stamps.setdefault(path, set()).add(stamp)
    return stamps
