"""Bytecode that one environment has compiled, kept for every other on this machine.

The cache has a folder per Python and wheel. Each entry is an ordinary .pyc file, named SHA256.SIZE.pyc. The first is
what the wheel's RECORD lists for its source, so what was compiled from an edited file has no place there. The second
is its own size, which shows an entry that a power cut has shortened.

A cache that cannot be read or written only costs time.
"""

import base64
import contextlib
import hashlib
import os
import re
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from gpuenv.environment.distributions import Distribution

_SOURCE = re.compile(r"((?:\w[\w.-]*/)*)(\w+)\.py,sha256=([\w-]{43}),", re.ASCII)
# After its magic number, a .pyc has flags, and then the time and the size that its source must have.
_STAMP = slice(4, 16)


class _Module(NamedTuple):
    """Its paths are plain strings, since an environment has tens of thousands."""

    source: str
    bytecode: str
    digest: str
    """As RECORD has it."""

    @property
    def sha256(self) -> str:
        return base64.urlsafe_b64decode(f"{self.digest}=").hex()


class BytecodeCache:
    """The entries for these distributions under this Python."""

    def __init__(self, python: str, distributions: Iterable[Distribution]) -> None:
        self._tag = "cpython-" + "".join(python.split(".")[:2])
        own = platformdirs.user_cache_path("gpuenv") / "bytecode" / python
        self._wheels = {own / f"{dist.name}-{dist.version}": dist for dist in distributions}

    @property
    def folders(self) -> list[str]:
        """Those that hold anything."""
        return [str(folder) for folder in self._wheels if os.path.isdir(folder)]

    def lend(self) -> None:
        """Put the entries where the environment's Python looks for bytecode."""
        for folder, dist in self._wheels.items():
            entries = _entries_in(folder)
            for module in self._modules(dist) if entries else ():
                if (entry := entries.get(module.sha256)) and not os.path.lexists(module.bytecode):
                    with contextlib.suppress(OSError):
                        _lend(entry, module)

    def keep_installed(self) -> None:
        """Take in the bytecode that the environment has."""
        names_in = cache(_names_in)
        for folder, dist in self._wheels.items():
            entries = _entries_in(folder)
            for module in self._modules(dist):
                place, _, name = module.bytecode.rpartition("/")
                if name in names_in(place) and module.sha256 not in entries:
                    with contextlib.suppress(OSError):
                        if _is_for(module.bytecode, module.source) and _is_unedited(module):
                            _keep(module.bytecode, module.sha256, folder)

    def keep_compiled(self, compiled: Path) -> None:
        """Take in the files of this folder, each named by its source's SHA-256, where a wheel lists that source."""
        made = _names_in(compiled)
        for folder, dist in self._wheels.items() if made else ():
            for sha256 in made.intersection(module.sha256 for module in self._modules(dist)):
                with contextlib.suppress(OSError):
                    _keep(f"{compiled}/{sha256}", sha256, folder)

    def _modules(self, dist: Distribution) -> Iterator[_Module]:
        site = str(dist.info.parent)
        for folder, name, digest in (found.groups() for found in map(_SOURCE.match, dist.record) if found):
            bytecode = f"{site}/{folder}__pycache__/{name}.{self._tag}.pyc"
            yield _Module(f"{site}/{folder}{name}.py", bytecode, digest)


def _names_in(folder: str | Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _entries_in(folder: Path) -> dict[str, str]:
    """By the SHA-256 of their source."""
    return {name.partition(".")[0]: f"{folder}/{name}" for name in _names_in(folder) if name.endswith(".pyc")}


def _keep(bytecode: str, sha256: str, folder: Path) -> None:
    _link_or_copy(bytecode, f"{folder}/{sha256}.{os.path.getsize(bytecode)}.pyc")


def _lend(entry: str, module: _Module) -> None:
    if not entry.endswith(f".{os.path.getsize(entry)}.pyc"):
        os.unlink(entry)
    elif _is_for(entry, module.source):
        _link_or_copy(entry, module.bytecode)
    elif _is_unedited(module):  # An installer that copies gives the source another time.
        data = bytearray(_read(entry))
        data[_STAMP] = _stamp_of(module.source)
        _write(module.bytecode, bytes(data))


def _is_for(bytecode: str, source: str) -> bool:
    """Whether Python would use it for this source."""
    return _read(bytecode, _STAMP.stop)[_STAMP] == _stamp_of(source)


def _stamp_of(source: str) -> bytes:
    status = os.stat(source)
    return struct.pack("<3I", 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)


def _is_unedited(module: _Module) -> bool:
    return module.sha256 == hashlib.sha256(_read(module.source)).hexdigest()


def _read(file: str, size: int = -1) -> bytes:
    with open(file, "rb", buffering=0) as stream:
        return stream.read(size)


def _link_or_copy(file: str, target: str) -> None:
    """A link is safe to share, since Python replaces a .pyc and never writes into one."""
    if not os.path.isdir(os.path.dirname(target)):
        os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(file, target)
    except OSError:
        _write(target, _read(file))


def _write(target: str, data: bytes) -> None:
    """A reader never sees half of it."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    draft = Path(f"{target}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
