"""Which environment a command means, and advice that means the same one."""

import argparse
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuenv.environment.prefix import chosen_path
from gpuenv.errors import Refusal

_COMMAND = re.compile(r"`gpuenv (fix|install|add|remove|why|lock|undo|verify|doctor|run|status|clean)\b([^`]*)`")


def chosen(options: argparse.Namespace) -> Path:
    """What --python, -n or --env names, else the active environment, else the project's."""
    if getattr(options, "interpreter", None) is not None:
        from gpuenv.environment.system_pythons import adopt_python

        return adopt_python(options.interpreter)
    if options.name is not None:
        from gpuenv.environment.conda_names import named_environment

        return named_environment(options.name, os.environ)
    return chosen_path(options.env, os.environ)


def flags_naming_it(options: argparse.Namespace) -> list[str]:
    """As the user gave them."""
    given = {
        "--python": getattr(options, "interpreter", None),
        "-n": getattr(options, "name", None),
        "--env": getattr(options, "env", None),
    }
    return next(([flag, value] for flag, value in given.items() if value), [])


def aimed(text: str, flags: Sequence[str]) -> str:
    """Each command in `text` with these flags, so that it works as printed."""

    def with_flags(found: re.Match[str]) -> str:
        named = re.search(r" (--env|-n) ", found[2]) or (flags[0] == "--python" and found[1] in ("install", "add"))
        return found[0] if named else f"`gpuenv {found[1]} {shlex.join(flags)}{found[2]}`"

    return _COMMAND.sub(with_flags, text) if flags else text


def not_an_environment(path: Path, options: argparse.Namespace) -> Refusal:
    """With a hint where the folder's name is that of a conda environment."""
    from gpuenv.environment.conda_names import existing_environment

    if options.env and "/" not in options.env and existing_environment(options.env, os.environ):
        return Refusal(f"{path} is not an environment", f"conda has one of that name: pass `-n {options.env}`.")
    return Refusal(
        f"{path} is not an environment",
        "Name a venv or a conda environment with --env or -n, or make one with `gpuenv install`.",
    )
