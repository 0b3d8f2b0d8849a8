"""Read a release's metadata: a wheel's by byte ranges, without the rest of it, and a source's without building it."""

import io
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from gpuenv.clients.downloads import Downloader
from gpuenv.errors import GpuenvError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BLOCK = 1 << 18
_LARGEST_METADATA = 4 << 20
_LARGEST_SOURCE_MB = 5


class _RemoteFile(io.RawIOBase):
    def __init__(self, downloader: Downloader, url: str, size: int) -> None:
        self._downloader, self._url, self._size, self._position = downloader, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        end = min(self._position + len(view), self._size)
        data = self._downloader.part(self._url, self._position, end) if end > self._position else b""
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def remote_metadata(downloader: Downloader, url: str, size: int) -> str | None:
    """None if the server gives no ranges, or wants a login that only uv has."""
    try:
        with zipfile.ZipFile(io.BufferedReader(_RemoteFile(downloader, url, size), _BLOCK)) as wheel:
            names = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
            with wheel.open(next(names)) as file:
                return file.read(_LARGEST_METADATA).decode(errors="replace")
    except (GpuenvError, OSError, zipfile.BadZipFile, zlib.error, StopIteration):
        return None


def source_metadata(downloader: Downloader, url: str) -> str | None:
    """None for a large one."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
            downloader.fetch(url, copy := Path(folder, "source"), _LARGEST_SOURCE_MB)
            with tarfile.open(copy) as source:
                member = next(member for member in source if member.name.partition("/")[2] == "PKG-INFO")
                file = source.extractfile(member)
                return file.read(_LARGEST_METADATA).decode(errors="replace") if file else None
    except (GpuenvError, OSError, EOFError, tarfile.TarError, zlib.error, KeyError, StopIteration):
        return None
