"""All of one command's changes to an environment: they happen together or not at all."""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gpuenv.errors import GpuenvError
from gpuenv.journal import history, log, snapshots
from gpuenv.journal.log import Step
from gpuenv.journal.obstacles import refuse_if_in_use, refuse_if_too_deep
from gpuenv.journal.outside import record_edit, reverse_edits
from gpuenv.journal.stamps import files_below, record_stamps, stamps_below
from gpuenv.journal.strangers import find_strangers, unlisted, written_during_watch
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.platform import PLATFORM
from gpuenv.records import SCHEMA


def disk_full(place: object) -> GpuenvError:
    return GpuenvError(
        f"there is no space left for {place}",
        "The environment is as it was. Free some space, or choose other disks with --env and UV_CACHE_DIR.",
    )


@contextlib.contextmanager
def transaction(prefix: Path, command: str) -> Iterator["Transaction"]:
    changes = Transaction(prefix, command)
    try:
        with changes._lock:
            try:
                yield changes
                if changes.changed:
                    PLATFORM.sync_file_system(prefix)
                    history.archive(prefix, command)
            finally:
                with history.uninterrupted():
                    changes._roll_back_if_pending()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(prefix) from None
        raise GpuenvError(
            f"cannot change {error.filename or prefix}: {error.strerror}",
            "The environment is as it was. Check the folder's permissions, or choose another with --env.",
        ) from None
    finally:
        if changes._created is not None:
            history.remove_empty_folders(prefix, changes._created)


class Transaction:
    """Begins at the first write, so a run with nothing to do touches nothing and needs no write access."""

    def __init__(self, prefix: Path, command: str) -> None:
        self.prefix = prefix
        self.changed = False
        self._command = command
        self._folder = prefix / history.PENDING
        self._lock = contextlib.ExitStack()
        self._numbers = itertools.count()
        self._created: int | None = None
        self._begun = False
        self._shares_the_folder = False
        self._originals: list[str] = []

    def _roll_back_if_pending(self) -> None:
        if not self._begun or not history.is_pending(self.prefix):
            return
        try:
            record = log.read_journal(self._folder)
            saved = written_during_watch(self.prefix, record) if self._shares_the_folder else []
            found = find_strangers(self.prefix, self._folder, record)
            reverse_edits(self.prefix, self._folder, force=True, originals=self._originals)
            history.roll_back(self.prefix, [*saved, *found.altered, *found.new])
        except OSError as error:
            raise GpuenvError(
                f"the change failed, and so did reversing it: {error.filename}: {error.strerror}",
                "The environment is half applied. Remove that obstacle, then run `gpuenv undo`.",
            ) from None

    def _begin(self) -> None:
        if self._begun:
            return
        refuse_if_too_deep(self.prefix)
        own = self.prefix / OWN_FOLDER
        self._created = sum(not folder.exists() for folder in (own, *own.parents))
        own.mkdir(parents=True, exist_ok=True)
        self._lock.enter_context(history.locked(self.prefix))
        if history.is_pending(self.prefix):
            raise GpuenvError(
                f"a change to {self.prefix} was interrupted just now", "Run the command again to recover."
            )
        self._begun = True
        (self._folder / "kept").mkdir(parents=True)
        (self._folder / "scratch").mkdir()
        record_stamps(self._folder, {})
        log.append(self._folder, {"schema": SCHEMA, "command": self._command, "created": self._created})

    def scratch(self) -> Path:
        """A new path on the environment's file system, for preparing what will be placed."""
        self._begin()
        return self._folder / "scratch" / str(next(self._numbers))

    def _step(self, action: str, *paths: Path) -> Step:
        return [action, *(path.relative_to(self.prefix).as_posix() for path in paths)]

    def _keep(self, path: Path) -> Step:
        return self._step("keep", path, self._folder / "kept" / str(next(self._numbers)))

    def _run(self, steps: list[Step]) -> None:
        if steps:
            self._begin()
            refuse_if_in_use(self.prefix, (step[1] for step in steps if step[0] in ("keep", "rmdir")))
            self._stamp((step[1], step[2]) for step in steps if step[0] == "place")
            log.append(self._folder, steps)
            self.changed = True
            for step in steps:
                log.perform(self.prefix, step)

    def _stamp(self, moves: Iterable[tuple[str, str]]) -> None:
        if stamps := stamps_below(self.prefix, moves):
            record_stamps(self._folder, stamps)

    def _clearing(self, path: Path) -> list[Step]:
        """File by file, because overlayfs cannot rename a folder that comes from an image layer."""
        if not snapshots.is_folder(path):
            return [self._keep(path)] if snapshots.exists(path) else []
        return [
            *(step for entry in snapshots.entries(path) for step in self._clearing(entry)),
            self._step("rmdir", path),
        ]

    def remove(self, paths: Iterable[Path], tidy_below: Path | None = None) -> None:
        """Also removes the folders below `tidy_below` that this leaves empty."""
        paths = list(dict.fromkeys(paths))
        self._run([step for path in paths for step in self._clearing(path)])
        parents = {parent for path in paths for parent in path.parents if tidy_below in parent.parents}
        emptied: set[Path] = set()
        for folder in sorted(parents, reverse=True):
            if snapshots.is_folder(folder) and emptied.issuperset(snapshots.entries(folder)):
                emptied.add(folder)
        self._run([self._step("rmdir", folder) for folder in sorted(emptied, reverse=True)])

    def place(self, source: Path, target: Path) -> None:
        """Put a prepared file or folder where `target` is."""
        missing = [self._step("mkdir", folder) for folder in reversed(target.parents) if not folder.exists()]
        self._run([*missing, *self._clearing(target), self._step("place", source, target)])

    def merge(self, source: Path, target: Path) -> None:
        """Add a prepared folder's contents to `target`, replacing the files that are in both."""

        def steps(source: Path, target: Path) -> list[Step]:
            if snapshots.is_folder(source) and target.is_dir():
                return [step for entry in snapshots.entries(source) for step in steps(entry, target / entry.name)]
            return [*self._clearing(target), self._step("place", source, target)]

        self._run(steps(source, target))

    def write(self, path: Path, content: str | bytes, mode: int | None = None) -> None:
        data = os.fsencode(content)
        if path.is_file():
            if path.read_bytes() == data:
                return
            mode = mode or path.stat().st_mode & 0o777
        draft = self.scratch()
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT, mode or 0o666), "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        self.place(draft, path)

    def edit_outside(self, path: Path, before: str | None, after: str) -> None:
        """Change one of a project's TOML files, so that reversing this change reverses that too.

        `before` is the file's exact text, or None if it does not exist. A `*.lock` file is restored only if nothing
        has changed it since; any other is merged.
        """
        if after != before:
            self._begin()
            self.changed = True
            self._originals.append(before or "")
            record_edit(self.prefix, path, before, after)

    def link(self, path: Path, target: str) -> None:
        if not (path.is_symlink() and os.readlink(path) == target):
            draft = self.scratch()
            draft.symlink_to(target)
            self.place(draft, path)

    @contextlib.contextmanager
    def watch(self, folder: Path, shared: bool = False, listed: Callable[[], Iterable[str]] = tuple) -> Iterator[None]:
        """Let another program change `folder`, and journal what it did. `shared`: the user may be at work there too.

        `listed` then gives the files that the program accounts for, besides those in conda's records.
        """
        self._shares_the_folder = shared
        self._begin()
        snapshot = self._folder / "kept" / str(next(self._numbers))
        snapshots.take(folder, snapshot, self.prefix)
        log.append(self._folder, [self._step("watch", folder, snapshot)])
        yield
        steps = list(self._steps_since(folder, snapshot))
        added = set(files_below(self.prefix, (step[2] for step in steps if step[0] == "place")))
        theirs = set(unlisted(self.prefix, added.difference(listed()))) if shared else set()
        steps = [step for step in steps if step[0] != "place" or step[2] not in theirs]
        self._stamp((file, file) for file in added - theirs)
        log.append(self._folder, [*steps, ["watched"]])
        self.changed |= bool(steps)
        snapshots.drop_all_but(snapshot, {self.prefix / step[2] for step in steps if step[0] == "keep"})

    def _steps_since(self, folder: Path, snapshot: Path) -> Iterator[Step]:
        """The steps that would have turned the snapshot into the folder as it is now."""
        for kind, path in snapshots.differences(folder, snapshot, self.prefix):
            if kind == "added":
                yield self._step("place", self.scratch(), folder / path)
            elif kind == "removed":
                yield self._step("keep", folder / path, snapshot / path)
            else:
                yield self._step("rmdir", folder / path)
