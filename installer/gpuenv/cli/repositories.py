"""Which of a repository's files `--project` takes."""

import argparse
import os
import re
from datetime import date, timedelta
from pathlib import Path

from gpuenv.errors import Refusal
from gpuenv.inputs.dates import date_in_git, parse_as_of
from gpuenv.model.dating import NOW
from gpuenv.textfiles import read_toml
from gpuenv.wording import some_of

_FILES = ("pyproject.toml", "pylock.toml", "environment.yml", "environment.yaml", "requirements.txt", "setup.py")
_FOR_MAINTAINERS = re.compile("dev|docs?\\b|test|lint|ci\\b")
_TOOLS = ("uv", "poetry")
_STILL_WORKED_ON = timedelta(days=90)


def files_in(folder: Path) -> list[str]:
    """Those that say what it needs, the most telling first."""
    usual = [name for name in _FILES if os.path.isfile(folder / name)]
    further = _further_lists(folder)
    return further if not usual and len(further) == 1 and not _FOR_MAINTAINERS.search(further[0]) else usual


def _further_lists(folder: Path) -> list[str]:
    return sorted(file.name for file in folder.glob("requirements?*.txt") if file.is_file())


def choose_among_files(options: argparse.Namespace) -> tuple[str, ...]:
    """Where the folder holds no uv or Poetry project, `options` gets the file to read. Returns what to say."""
    folder = Path(os.path.abspath(os.path.expanduser(options.project)))
    if not folder.is_dir():
        return ()
    present, further = files_in(folder), _further_lists(folder)
    if not present:
        lists = f": {' or '.join(further)}" if further else ""
        raise Refusal(f"{folder} has none of {', '.join(_FILES)}", f"Name its list of packages with -r{lists}.")
    taken, is_list = _most_telling(present, folder, options)
    if is_list:
        _read_as_a_list(options, folder / taken)
    others = [name for name in (*present, *further) if name not in (taken, "setup.py")]
    return _what_was_read(taken, is_list, others)


def _most_telling(present: list[str], folder: Path, options: argparse.Namespace) -> tuple[str, bool]:
    """The file, and whether it is read as a list and not as a project."""
    telling = [name for name in present if name != "pyproject.toml" or _lists_packages(folder / name)]
    taken = (telling or present)[0]
    if taken != "pyproject.toml":
        return taken, True
    if not _is_old_and_unlocked(folder / taken, options):
        return taken, False
    is_empty = not read_toml(folder / taken, 64)["project"].get("dependencies")
    return telling[1] if is_empty and telling[1:] else taken, True


def _what_was_read(taken: str, is_list: bool, others: list[str]) -> tuple[str, ...]:
    said = [f"read {taken}" + (f"; -r takes {some_of(others)} instead" if others else "")]
    if is_list and taken == "pyproject.toml":
        said.append("  as a list, since it is old and has no lock; with `--as-of now` it becomes a uv project")
    return tuple(said) if is_list or others else ()


def _is_old_and_unlocked(file: Path, options: argparse.Namespace) -> bool:
    """Whether it is a repository to be run as of its day, and not a project that someone is working on."""
    data, locks = read_toml(file, 64), (folder / f"{tool}.lock" for folder in file.parents for tool in _TOOLS)
    tools = data.get("tool", {})
    if not isinstance(data.get("project"), dict) or not isinstance(tools, dict):
        return False
    if any(tool in tools for tool in _TOOLS) or any(map(os.path.exists, locks)):
        return False
    if options.as_of is not None:
        return parse_as_of(options.as_of).day != NOW
    as_of = date_in_git([file], os.environ)
    return bool(as_of and as_of.day < (date.today() - _STILL_WORKED_ON).isoformat())


def _lists_packages(file: Path) -> bool:
    """Many repositories have one only for their tools' settings."""
    data = read_toml(file, limit_mb=64)
    tools = data.get("tool", {})
    return bool(
        {"project", "dependency-groups"} & data.keys() or (isinstance(tools, dict) and {"poetry", "uv"} & tools.keys())
    )


def _read_as_a_list(options: argparse.Namespace, file: Path) -> None:
    options.project, options.found_in = None, file.parent
    if file.name != "setup.py":
        options.requirement = [*options.requirement, str(file)]
    if file.name == "setup.py" or (file.name == "pyproject.toml" and "build-system" in read_toml(file, 64)):
        options.editable = [*options.editable, str(file.parent)]
    if options.env is None and options.name is None and file.suffix not in (".yml", ".yaml"):
        options.env = str(file.parent / ".venv")
