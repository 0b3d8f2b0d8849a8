import argparse
import os

from gpuenv.activation.shells import plain_script
from gpuenv.cli.common import add_env, path_to_read, print_json
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state_file import activation_to_use
from gpuenv.host.amd import node_order
from gpuenv.host.system import System


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--format", choices=("sh", "fish", "dotenv", "json"), default="sh", help="default: sh")


def run(options: argparse.Namespace) -> int:
    activation = activation_to_use(read_prefix(path_to_read(options)))
    changes = activation.changes(os.environ, node_order(System()))
    if options.format == "json":
        variables = {name: value for name, value in changes.items() if value is not None}
        print_json({"variables": variables, "cleared": [name for name in changes if name not in variables]})
    else:
        print(plain_script(changes, options.format))
    return 0
