import argparse
import os
from pathlib import Path

from gpuenv.catalog.loader import load_recipes
from gpuenv.cli.availability import refuse_if_unavailable
from gpuenv.cli.common import add_env, path_to_read, warn
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.environment.facts import read_environment
from gpuenv.environment.state import require_state
from gpuenv.host.system import System
from gpuenv.packs.writing import write_pack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("out", metavar="OUT", help="a new or empty folder")


def run(options: argparse.Namespace) -> int:
    refuse_if_unavailable("packs")
    environment, out = read_environment(path_to_read(options)), Path(os.path.abspath(os.path.expanduser(options.out)))
    require_state(environment.prefix)
    with showing_progress() as progress:
        warnings = write_pack(environment, out, System().glibc() or "", load_recipes(), os.environ, progress)
    for text in warnings:
        warn(text)
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    show(f"Wrote {out} ({size / 1e6:.0f} MB). Install it with `gpuenv install --from-pack`.")
    return 0
