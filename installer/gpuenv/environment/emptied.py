"""Find the files that are emptied, cut short or deleted, against RECORD."""

import contextlib
import csv
import os
import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from gpuenv.environment.distributions import Distribution
from gpuenv.platform import PLATFORM

_BLOCK = 4096
_TOP_PACKAGE = re.compile(r"^(\w+)/__init__\.py,", re.MULTILINE)


def emptied_files(distributions: Collection[Distribution], names: Iterable[str] | None = None) -> dict[str, list[Path]]:
    """The damaged files of each distribution that has any, among those of these names.

    An edited or stripped file is no damage, so only an end at a block's edge, or in mid-library, counts.
    """
    wanted = None if names is None else set(names)
    found = {}
    for dist in distributions:
        if wanted is not None and dist.name not in wanted:
            continue
        lost = [path for path, size in _short_files(dist) if not _is_anothers(path, size, distributions)]
        if lost:
            found[dist.name] = [Path(os.path.normpath(dist.info.parent / path)) for path in lost]
    return found


def deleted_package(dist: Distribution, is_public: Callable[[str], bool]) -> Path | None:
    """The folder of a package whose code is mostly gone, as after uninstalling another wheel that had the same files.

    Its `__init__.py` alone is no sign: the packages of a shared folder all list one, and work without it.
    """
    for name in filter(is_public, _TOP_PACKAGE.findall("\n".join(dist.record))):
        folder = Path(dist.info.parent, name)
        if not _is_gone(folder / "__init__.py") or not _is_gone(folder / "__init__.pyc"):
            continue
        files = (file for file in dist.files(f"{name}/") if file.is_relative_to(folder))
        code = [file for file in files if file.suffix in (".py", ".so", ".pyd") and file.name != "__init__.py"]
        if 2 * sum(map(_is_gone, code)) > len(code):
            return folder
    return None


def _is_gone(file: Path) -> bool:
    """One in a folder that cannot be read may well be there."""
    try:
        file.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _short_files(dist: Distribution) -> Iterator[tuple[str, int]]:
    """Each with its size on disk. This runs for every file in the environment, so it parses no more than it must."""
    site, listed_size = f"{dist.info.parent}/", PLATFORM.listed_sizes()
    if not dist.record and _size_of(f"{dist.info}/RECORD") == 0:
        yield f"{dist.info.name}/RECORD", 0
    for line in dist.record:
        start, _, recorded = line.rpartition(",")
        if not recorded.isdecimal():
            continue
        path = _path_in(line) if line[0] == '"' else start.rpartition(",")[0]
        if listed_size(site + path) == int(recorded):
            continue
        size = _size_of(site + path)
        if 0 <= size < int(recorded) and _is_cut_short(site + path, size):
            yield path, size


def _is_cut_short(path: str, size: int) -> bool:
    """An ELF file ends with its table of sections, even once it is stripped."""
    if size % _BLOCK == 0:
        return not path.endswith(".pyc")
    with contextlib.suppress(OSError, struct.error), open(path, "rb") as stream:
        magic, table = struct.unpack("<6s34xQ", stream.read(48))
        return bool(magic == b"\x7fELF\x02\x01" and table >= size)
    return False


def _path_in(line: str) -> str:
    return next(csv.reader([line]))[0]


def _size_of(path: str) -> int:
    """-1 for a file that is gone, as people delete tests and headers to save space."""
    try:
        return os.stat(path).st_size
    except (OSError, ValueError):
        return -1


def _is_anothers(path: str, size: int, distributions: Iterable[Distribution]) -> bool:
    """Two distributions may list one file, such as `__init__.py` of a shared folder. The last one's is on disk."""
    start, end = f"{path},", f",{size}"
    return any(line.startswith(start) and line.endswith(end) for dist in distributions for line in dist.record)
