"""Which of a repository's files `--project` takes."""

import argparse
import os
from pathlib import Path

from gpuenv.errors import Refusal
from gpuenv.textfiles import read_toml

_FILES = ("pyproject.toml", "pylock.toml", "environment.yml", "environment.yaml", "requirements.txt", "setup.py")


def files_in(folder: Path) -> list[str]:
    """Those that say what it needs, the most telling first."""
    return [name for name in _FILES if os.path.isfile(folder / name)]


def choose_among_files(options: argparse.Namespace) -> tuple[str, ...]:
    """Where the folder holds no uv or Poetry project, `options` gets the file to read. Returns what to say."""
    folder = Path(os.path.abspath(os.path.expanduser(options.project)))
    if not folder.is_dir():
        return ()
    present = files_in(folder)
    telling = [name for name in present if name != "pyproject.toml" or _lists_packages(folder / name)]
    if not present:
        raise Refusal(f"{folder} has none of {', '.join(_FILES)}", "Name its list of packages with -r.")
    taken = (telling or present)[0]
    if taken != "pyproject.toml":
        _read_in_its_place(options, folder / taken)
    others = [name for name in present if name != taken]
    if taken == "pyproject.toml" and not others:
        return ()
    return (f"read {taken}" + (f"; -r takes {' or '.join(others)} instead" if others else ""),)


def _lists_packages(file: Path) -> bool:
    """Many repositories have one only for their tools' settings."""
    data = read_toml(file, limit_mb=64)
    tools = data.get("tool", {})
    return bool(
        {"project", "dependency-groups"} & data.keys() or (isinstance(tools, dict) and {"poetry", "uv"} & tools.keys())
    )


def _read_in_its_place(options: argparse.Namespace, file: Path) -> None:
    options.project, options.found_in = None, file.parent
    if file.name == "setup.py":
        options.editable = [*options.editable, str(file.parent)]
    else:
        options.requirement = [*options.requirement, str(file)]
    if options.env is None and options.name is None and file.suffix not in (".yml", ".yaml"):
        options.env = str(file.parent / ".venv")
