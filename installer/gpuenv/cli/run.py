import argparse
import os
import sys

from gpuenv.cli.common import add_env, path_to_read
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state_file import activation_to_use
from gpuenv.errors import Refusal
from gpuenv.platform import PLATFORM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")


def run(options: argparse.Namespace) -> int:
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command or not command[0]:
        raise Refusal("no command to run", "Give one after --, as in `gpuenv run -- python train.py`.")
    activation = activation_to_use(read_prefix(path_to_read(options)))
    variables = activation.applied_to(os.environ, _node_order() if activation.mask else ())
    try:
        return PLATFORM.hand_over_to(command, variables)
    except OSError as error:
        print(
            f"error: cannot run {command[0]}: {error.strerror}\nCheck its name, and that it is installed.",
            file=sys.stderr,
        )
        return 127 if isinstance(error, FileNotFoundError) else 126


def _node_order() -> tuple[str, ...]:
    """Only a device mask depends on the machine, so the other environments are spared these imports."""
    from gpuenv.host.amd import node_order
    from gpuenv.host.system import System

    return node_order(System())
