"""Rewrite files that are the user's, so that each keeps its owner, mode, links and mount."""

import contextlib
import errno
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv.platform import PLATFORM

# A file that is mounted by itself, lies in a read-only folder, or is someone else's can be written but not replaced.
_IRREPLACEABLE = (errno.EBUSY, errno.EXDEV, errno.EROFS, errno.EACCES, errno.EPERM, errno.EINVAL)
# A rollback must also work on a full disk, which has no room for a draft.
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def read(path: Path) -> str | None:
    """The file's exact text, or None if there is no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def is_writable(path: Path, to_remove: bool = False) -> bool:
    if to_remove or not path.exists():
        return os.access(path.parent, os.W_OK)
    return os.access(path, os.W_OK)


def write_all(texts: Mapping[Path, str | None]) -> None:
    """Give every file its text, or remove it for None. If one fails, the others get back what they had."""
    with contextlib.ExitStack() as written:
        for path, text in texts.items():
            former = read(path)
            write(path, text)
            written.callback(write, path, former)
        written.pop_all()


def write(path: Path, text: str | None) -> None:
    """Give the file this text, or remove it for None."""
    if text is None:
        path.unlink()
        return
    path, data = path.resolve(), os.fsencode(text)
    if not path.exists():
        _create(path, data)
    elif path.stat().st_nlink > 1 or not _replace(path, data):
        _overwrite(path, data)


def remove_draft(path: Path) -> None:
    """Remove what a write that was killed left beside the file."""
    with contextlib.suppress(OSError):
        _draft_of(path.resolve()).unlink()


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.gpuenv-partial")


def _create(path: Path, data: bytes) -> None:
    """A new file belongs to the folder's owner where that can be, as it can for root."""
    folder = path.parent.stat()
    try:
        draft = _write_draft(path, data, 0o666)
        with contextlib.suppress(OSError):
            PLATFORM.copy_owner(folder, draft)
        draft.replace(path)
    finally:
        remove_draft(path)


def _replace(path: Path, data: bytes) -> bool:
    """Swap in a new file in one step, and return whether that was possible."""
    status = path.stat()
    try:
        draft = _write_draft(path, data, 0o600)
        PLATFORM.copy_owner(status, draft)
        shutil.copystat(path, draft)  # The mode, and access lists with it.
        os.utime(draft)
        draft.replace(path)
    except OSError as error:
        if error.errno not in _IRREPLACEABLE + _NO_ROOM:
            raise
        return False
    finally:
        remove_draft(path)
    return True


def _write_draft(path: Path, data: bytes, mode: int) -> Path:
    remove_draft(path)
    with open(os.open(_draft_of(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    return _draft_of(path)


def _overwrite(path: Path, data: bytes) -> None:
    """The file grows first, so that a full disk shows while the old text is still whole."""
    size = path.stat().st_size
    try:
        with path.open("ab") as stream:
            stream.write(b"\n" * (len(data) - size))
    except OSError:
        os.truncate(path, size)
        raise
    with path.open("r+b") as stream:
        stream.write(data)
        stream.truncate()
        os.fsync(stream.fileno())
