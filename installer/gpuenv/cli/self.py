import argparse
import os
import sys
from pathlib import Path

from gpuenv.apply.updating import update
from gpuenv.cli.availability import refuse_if_unavailable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("update",), help="run the bootstrap again, from where this copy came")
    parser.add_argument("--from", dest="origin", metavar="PLACE", help="an install.sh, a clone, a wheel or a git URL")


def run(options: argparse.Namespace) -> int:
    refuse_if_unavailable("self-update")
    return update(Path(sys.prefix), options.origin, os.environ)
