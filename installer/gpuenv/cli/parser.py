"""The command line's commands. Each is a module with `add_arguments` and `run`."""

import argparse
import importlib
from collections.abc import Collection
from typing import Any, NoReturn

from gpuenv import __version__
from gpuenv.errors import Refusal
from gpuenv.privacy import without_credentials

COMMANDS = {
    "install": "install GPU packages and a matching compiler, pin them and verify the result",
    "detect": "show this machine's GPUs, drivers and toolkits",
    "verify": "compile, load and launch a kernel, and try the GPU packages",
    "doctor": "find what is wrong with an environment; changes nothing",
    "fix": "repair what doctor finds",
    "run": "run a command with the environment's variables",
    "env": "print the environment's variables",
    "add": "add packages without disturbing the GPU build, or the prebuilt llama.cpp",
    "pack": "write the environment to a folder that installs with no network",
    "undo": "reverse the last change that gpuenv made",
    "completion": "print a shell completion script",
}


class _Parser(argparse.ArgumentParser):
    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Packages may stand before, between and after the flags."""
        options, rest = self.parse_known_args(args, namespace)
        if rest and (not hasattr(options, "names") or any(word.startswith("-") for word in rest)):
            self.error(f"unrecognized arguments: {without_credentials(' '.join(rest))}")
        if rest:
            options.names = [*options.names, *rest]
        return options

    def error(self, message: str) -> NoReturn:
        raise Refusal(message, f"See `{self.prog} --help`.")


def build_parser(loaded: Collection[str]) -> argparse.ArgumentParser:
    """With the commands in `loaded`, which are imported. If there is none, with every command's name alone."""
    parser = _Parser(
        prog="gpuenv", description="Install and repair GPU environments for pip and conda.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"gpuenv {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in [name for name in COMMANDS if name in loaded] or COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        if name in loaded:
            module = importlib.import_module(f"gpuenv.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
