import argparse
import os

from gpuenv.activation.shells import plain_script
from gpuenv.activation.windows_shells import plain_assignments
from gpuenv.cli.common import add_env, path_to_read, print_json
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state_file import activation_to_use
from gpuenv.host.amd import node_order
from gpuenv.host.system import System
from gpuenv.platform import PLATFORM
from gpuenv.platform.layouts import WINDOWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    shells = PLATFORM.LAYOUT.shells
    parser.add_argument(
        "--format", choices=(*shells, "dotenv", "json"), default=shells[0], help=f"default: {shells[0]}"
    )


def run(options: argparse.Namespace) -> int:
    activation = activation_to_use(read_prefix(path_to_read(options)))
    changes = activation.changes(os.environ, node_order(System()))
    if options.format == "json":
        variables = {name: value for name, value in changes.items() if value is not None}
        print_json({"variables": variables, "cleared": [name for name in changes if name not in variables]})
    elif options.format in WINDOWS.shells:
        print(plain_assignments(changes, options.format))
    else:
        print(plain_script(changes, options.format))
    return 0
