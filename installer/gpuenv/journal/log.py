"""The journal of one change, and running it backwards.

Every change is a rename or the making or removal of an empty folder, written down before it is made.
Each line is a batch of them, so a line cut short by a crash describes nothing that has happened.
Paths are relative to the environment.
"""

import errno
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuenv.errors import GpuenvError
from gpuenv.journal import snapshots
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.platform import PLATFORM
from gpuenv.records import SCHEMA

JOURNAL_FILE = "journal.jsonl"
Step = Sequence[str]
"""["place" or "keep", FROM, TO], ["mkdir" or "rmdir", PATH], ["watch", FOLDER, SNAPSHOT] or ["watched"]."""
_LENGTHS = {"place": 3, "keep": 3, "mkdir": 2, "rmdir": 2, "watch": 3, "watched": 1}


@dataclass(frozen=True)
class Journal:
    command: str = ""
    created: int = len(Path(OWN_FOLDER).parts)
    """How many of the folders that lead to gpuenv's own were made for this change."""
    batches: tuple[tuple[int, list[Step]], ...] = ()
    """Each with the offset at which its line starts."""

    @property
    def made_the_environment(self) -> bool:
        """Whether even the environment's folder is this change's."""
        return self.created > len(Path(OWN_FOLDER).parts)

    def steps(self) -> list[Step]:
        return [step for _, batch in self.batches for step in batch]


def append(folder: Path, record: object) -> None:
    with (folder / JOURNAL_FILE).open("ab") as stream:
        stream.write(json.dumps(record).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())


def read_journal(folder: Path) -> Journal:
    path = folder / JOURNAL_FILE
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    if not lines:
        return Journal()
    try:
        header, offset, batches = json.loads(lines[0]), len(lines[0]) + 1, []
        if header["schema"] != SCHEMA:
            raise GpuenvError(
                f"{path} has schema {header['schema']}, and this gpuenv reads {SCHEMA}", "Upgrade gpuenv."
            )
        for line in lines[1:]:
            batches.append((offset, [_checked(step) for step in json.loads(line)]))
            offset += len(line) + 1
        return Journal(str(header["command"]), int(header["created"]), tuple(batches))
    except (ValueError, LookupError, TypeError) as error:
        raise GpuenvError(
            f"the journal {path} is damaged ({error})",
            f"Nothing was changed. What that change replaced is in {folder}; move the folder away to go on without it.",
        ) from None


def _checked(step: Step) -> Step:
    if len(step) != _LENGTHS[step[0]] or any(_leads_outside(path) for path in step[1:]):
        raise ValueError(f"bad step {step}")
    return step


def _leads_outside(path: str) -> bool:
    return (
        bool(os.path.splitdrive(path)[0])
        or path.startswith(("/", os.sep))
        or ".." in path.replace(os.sep, "/").split("/")
    )


def move(source: Path, target: Path) -> None:
    try:
        PLATFORM.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # Across file systems, the target must not appear before it is whole.
        partial = target.with_name(f".{target.name}.gpuenv-partial")
        snapshots.remove(partial)
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, partial, symlinks=True)
        else:
            shutil.copy2(source, partial, follow_symlinks=False)
        os.rename(partial, target)
        snapshots.remove(source)


def perform(prefix: Path, step: Step) -> None:
    if step[0] == "mkdir":
        os.mkdir(PLATFORM.long_path(prefix / step[1]))
    elif step[0] == "rmdir":
        os.rmdir(PLATFORM.long_path(prefix / step[1]))
    else:
        move(prefix / step[1], prefix / step[2])


def run_backwards(prefix: Path, folder: Path, journal: Journal) -> None:
    """Safe to run again after an interruption, and needs no free space beyond a few folders."""
    for position, (offset, batch) in enumerate(reversed(journal.batches)):
        # A watch that is not the last line was closed, and its changes are ordinary steps.
        if batch and batch[0][0] == "watch":
            if position == 0:
                snapshots.restore(prefix / batch[0][1], prefix / batch[0][2], prefix)
        else:
            for step in reversed(batch):
                _reverse(prefix, step)
        # A closing batch is dropped only together with its watch, which would otherwise look open.
        if ["watched"] not in batch:
            os.truncate(folder / JOURNAL_FILE, offset)


def _reverse(prefix: Path, step: Step) -> None:
    if step[0] == "rmdir":
        snapshots.make_folders(prefix / step[1])
    elif step[0] == "mkdir":
        made = Path(PLATFORM.long_path(prefix / step[1]))
        snapshots.remove(made / "__pycache__")
        if made.is_dir() and not os.listdir(made):
            made.rmdir()
    elif step[0] != "watched":
        origin, now = prefix / step[1], prefix / step[2]
        # Python may have cached bytecode again where the old bytecode was.
        if snapshots.exists(now) and (not snapshots.exists(origin) or (step[0] == "keep" and origin.suffix == ".pyc")):
            snapshots.make_folders(origin.parent)
            move(now, origin)
