"""A change's edits of files outside the environment, such as pyproject.toml and uv.lock, and reversing them.

An edit is written down before it is made. Its record holds only what differs, without credentials, since the rest
of the file is the user's own business.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from gpuenv.environment.state_file import moved_from
from gpuenv.errors import GpuenvError
from gpuenv.journal import merging, report, user_files
from gpuenv.journal.credentials import Credentials
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.platform import PLATFORM

EDITS_FILE = "outside.jsonl"
_SINGLE_EDIT_FILE = "outside.json"
"""Where the histories of releases that edited only one file hold that edit."""
_PROJECT_FILE = "pyproject.toml"
_PENDING = f"{OWN_FOLDER}/pending"


class Edit(NamedTuple):
    path: str
    """Absolute, or relative to the folder of a pending change."""
    before: str | None
    """The digest of the file's text, or None if there was no file."""
    after: str
    hunks: list[merging.Hunk]
    was: dict[str, Any]
    """The TOML values that the edit took away."""
    wrote: dict[str, Any]
    env: str | None = None
    """The environment that made the edit, relative to the file's folder if `path` is relative."""


class _Irreversible(Exception):
    """Its text completes a sentence that begins with the file's path."""


def record_edit(prefix: Path, path: Path, before: str | None, after: str) -> None:
    """Write down the edit in the pending change, then make it. `before` is None for a file that does not exist."""
    prefix, path = prefix.resolve(), path.parent.resolve() / path.name
    if user_files.read(path) != before:
        raise GpuenvError(f"{path} was changed while gpuenv worked", "Nothing was changed. Run the command again.")
    if not user_files.is_writable(path):
        raise GpuenvError(f"{path} is read-only", "Nothing was changed. Make it writable, and run the command again.")
    edit = _describe(prefix, path, before, after)
    with (prefix / _PENDING / EDITS_FILE).open("ab") as stream:
        stream.write(json.dumps(edit._asdict()).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())
    user_files.write(path, after)


def _describe(prefix: Path, path: Path, before: str | None, after: str) -> Edit:
    was, wrote = ({}, {}) if _is_lock(path) else merging.changed_values(before or "", after)
    credentials = Credentials([after, *_project_beside(path), before or ""])
    hunks, was, wrote = credentials.hide([merging.changed_lines(before or "", after), was, wrote])
    edit = Edit(str(path), _digest(before), str(_digest(after)), hunks, was, wrote, str(prefix))
    # A project that is moved or copied takes its environment along, and undoing there must edit that copy.
    if any(folder in prefix.parents and _is_project(folder, path) for folder in path.parents):
        return edit._replace(path=os.path.relpath(path, prefix / _PENDING), env=os.path.relpath(prefix, path.parent))
    return edit


def reverse_edits(prefix: Path, folder: Path, force: bool, originals: Sequence[str] = ()) -> None:
    """Reverse all edits of the change in `folder`, or refuse and reverse none.

    With `force`, a file that cannot be restored is left as it is. `originals` are the files' former texts, which only
    the process that edited them knows.
    """
    texts: dict[Path, str | None] = {}
    remarks: list[str] = []
    for path, edits in reversed(_edits_by_file(prefix.resolve(), folder).items()):
        try:
            texts |= _restoration(prefix.resolve(), path, edits, originals, remarks)
        except _Irreversible as reason:
            if not force:
                raise _refusal(prefix, f"{path} {reason}") from None
            remarks.append(f"{path} {reason}, so gpuenv's lines were left in it")
    user_files.write_all(texts)
    report.REMARKS.extend(remarks)
    for name in (EDITS_FILE, _SINGLE_EDIT_FILE):
        (folder / name).unlink(missing_ok=True)


def _refusal(prefix: Path, reason: str) -> GpuenvError:
    return GpuenvError(
        f"cannot take back gpuenv's edit: {reason}",
        f"Nothing was changed. Correct that, or run "
        f"`gpuenv undo --force --env {PLATFORM.join_command([str(prefix)])}`, which leaves that file as it is.",
    )


def _edits_by_file(prefix: Path, folder: Path) -> dict[Path, list[Edit]]:
    found: dict[Path, list[Edit]] = {}
    for edit in _read_edits(folder):
        found.setdefault(_file_of(edit, prefix), []).append(edit)
    return found


def _read_edits(folder: Path) -> Iterable[Edit]:
    for file in (folder / _SINGLE_EDIT_FILE, folder / EDITS_FILE):
        for line in (user_files.read(file) or "").split("\n"):
            with contextlib.suppress(ValueError):  # A line that a crash cut short describes nothing that happened.
                yield Edit(**json.loads(line))


def _file_of(edit: Edit, prefix: Path) -> Path:
    return Path(os.path.normpath(prefix / _PENDING / edit.path))


def _restoration(
    prefix: Path, path: Path, edits: list[Edit], originals: Sequence[str], remarks: list[str]
) -> dict[Path, str | None]:
    """The text that the file must get, by its path. It is empty if the file stays as it is."""
    if owner := _other_owner(prefix, path, edits[0]):
        remarks.append(f"{path} was left as it is, since it goes with {owner}, of which this is a copy")
        return {}
    user_files.remove_draft(path)
    now = user_files.read(path)
    if now is None or _digest(now) == edits[0].before:
        return {}
    text: str | None = now
    for edit in reversed(edits):
        text = _without(edit, path, text or "", originals, remarks)
    if text == now:
        return {}
    if not user_files.is_writable(path, to_remove=text is None):
        raise _Irreversible("is read-only")
    return {path: text}


def _without(edit: Edit, path: Path, text: str, originals: Sequence[str], remarks: list[str]) -> str | None:
    """The file's text with one edit taken back: to the byte if nobody has edited it since, and otherwise by a merge."""
    if _digest(text) == edit.before:
        return text
    credentials = Credentials([text, *_project_beside(path), *originals])
    hunks, was, wrote = credentials.reveal([edit.hunks, edit.was, edit.wrote])
    untouched = _digest(text) == edit.after
    if untouched and edit.before is None:
        return None
    if _is_lock(path):
        # A lock is its tool's to write, and that tool brings it in line with the project again.
        former = merging.reversed_lines(text, hunks) if untouched else text
        return former if _digest(former) == edit.before else text
    if credentials.missing:
        remarks.append(f"{path} has **** where its credentials for {credentials.missing[0]} were; write them in again")
    if untouched:
        return merging.reversed_lines(text, hunks)
    try:
        return merging.merged(text, hunks, was, wrote)
    except merging.Conflict as conflict:
        raise _Irreversible(str(conflict)) from None


def _other_owner(prefix: Path, path: Path, edit: Edit) -> Path | None:
    """The environment that made this edit to this very file, if it still exists and `prefix` is only a copy of it."""
    owner = Path(os.path.normpath(path.parent / edit.env)) if edit.env else _origin(prefix)
    if owner.is_dir() and not owner.samefile(prefix) and _file_of(edit, owner.resolve()) == path:
        return owner
    return None


def _origin(prefix: Path) -> Path:
    """Where the environment was set up, for a record that does not say."""
    place = read_prefix(prefix)
    try:
        return Path(moved_from(place, read_state(place)) or prefix)
    except GpuenvError:  # A damaged state must not stand in the way of undoing the change that wrote it.
        return prefix


def _is_lock(path: Path) -> bool:
    return path.suffix == ".lock"


def _is_project(folder: Path, edited: Path) -> bool:
    return folder == edited.parent or (folder / _PROJECT_FILE).exists()


def _project_beside(path: Path) -> list[str]:
    """A lock repeats the credentials of its project's file, which has them even where the lock no longer does."""
    if not _is_lock(path):
        return []
    return [user_files.read(path.with_name(_PROJECT_FILE)) or ""]


def _digest(text: str | None) -> str | None:
    if text is None:
        return None
    return hashlib.sha256(os.fsencode(text)).hexdigest()
