"""Which environment a command means, and advice that means the same one."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from gpuenv.cli.availability import refuse_if_unavailable
from gpuenv.environment.embedded import folder_if_embedded
from gpuenv.environment.prefix import chosen_path
from gpuenv.errors import Refusal
from gpuenv.platform import PLATFORM

_COMMAND = re.compile(r"`gpuenv (fix|install|add|remove|why|lock|undo|verify|doctor|run|status|clean)\b([^`]*)`")


def chosen(options: argparse.Namespace) -> Path:
    """What --python, -n or --env names, else the active environment, else the project's."""
    path = _chosen(options)
    if os.path.isdir(path / "conda-meta") and getattr(options, "words", [])[:1] not in (["detect"], ["report"]):
        refuse_if_unavailable("conda")
    return path


def _chosen(options: argparse.Namespace) -> Path:
    if (interpreter := _interpreter(options)) is not None:
        from gpuenv.environment.system_pythons import adopt_python

        return adopt_python(interpreter)
    if options.name is not None:
        from gpuenv.environment.conda_names import named_environment

        refuse_if_unavailable("conda")
        return named_environment(options.name, os.environ)
    return chosen_path(options.env, os.environ)


def _interpreter(options: argparse.Namespace) -> str | None:
    """To `install`, --python names what a venv is made from. An embedded Python makes none, and is itself meant."""
    python: str | None = getattr(options, "python", None)
    if not getattr(options, "env", None) and folder_if_embedded(python):
        return python
    return getattr(options, "interpreter", None)


def flags_naming_it(options: argparse.Namespace) -> list[str]:
    """As the user gave them."""
    given = {
        "--python": _interpreter(options),
        "-n": getattr(options, "name", None),
        "--env": getattr(options, "env", None),
    }
    return next(([flag, value] for flag, value in given.items() if value), [])


def aimed(text: str, flags: Sequence[str]) -> str:
    """Each command in `text` with these flags, so that it works as printed."""

    def with_flags(found: re.Match[str]) -> str:
        named = re.search(r" (--env|-n) ", found[2]) or not _takes(found[1], flags)
        return found[0] if named else f"`gpuenv {found[1]} {PLATFORM.join_command(flags)}{found[2]}`"

    return _COMMAND.sub(with_flags, text) if flags else text


def _takes(command: str, flags: Sequence[str]) -> bool:
    if flags[0] != "--python":
        return True
    if command == "install":
        return bool(folder_if_embedded(flags[1]))
    return command != "add" or PLATFORM.LAYOUT.embeds_python


def not_an_environment(path: Path, options: argparse.Namespace) -> Refusal:
    """With a hint where the folder's name is that of a conda environment."""
    from gpuenv.environment.conda_names import existing_environment

    if options.env and "/" not in options.env and existing_environment(options.env, os.environ):
        return Refusal(f"{path} is not an environment", f"conda has one of that name: pass `-n {options.env}`.")
    return Refusal(
        f"{path} is not an environment",
        "Name a venv or a conda environment with --env or -n, or make one with `gpuenv install`.",
    )
