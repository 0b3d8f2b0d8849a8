"""Write an environment.yml's variables into conda-meta/state, and take them back at `undo`.

The journal would keep a copy of the file that it replaces, so this one is written beside it. The journalled state
holds only a revision number, and what each revision replaced stays in conda's file.
"""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gpuenv.apply.scrubbing import scrub_history
from gpuenv.environment.conda_variables import read_conda_state, variables_in
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from gpuenv.errors import GpuenvError
from gpuenv.journal import history
from gpuenv.journal.stamps import read_stamps, record_stamps, stamp_of
from gpuenv.journal.transaction import Transaction
from gpuenv.model.activation import CONDA_STATE, CONDA_TABLES, Activation, conda_garbles
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.plan.model import Plan

_GARBLED, _CONDAS = CONDA_TABLES
# By revision, the value that each name had before it, or null.
_REPLACED = "gpuenv_replaced"


def hand_over(prefix: Prefix, stored: State | None) -> None:
    """Give conda the values that only an earlier release's state holds, before that state is replaced."""
    if stored and prefix.kind == "conda":
        data = read_conda_state(prefix.path)
        known, activation = variables_in(data), stored.activation
        missing = {name: value for name, value in activation.conda_values.items() if name not in known}
        _write(prefix.path, _updated(data, missing, activation.declared))


def settle_variables(changes: Transaction, before: State | None, plan: Plan) -> None:
    """Set and delete variables as a change that has just been committed says."""
    prefix, now = plan.prefix, plan.state.activation
    if prefix.kind != "conda" or not changes.changed:
        return
    earlier = before.activation if before else Activation(now.prefix, now.kind)
    with history.locked(prefix.path), history.uninterrupted():
        if now.revision != earlier.revision:
            wanted = dict.fromkeys(earlier.declared) | {name: now.conda_values[name] for name in now.declared}
            _revise(prefix.path, now.revision, wanted)
        scrub_history(prefix)


def _revise(prefix: Path, revision: int, wanted: Mapping[str, str | None]) -> None:
    data = read_conda_state(prefix)
    undoable = map(str, range(revision - history.KEPT_CHANGES + 1, revision))
    replaced = {key: data[_REPLACED][key] for key in undoable if key in data.get(_REPLACED, {})}
    current = variables_in(data)
    replaced[str(revision)] = {name: current.get(name) for name in wanted if current.get(name) != wanted[name]}
    _write(prefix, _updated(data, wanted, wanted) | {_REPLACED: replaced})


def restore_variables(path: Path) -> None:
    """After an `undo`, reverse the revisions that the state no longer has."""
    if not (path / CONDA_STATE).exists():
        return
    data, state = read_conda_state(path), read_state(read_prefix(path))
    activation = state.activation if state else Activation(str(path), "conda")
    replaced = data.get(_REPLACED, {})
    for key in sorted(replaced, key=int, reverse=True):
        if int(key) > activation.revision:
            data = _updated(data, replaced.pop(key), activation.declared)
    _write(path, data)


def leave_to_conda(prefix: Prefix) -> None:
    """For `detach`: every variable becomes conda's to set, and the earlier values go."""
    if prefix.kind != "conda":
        return
    data = read_conda_state(prefix.path)
    # conda puts a value between single quotes as it is.
    escaped = {name: value.replace("'", "'\\''") for name, value in data[_GARBLED].items()}
    _write(prefix.path, data | {_CONDAS: escaped | data[_CONDAS], _GARBLED: {}, _REPLACED: {}})


def _updated(data: Mapping[str, Any], changes: Mapping[str, str | None], declared: Collection[str]) -> dict[str, Any]:
    """conda's file with these variables set or, by None, deleted."""
    tables = {table: {name: v for name, v in data[table].items() if name not in changes} for table in CONDA_TABLES}
    for name, value in changes.items():
        if value is not None:
            tables[_GARBLED if name in declared and conda_garbles(name, value) else _CONDAS][name] = value
    return {**data, **tables}


def _write(prefix: Path, data: Mapping[str, Any]) -> None:
    path, data = prefix / CONDA_STATE, _tidied(data)
    if data == _tidied(read_conda_state(prefix)):
        return
    earlier = stamp_of(str(path)) if path.exists() else None
    try:
        if data == {_CONDAS: {}}:
            path.unlink()
            return
        _replace(path, json.dumps(data))
        _vouch_for(prefix, earlier)
    except OSError as error:
        raise GpuenvError(
            f"cannot write conda's variables to {path}: {error.strerror}",
            "Check the free space and the folder's permissions, then run the command again.",
        ) from None


def _tidied(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value or key not in (_GARBLED, _REPLACED)}


def _replace(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.gpuenv-partial")
    try:
        with draft.open("w") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _vouch_for(prefix: Path, earlier: str | None) -> None:
    """Let the `undo` that removes the whole environment take the file along, unless the user has written to it."""
    for entry in history.changes_in(prefix):
        stamps = read_stamps(entry)
        if stamps is not None and (earlier is None or earlier in stamps.get(CONDA_STATE, ())):
            record_stamps(entry, {CONDA_STATE: stamp_of(str(prefix / CONDA_STATE))})
