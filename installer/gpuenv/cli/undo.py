import argparse
import os

from gpuenv.apply.conda_variables import restore_variables
from gpuenv.apply.settings import keep_this_shell_working
from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import add_env
from gpuenv.cli.terminal import show
from gpuenv.errors import GpuenvError
from gpuenv.journal.history import undo_last


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    parser.add_argument(
        "--force", action="store_true", help="go on where you have worked since; your files move to a rescue folder"
    )


def run(options: argparse.Namespace) -> int:
    path = chosen(options)
    command = undo_last(path, options.force)
    keep_this_shell_working(path, os.environ)
    if command is None:
        raise GpuenvError(
            f"there is no change to undo in {path}", "If another environment is meant, name it with --env."
        )
    restore_variables(path)
    show(f"Reversed the last `gpuenv {command}` in {path}. A shell that has it activated should activate it again.")
    return 0
