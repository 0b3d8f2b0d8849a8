"""The one file outside the environment that a change may edit: a project's pyproject.toml."""

import difflib
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

from gpuenv.errors import GpuenvError
from gpuenv.journal import report

OUTSIDE_FILE = "outside.json"


def record_edit(folder: Path, path: Path, before: str, after: str) -> None:
    """Write down the edit in the change's folder, then make it."""
    if os.fsdecode(path.read_bytes()) != before:
        raise GpuenvError(f"{path} was changed while gpuenv worked", "Nothing was changed. Run the command again.")
    # Only the lines that differ, since the rest may hold credentials.
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    hunks = [[j1, old[i1:i2], new[j1:j2]] for kind, i1, i2, j1, j2 in blocks if kind != "equal"]
    was, wrote = (_parse(text).unwrap() for text in (before, after))
    # A project that is moved or copied takes its environment along, and undoing there must edit that copy.
    place = (
        os.path.relpath(path.parent.resolve() / path.name, folder) if path.parent.resolve() in folder.parents else path
    )
    edit = {"path": str(place), "before": _digest(before), "after": _digest(after), "hunks": hunks}
    (folder / OUTSIDE_FILE).write_text(json.dumps(edit | {"was": _less(was, wrote), "wrote": _less(wrote, was)}))
    _replace(path, after)


def reverse_edit(folder: Path) -> None:
    """To the byte if nobody has edited the file since, and otherwise key by key, so that their edits stay."""
    try:
        edit = json.loads((folder / OUTSIDE_FILE).read_bytes())
        path = Path(os.path.normpath(folder / edit["path"]))
        text = os.fsdecode(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return
    if _digest(text) == edit["before"]:
        return
    if _digest(text) == edit["after"]:
        lines = text.splitlines(keepends=True)
        for start, old, new in reversed(edit["hunks"]):
            lines[start : start + len(new)] = old
        _replace(path, "".join(lines))
        return
    try:
        document = _parse(text)
    except ValueError:
        report.REMARKS.append(f"{path} is no longer valid TOML, so gpuenv's lines were left in it")
        return
    _take_back(document, edit["was"], edit["wrote"])
    _replace(path, document.as_string())


def _parse(text: str) -> Any:
    import tomlkit  # It is slow to import, and every command that reads the history comes through this module.

    return tomlkit.parse(text.removeprefix("\ufeff"))


def _less(value: Any, other: Any) -> Any:
    """The parts of a table or list that `other` does not have too."""
    if isinstance(value, dict) and isinstance(other, dict):
        return {key: _less(item, other.get(key)) for key, item in value.items() if item != other.get(key)}
    if isinstance(value, list) and isinstance(other, list):
        return [item for item in value if item not in other]
    return value


def _take_back(table: Any, was: dict[str, Any], wrote: dict[str, Any]) -> None:
    for key in {**was, **wrote}:
        old, new, now = was.get(key), wrote.get(key), table.get(key)
        if isinstance(now, dict) and isinstance(new, dict) and isinstance(old or {}, dict):
            _take_back(now, old or {}, new)
        elif isinstance(now, list) and isinstance(new, list):
            for position in reversed([n for n, item in enumerate(now) if item in new]):
                del now[position]
            for item in old or ():
                now.append(item)
        elif now == new and old is not None:
            table[key] = old
        if old is None and key in table and table[key] in ({}, [], new):
            del table[key]


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _replace(path: Path, text: str) -> None:
    path = path.resolve()
    draft = path.with_name(f".{path.name}.gpuenv-partial")
    draft.write_bytes(os.fsencode(text))
    shutil.copymode(path, draft)
    draft.replace(path)
