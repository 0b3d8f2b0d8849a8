"""Find what reversing a change would destroy although gpuenv did not write it, and move it out of the way."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.environment.distributions import Distribution, all_records, allows, matches, normalise
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import GpuenvError
from gpuenv.journal import log, snapshots
from gpuenv.journal.log import Journal
from gpuenv.journal.stamps import files_below, has_stamp, read_stamps
from gpuenv.model.prefix import OWN_FOLDER

RESCUE = f"{OWN_FOLDER}/rescued"
RESULT_FILE = "result.json"
# What `uv venv`, conda and `rocm-sdk init` write without listing it.
_UNLISTED = (
    "pyvenv.cfg",
    "CACHEDIR.TAG",
    ".gitignore",
    ".lock",
    "lib64",
    "bin/python*",
    "bin/pydoc*",
    "bin/*activate*",
    "Scripts/python*",
    "Scripts/pydoc*",
    "Scripts/*activate*",
    "*/_virtualenv.p*",
    "conda-meta/*",
    "*_sdk_devel/*",
)


class Strangers(NamedTuple):
    altered: list[str]
    """Files of the change that hold something else now."""
    new: list[str]
    """Files that have appeared where the change would be reversed."""
    packages: list[Distribution]
    """Installed since, over the change's own or inside its folders."""


def find_strangers(prefix: Path, folder: Path, record: Journal, read_contents: bool = True) -> Strangers:
    """`folder` is the change's own. Paths are relative to the environment."""
    placed, emptied = _performed(prefix, record)
    stamps = read_stamps(folder)
    if stamps is None:
        return Strangers(_altered_by_time(prefix, folder, record, {*placed, *emptied}), [], [])
    ours = set(files_below(prefix, placed)) & stamps.keys()
    altered = [path for path in ours if read_contents and not has_stamp(f"{prefix}/{path}", stamps[path])]
    # Where names ignore case, a release may have replaced a file with one that is spelt otherwise.
    alike = set(map(os.path.normcase, ours))
    others = {path for path in files_below(prefix, {*placed, *emptied}) if os.path.normcase(path) not in alike}
    altered, new = sorted([*altered, *(others & emptied)]), sorted(others - emptied)
    return Strangers(altered, new, _packages_since(prefix, record, {*altered, *new}) if read_contents else [])


def moved_by_reversal(prefix: Path, record: Journal) -> Iterator[str]:
    """The files and folders that reversing the change would move."""
    placed, _ = _performed(prefix, record)
    yield from placed.union(files_below(prefix, placed))


def _performed(prefix: Path, record: Journal) -> tuple[set[str], set[str]]:
    """The paths that the change has filled, and those that it has emptied or is about to fill."""
    placed: set[str] = set()
    emptied: set[str] = set()
    untouched: set[str] = set()
    for action, *paths in record.steps():
        if action == "keep":
            (emptied if snapshots.exists(prefix / paths[1]) else untouched).add(paths[0])
        elif action == "place" and not snapshots.exists(prefix / paths[0]):
            placed.add(paths[1])
        elif action == "place" and paths[1] not in untouched and not _holds_any(prefix, paths[1], untouched):
            emptied.add(paths[1])
    return placed, emptied


def _holds_any(prefix: Path, folder: str, paths: set[str]) -> bool:
    return not paths.isdisjoint(files_below(prefix, [folder]))


def _altered_by_time(prefix: Path, folder: Path, record: Journal, paths: Iterable[str]) -> list[str]:
    now = {path: os.lstat(prefix / path) for path in files_below(prefix, paths)}
    if not (folder / RESULT_FILE).exists():
        last_entry = (folder / log.JOURNAL_FILE).stat().st_mtime_ns if record.batches else 0
        return sorted(path for path, status in now.items() if last_entry < status.st_mtime_ns <= status.st_ctime_ns)
    try:
        then = dict(json.loads((folder / RESULT_FILE).read_bytes())["files"])
    except (OSError, ValueError, LookupError, TypeError):
        raise GpuenvError(
            f"{folder / RESULT_FILE} is damaged", f"Nothing was changed. Move {folder} away to go on without it."
        ) from None
    return sorted(path for path, s in now.items() if str(then.get(path))[:-9] != f"{s.st_size} {s.st_mtime_ns}"[:-9])


def records_in(record: Journal, action: str) -> dict[str, str]:
    """The distributions that the change placed, or kept, with their versions."""
    paths = (step[2 if action == "place" else 1] for step in record.steps() if step[0] == action)
    found = (re.search(r"site-packages/([^/-]+)-([^/-]+)\.dist-info(/|$)", path) for path in paths)
    return {normalise(match[1]): match[2] for match in found if match}


def _packages_since(prefix: Path, record: Journal, strange: set[str]) -> list[Distribution]:
    own = {*records_in(record, "place").items(), *records_in(record, "keep").items()}
    names, files = {name for name, _ in own}, {prefix / path for path in strange}
    return [
        dist
        for dist in all_records(read_prefix(prefix).site)
        if (dist.name in names and (dist.name, dist.version) not in own)
        or (files and not files.isdisjoint(dist.files()))
    ]


def written_during_watch(prefix: Path, record: Journal) -> list[str]:
    """Where another program was stopped midway: the new files that are not known to be its own."""
    steps = record.steps()
    if not steps or steps[-1][0] != "watch":
        return []
    differences = snapshots.differences(prefix / steps[-1][1], prefix / steps[-1][2], prefix)
    added = (Path(steps[-1][1], path).as_posix() for kind, path in differences if kind == "added")
    return unlisted(prefix, files_below(prefix, added))


def unlisted(prefix: Path, files: Iterable[str]) -> list[str]:
    """Those that no installer accounts for."""
    listed = {file for package in read_conda_packages(prefix).values() for file in package.files}
    return sorted(path for path in files if path not in listed and not matches(path, _UNLISTED))


def rescue(prefix: Path, paths: Iterable[str], record: Journal) -> Path | None:
    """Returns the folder that they were moved to. It lies beside an environment that is about to go."""
    present = [path for path in dict.fromkeys(paths) if snapshots.exists(prefix / path)]
    if not present:
        return None
    home = prefix.with_name(f"{prefix.name}-rescued") if record.made_the_environment else prefix / RESCUE
    folder = next(f for number in itertools.count(1) if not (f := home / str(number)).exists())
    for path in present:
        snapshots.make_folders((folder / path).parent)
        log.move(prefix / path, folder / path)
    return folder


def rescue_packages(prefix: Path, packages: Iterable[Distribution]) -> list[str]:
    """Their files, so that each leaves whole."""
    files = (file for dist in packages for file in (*dist.files(), *dist.info.rglob("*")) if prefix in file.parents)
    return [file.relative_to(prefix).as_posix() for file in files if not snapshots.is_folder(file)]


def dependants(prefix: Path, folder: Path, record: Journal) -> list[str]:
    """The needs of packages installed since that undoing would leave unmet."""
    place, leaving, returning = read_prefix(prefix), records_in(record, "place"), records_in(record, "keep")
    since = int((folder / log.JOURNAL_FILE).stat().st_mtime)
    later = [d for d in all_records(place.site) if d.name not in leaving and d.info.stat().st_mtime >= since]
    return [
        f"{dist.name} {dist.version} needs {need.name}{need.specifier}"
        for dist in later
        for need in dist.requirements(place.python or "")
        if (name := normalise(need.name)) in leaving and not (name in returning and allows(need, returning[name]))
    ]
