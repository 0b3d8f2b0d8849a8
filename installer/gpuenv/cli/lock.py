import argparse
import os
import re
import sys
from pathlib import Path

from gpuenv.cli.common import add_env, path_to_read, warn
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import require_state
from gpuenv.errors import Refusal
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.packs.locking import lock_text
from gpuenv.workflows.gathering import gather


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument(
        "--output", "-o", metavar="FILE", default="pylock.toml", help="default: pylock.toml; - prints it"
    )


def run(options: argparse.Namespace) -> int:
    path, file = path_to_read(options), Path(os.path.abspath(os.path.expanduser(options.output)))
    require_state(read_prefix(path))
    file = file / "pylock.toml" if file.is_dir() else file
    if options.output != "-":
        _check_place(file)
    with showing_progress() as progress:
        text, warnings = lock_text(gather(path, Goal(), System()), file.parent, progress)
    warn(*warnings)
    if options.output == "-":
        sys.stdout.buffer.write(text.encode())  # TOML is UTF-8, whatever the console is.
        return 0
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", newline="\n")
        os.replace(draft, file)
    finally:
        draft.unlink(missing_ok=True)
    show(
        f"Wrote {file}. `gpuenv install -r {file.name}` makes this environment again; uv and pip install its packages."
    )
    return 0


def _check_place(file: Path) -> None:
    if not file.parent.is_dir():
        raise Refusal(f"{file.parent} is no folder", "Make it, or name another file with -o.")
    if not re.fullmatch(r"pylock(\.[^.]+)?\.toml", file.name):
        warn(f"uv and pip read a lock only if it is called pylock.toml or pylock.NAME.toml, not {file.name}")
    if file.is_file() and file.stat().st_size and b"lock-version" not in file.read_bytes():
        raise Refusal(f"{file} exists, and is no lock", "Nothing was written. Name another file with -o.")
