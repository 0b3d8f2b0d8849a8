"""Take an environment.yml's values out of the files of earlier releases that the history keeps for `undo`."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuenv.activation.hook import HOOK_FILE
from gpuenv.environment.conda_variables import separated
from gpuenv.environment.state_file import STATE_FILE
from gpuenv.errors import GpuenvError
from gpuenv.journal import history, log
from gpuenv.journal.stamps import read_stamps, record_stamps, stamp_of
from gpuenv.model.activation import Activation
from gpuenv.model.prefix import OWN_FOLDER, Prefix
from gpuenv.records import as_data, decode

_STATE = f"{OWN_FOLDER}/{STATE_FILE}"
# By the end of a file's path, how it sets the variable NAME. In the hook that is bytes, within quoted code.
_ASSIGNMENTS = {
    f"{OWN_FOLDER}/activate.sh": r"""(?m)^_gpuenv_set NAME (?:'[^']*'|"'"|[^\s'"])*\n""",
    f"{OWN_FOLDER}/activate.fish": r"(?ms)^_gpuenv_set NAME '(?:\\.|[^'\\])*'\n",
    f"/{HOOK_FILE}": r"""(?:(?<=\\x00)|(?<=['"]))NAME=(?:\\\\\\\\|.)*?\\\\x00""",
}


def scrub_history(prefix: Prefix) -> None:
    """conda has the values by now, so an environment that is undone to those files still gets them."""
    kept = list(_kept_files(prefix.path))
    states = {copy: found for origin, copy in kept if origin == _STATE and (found := _with_values(copy))}
    names = "|".join(re.escape(name) for activation in states.values() for name in activation.declared)
    if not names:
        return
    for origin, copy in kept:
        _scrub_script(prefix.path, origin, copy, names)
    # The states come last: they tell a later run what is left to do.
    for copy, activation in states.items():
        data = json.loads(copy.read_bytes()) | {"activation": as_data(activation.storable())}
        _rewrite(prefix.path, _STATE, copy, json.dumps(data, indent=2) + "\n")


def _scrub_script(prefix: Path, origin: str, copy: Path, names: str) -> None:
    for end, pattern in _ASSIGNMENTS.items():
        if origin.endswith(end):
            text = re.sub(pattern.replace("NAME", f"(?:{names})"), "", os.fsdecode(copy.read_bytes()))
            _rewrite(prefix, origin, copy, text)


def _kept_files(prefix: Path) -> Iterator[tuple[str, Path]]:
    """Where each activation file or state in the history came from, and where it lies."""
    for entry in history.changes_in(prefix):
        try:
            steps = log.read_journal(entry).steps()
        except GpuenvError:
            continue  # `undo` reports a damaged journal.
        for action, *paths in steps:
            if action == "keep" and paths[0].endswith((_STATE, *_ASSIGNMENTS)):
                copy = entry / paths[1].removeprefix(f"{history.PENDING}/")
                if copy.is_file():
                    yield paths[0], copy


def _with_values(state: Path) -> Activation | None:
    try:
        activation = separated(decode(Activation, json.loads(state.read_bytes())["activation"]))
    except (ValueError, LookupError, TypeError):
        return None
    return activation if activation.conda_values else None


def _rewrite(prefix: Path, origin: str, copy: Path, text: str) -> None:
    """The change that wrote the file must still know it as its own."""
    earlier, draft = stamp_of(str(copy)), copy.with_name(f"{copy.name}.scrubbed")
    draft.write_bytes(os.fsencode(text))
    for entry in history.changes_in(prefix):
        if earlier in (read_stamps(entry) or {}).get(origin, ()):
            record_stamps(entry, {origin: stamp_of(str(draft))})
    os.replace(draft, copy)
