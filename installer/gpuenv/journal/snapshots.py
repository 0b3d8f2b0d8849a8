"""Hard-link snapshots, which let the work of another program (uv venv, conda, rocm-sdk) be reversed."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.platform import PLATFORM

# These programs replace files rather than write into them, except for their own records.
_WRITTEN_IN_PLACE = ("RECORD", "history")
Difference = tuple[Literal["added", "removed", "removed-folder"], Path]


def exists(path: Path) -> bool:
    """A link counts even if it leads nowhere."""
    return os.path.lexists(PLATFORM.long_path(path))


def is_folder(path: Path) -> bool:
    return os.path.isdir(whole := PLATFORM.long_path(path)) and not os.path.islink(whole)


def entries(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(PLATFORM.long_path(folder)))]


def make_folders(folder: Path) -> None:
    os.makedirs(PLATFORM.long_path(folder), exist_ok=True)


def remove(path: Path) -> None:
    if is_folder(path):
        PLATFORM.remove_tree(path)
    elif exists(path):
        os.unlink(PLATFORM.long_path(path))


def _at_any_length(path: Path) -> Path:
    return Path(PLATFORM.long_path(path))


def _twin(source: Path, target: Path) -> None:
    source, target = _at_any_length(source), _at_any_length(target)
    if source.name not in _WRITTEN_IN_PLACE:
        try:
            PLATFORM.hard_link(source, target)
            return
        except OSError:
            pass  # The file system has no hard links, or the file is another user's.
    shutil.copy2(source, target, follow_symlinks=False)


def take(folder: Path, snapshot: Path, prefix: Path) -> None:
    make_folders(snapshot)
    for entry in entries(folder):
        if not is_folder(entry):
            _twin(entry, snapshot / entry.name)
        elif entry != prefix / OWN_FOLDER:
            take(entry, snapshot / entry.name, prefix)


def _same(first: Path, second: Path) -> bool:
    first, second = _at_any_length(first), _at_any_length(second)
    if os.path.samestat(first.lstat(), second.lstat()):
        return True
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and os.readlink(first) == os.readlink(second)
    return filecmp.cmp(first, second)


def differences(folder: Path, snapshot: Path, prefix: Path, below: Path = Path()) -> Iterator[Difference]:
    """Relative paths, in an order in which the changes could have been made."""
    now = set(os.listdir(PLATFORM.long_path(folder / below))) if is_folder(folder / below) else set()
    before = set(os.listdir(PLATFORM.long_path(snapshot / below)))
    for name in sorted(now | before):
        path = below / name
        if folder / path == prefix / OWN_FOLDER:
            continue
        stays = name in now and name in before and _stays(folder / path, snapshot / path)
        if name in before:
            yield from _losses(folder, snapshot, prefix, path, stays)
        if name in now and not stays:
            yield "added", path


def _stays(now: Path, before: Path) -> bool:
    """A folder stays whatever happens inside it."""
    if is_folder(now) or is_folder(before):
        return is_folder(now) and is_folder(before)
    return _same(now, before)


def _losses(folder: Path, snapshot: Path, prefix: Path, path: Path, stays: bool) -> Iterator[Difference]:
    """What has become of one entry of the snapshot, and of all below it."""
    was_folder = is_folder(snapshot / path)
    if was_folder:
        yield from differences(folder, snapshot, prefix, path)
    if not stays:
        yield "removed-folder" if was_folder else "removed", path


def restore(folder: Path, snapshot: Path, prefix: Path) -> None:
    """Leaves the snapshot whole, so that it can run again."""
    for kind, path in reversed(list(differences(folder, snapshot, prefix))):
        if kind == "added":
            remove(folder / path)
        elif kind == "removed-folder":
            make_folders(folder / path)
        else:
            _twin(snapshot / path, folder / path)


def drop_all_but(snapshot: Path, wanted: set[Path]) -> None:
    wanted = set(map(_at_any_length, wanted))
    for parent, folders, files in os.walk(PLATFORM.long_path(snapshot), topdown=False):
        for path in (Path(parent, name) for name in (*files, *folders)):
            if is_folder(path):
                if not os.listdir(path):
                    path.rmdir()
            elif path not in wanted:
                path.unlink()
