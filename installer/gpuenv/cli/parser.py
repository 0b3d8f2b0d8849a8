"""The command line's commands. Each is a module with `add_arguments` and `run`."""

import argparse
import importlib
import re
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
    "remove": "remove packages and what only they needed",
    "why": "show who needs a package, and why it has this release",
    "lock": "write the environment's exact packages, stack and compiler to a pylock.toml",
    "pack": "write the environment to a folder that installs with no network",
    "undo": "reverse the last change that gpuenv made",
    "status": "show what an environment is for, what it holds and the disk that it uses",
    "clean": "free history, caches and GPU packages that nothing needs",
    "detach": "take gpuenv out of an environment, and keep its packages",
    "report": "write one file without personal details, to attach to a bug report",
    "self": "update gpuenv itself",
    "completion": "print a shell completion script",
}


_EXAMPLES = {
    "": ("install vllm", "install -r requirements.txt", "doctor", "fix"),
    "install": (
        "install vllm",
        "install jax cupy --env ~/envs/jax",
        "install -r environment.yml",
        "install --project .",
        "install --arch sm_86 --driver 535",
    ),
    "add": ("add flash-attn", "add -e .", "add llama.cpp"),
    "remove": ("remove vllm",),
    "why": ("why torch",),
    "lock": ("lock", "install -r pylock.toml --env elsewhere"),
    "doctor": ("doctor", "doctor -- python app.py", "doctor --error train.log", "doctor --python /usr/bin/python3"),
    "fix": ("fix --dry-run", "fix -n research --yes", "fix -- python app.py"),
    "run": ("run -- python train.py",),
    "detect": ("detect --json > node.json",),
    "verify": ("verify --require-gpu",),
}


def _examples(command: str) -> str | None:
    return "\n  gpuenv ".join(["examples:", *_EXAMPLES[command]]) if command in _EXAMPLES else None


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
        import difflib

        typed = re.search(r"invalid choice: '([^']*)'|unrecognized arguments:.*? (--?[\w-]+)", message)
        # Any two short flags share their dashes, which the default takes for a likeness.
        close = difflib.get_close_matches(typed[1] or typed[2], self._words(), n=1, cutoff=0.65) if typed else []
        guess = f"Did you mean {close[0]}? " if close else ""
        raise Refusal(message.partition(" (choose from")[0] if close else message, f"{guess}See `{self.prog} --help`.")

    def _words(self) -> list[str]:
        words: list[str] = []
        for action in self._actions:
            words += (*action.option_strings, *(action.choices or ()))
            if isinstance(action.choices, dict):
                words += (word for command in action.choices.values() for word in command._words())
        return words


def build_parser(loaded: Collection[str]) -> argparse.ArgumentParser:
    """With the commands in `loaded`, which are imported. If there is none, with every command's name alone."""
    parser = _Parser(
        prog="gpuenv",
        description="Install and repair GPU environments for pip and conda.",
        allow_abbrev=False,
        epilog=_examples(""),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gpuenv {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in [name for name in COMMANDS if name in loaded] or COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            allow_abbrev=False,
            epilog=_examples(name),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name in loaded:
            module = importlib.import_module(f"gpuenv.cli.{name}")
            command.add_argument(
                "-v", "--verbose", action="store_true", help="show the commands that gpuenv runs, and the whole plan"
            )
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
