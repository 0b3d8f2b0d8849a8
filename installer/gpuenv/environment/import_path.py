"""Where the environment's Python really looks for packages."""

import ast
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from gpuenv import processes
from gpuenv.environment.distributions import Distribution, read_distributions
from gpuenv.model.prefix import Prefix

_ASK = "import sys; print('\\n' + ascii(sys.path))"


def import_path(prefix: Prefix, environ: Mapping[str, str]) -> tuple[Path, ...]:
    """Asked of the interpreter, which imports nothing for it. Empty if it does not answer."""
    if not prefix.python:
        return ()
    outcome = processes.run([prefix.interpreter, "-B", "-c", _ASK], timeout=10, environ=environ, cwd=Path("/"))
    try:
        entries = ast.literal_eval(outcome.stdout.rstrip("\n").rpartition("\n")[2]) if outcome.ok else []
    except (ValueError, SyntaxError):
        return ()
    return tuple(dict.fromkeys(Path(os.path.realpath(entry)) for entry in entries if os.path.isabs(entry)))


def outside_distributions(prefix: Prefix, path: Iterable[Path]) -> dict[str, Distribution]:
    """The distributions that pip sees elsewhere: the system's, the user's and `setup.py develop`'s."""
    found: dict[str, Distribution] = {}
    for folder in path:
        if not prefix.site or folder != prefix.site.resolve():
            found = read_distributions(folder) | found
    return found
