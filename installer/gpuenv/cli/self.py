import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuenv.apply.updating import update_command


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("update",), help="run the bootstrap again, from where this copy came")
    parser.add_argument("--from", dest="origin", metavar="PLACE", help="an install.sh, a clone, a wheel or a git URL")


def run(options: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="gpuenv-update-") as folder:
        command, variables = update_command(Path(sys.prefix), options.origin, Path(folder), os.environ)
        return subprocess.run(command, env=variables, stdin=subprocess.DEVNULL).returncode
