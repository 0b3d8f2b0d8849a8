"""What the files that a change placed looked like, so that they can be told from anyone else's.

Times alone do not tell: uv's hard links keep old ones, and archives round them.
"""

import base64
import contextlib
import hashlib
import json
import os
import re
import stat
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from gpuenv.platform import PLATFORM

STAMPS_FILE = "placed.jsonl"
_SAMPLE = 1 << 16
_RECORDED = "recorded"
_ROW = re.compile(r"^([^,\n]+),sha256=([\w-]{16})[\w=-]*,(\d+)\r?$", re.MULTILINE | re.ASCII)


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


def stamps_below(root: Path, moves: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A stamp for each file that these moves will place, by its final path. All paths are relative to `root`.

    A wheel's small files are not read, since its RECORD has their hashes.
    """
    moves = list(moves)
    recorded = _recorded(root, [source for source, _ in moves if source.endswith(".dist-info")])
    stamps = {}
    for source, target in moves:
        for file, status in _statuses_below(root, [source]):
            size_and_hash = recorded.pop(file, "")
            if size_and_hash.startswith(f"{status.st_size} ") and status.st_size <= _SAMPLE:
                stamp = f"{_RECORDED} {size_and_hash} {_last_change(status)}"
            else:
                stamp = stamp_of(f"{root}/{file}")
            stamps[target + file[len(source) :]] = stamp
    return stamps


def _recorded(root: Path, infos: Iterable[str]) -> dict[str, str]:
    """The size and the start of the hash that these distributions list for each file."""
    found = {}
    for info in infos:
        site = info[: info.rfind("/") + 1]
        with contextlib.suppress(OSError), open(PLATFORM.long_path(root / info / "RECORD"), "rb") as stream:
            rows = _ROW.findall(stream.read().decode(errors="replace"))
            found.update({site + path: f"{size} {digest}" for path, digest, size in rows})
    return found


def _last_change(status: os.stat_result) -> int:
    return max(status.st_mtime_ns, status.st_ctime_ns)


def has_stamp(path: str, stamps: Collection[str]) -> bool:
    """Whether the file is as one of these stamps has it."""
    recorded = [stamp.split()[1:] for stamp in stamps if stamp.startswith(f"{_RECORDED} ")]
    return any(_is_as_recorded(path, *parts) for parts in recorded if len(parts) == 3) or stamp_of(path) in stamps


def _is_as_recorded(path: str, size: str, digest: str, last_change: str) -> bool:
    """Some wheels list a wrong hash, so a file that nothing has touched counts whatever it holds."""
    path = PLATFORM.long_path(path)
    status = os.lstat(path)
    if str(status.st_size) != size:
        return False
    if str(_last_change(status)) == last_change:
        return True
    return stat.S_ISREG(status.st_mode) and base64.urlsafe_b64encode(_sha256(path)).decode().startswith(digest)


def _sha256(path: str) -> bytes:
    with open(path, "rb", buffering=0) as stream:
        return hashlib.sha256(stream.read()).digest()


def files_below(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Every file at or below these paths, which are relative to `root`. Bytecode comes and goes freely."""
    return (file for file, _ in _statuses_below(root, paths))


def _statuses_below(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    pending, start = list(paths), f"{root}/"
    while pending:
        path = pending.pop()
        if "__pycache__" in path:
            continue
        whole = PLATFORM.long_path(start + path)
        try:
            status = os.lstat(whole)
            if stat.S_ISDIR(status.st_mode):
                pending += [f"{path}/{name}" for name in os.listdir(whole)]
                continue
        except (FileNotFoundError, NotADirectoryError):
            continue
        yield path, status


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
