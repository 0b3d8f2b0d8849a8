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


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove(path: Path) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _twin(source: Path, target: Path) -> None:
    if source.name not in _WRITTEN_IN_PLACE:
        try:
            PLATFORM.hard_link(source, target)
            return
        except OSError:
            pass  # The file system has no hard links, or the file is another user's.
    shutil.copy2(source, target, follow_symlinks=False)


def take(folder: Path, snapshot: Path, prefix: Path) -> None:
    snapshot.mkdir(parents=True)
    for entry in folder.iterdir():
        if not is_folder(entry):
            _twin(entry, snapshot / entry.name)
        elif entry != prefix / OWN_FOLDER:
            take(entry, snapshot / entry.name, prefix)


def _same(first: Path, second: Path) -> bool:
    if os.path.samestat(first.lstat(), second.lstat()):
        return True
    if first.is_symlink() or second.is_symlink():
        return first.is_symlink() and second.is_symlink() and os.readlink(first) == os.readlink(second)
    return filecmp.cmp(first, second)


def differences(folder: Path, snapshot: Path, prefix: Path, below: Path = Path()) -> Iterator[Difference]:
    """Relative paths, in an order in which the changes could have been made."""
    now = set(os.listdir(folder / below)) if is_folder(folder / below) else set()
    before = set(os.listdir(snapshot / below))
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
            (folder / path).mkdir(parents=True, exist_ok=True)
        else:
            _twin(snapshot / path, folder / path)


def drop_all_but(snapshot: Path, wanted: set[Path]) -> None:
    for parent, folders, files in os.walk(snapshot, topdown=False):
        for path in (Path(parent, name) for name in (*files, *folders)):
            if is_folder(path):
                if not os.listdir(path):
                    path.rmdir()
            elif path not in wanted:
                path.unlink()
