"""The one file outside the environment that a change may edit: a project's pyproject.toml."""

import difflib
import hashlib
import json
import os
import shutil
from pathlib import Path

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
    (folder / OUTSIDE_FILE).write_text(json.dumps({"path": str(path), "was": _digest(before), "hunks": hunks}))
    _replace(path, after)


def reverse_edit(folder: Path) -> None:
    """The user's later edits stay."""
    try:
        edit = json.loads((folder / OUTSIDE_FILE).read_bytes())
        path = Path(edit["path"])
        text = os.fsdecode(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return
    if _digest(text) == edit["was"]:
        return
    lines = text.splitlines(keepends=True)
    for start, old, new in reversed(edit["hunks"]):
        places = [n for n in range(len(lines) + 1) if lines[n : n + len(new)] == new]
        if not places:
            report.REMARKS.append(f"{path} has been edited where gpuenv wrote, so it was left as it is")
            return
        place = min(places, key=lambda n: abs(n - start))
        lines[place : place + len(new)] = old
    _replace(path, "".join(lines))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def _replace(path: Path, text: str) -> None:
    path = path.resolve()
    draft = path.with_name(f".{path.name}.gpuenv-partial")
    draft.write_bytes(os.fsencode(text))
    shutil.copymode(path, draft)
    draft.replace(path)
