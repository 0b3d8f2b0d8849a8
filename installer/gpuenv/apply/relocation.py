"""Point a venv's scripts at the place that it was moved or copied to."""

import os
import re
import shlex
import sys

from gpuenv.activation.shells import SHELLS
from gpuenv.activation.venv_scripts import is_hand_written, own_script
from gpuenv.journal.transaction import Transaction
from gpuenv.model.prefix import Prefix

_LARGEST_SCRIPT = 1 << 20
_ANY_TEXT = (sys.getfilesystemencoding(), "surrogateescape")


def relocate_scripts(changes: Transaction, prefix: Prefix, origin: str) -> None:
    """Launchers, activation scripts and links. Compiled programs and users' own files are left alone."""
    here = str(prefix.path)
    old = re.compile(rf"{re.escape(origin)}(?![\w.-])")
    for path in (prefix.path / "pyvenv.cfg", *sorted(prefix.scripts.glob("*"))):
        if path.is_symlink():
            changes.link(path, old.sub(lambda _: here, os.readlink(path)))
            continue
        data = path.read_bytes() if path.is_file() and path.stat().st_size < _LARGEST_SCRIPT else b"\0"
        if b"\0" not in data:
            changes.write(path, _with_path(data.decode(*_ANY_TEXT), old, here).encode(*_ANY_TEXT))
    for shell in SHELLS:
        # The stock scripts would not quote it.
        if shlex.quote(here) != here and not is_hand_written(prefix.path, shell):
            changes.write(prefix.path / "bin" / shell.venv_script, own_script(prefix.path, shell))


def _with_path(text: str, old: re.Pattern[str], here: str) -> str:
    first, _, rest = text.partition("\n")
    if first.startswith("#!") and old.search(first) and (" " in here or len(here) > 100):
        # The kernel cannot start such an interpreter line, so a shell does.
        interpreter = shlex.quote(old.sub(lambda _: here, first[2:].strip()))
        return f"#!/bin/sh\n'''exec' {interpreter} \"$0\" \"$@\"\n' '''\n{rest}"
    return old.sub(lambda _: here, text)
