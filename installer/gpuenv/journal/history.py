"""The lock on an environment, recovery after a crash, and the finished changes that `undo` can reverse."""

import contextlib
import errno
import itertools
import os
import re
import shutil
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gpuenv.errors import GpuenvError
from gpuenv.journal import log, report, snapshots
from gpuenv.journal.log import Journal
from gpuenv.journal.obstacles import refuse_if_in_use
from gpuenv.journal.outside import reverse_edits
from gpuenv.journal.stamps import files_below
from gpuenv.journal.strangers import (
    Strangers,
    dependants,
    find_strangers,
    moved_by_reversal,
    rescue,
    rescue_packages,
    written_during_watch,
)
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.platform import PLATFORM
from gpuenv.wording import some_of

PENDING = f"{OWN_FOLDER}/pending"
HISTORY = f"{OWN_FOLDER}/history"
KEPT_CHANGES = 3
_DISCARDED = "discarded"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(prefix: Path) -> Iterator[None]:
    """On a file system without locks, as some NFS mounts are, a file's mere presence is the lock."""
    from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

    path = prefix / OWN_FOLDER / "lock"
    lock: BaseFileLock = FileLock(path, timeout=0)
    try:
        try:
            lock.acquire()
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            lock = SoftFileLock(path.with_suffix(".soft"), timeout=0.2)
            lock.acquire()
    except Timeout:
        stale = f" If none is running, remove {lock.lock_file}." if isinstance(lock, SoftFileLock) else ""
        raise GpuenvError(
            f"another gpuenv is changing {prefix}", f"Wait until it has finished, then try again.{stale}"
        ) from None
    try:
        with _shared_like(prefix):
            yield
    finally:
        _remove_and_release(path, lock.release)


def _remove_and_release(path: Path, release: Callable[[], None]) -> None:
    """Windows removes no open file, and so cannot take it from under the next holder either."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        release()
        with contextlib.suppress(OSError):
            path.unlink()
    release()


@contextlib.contextmanager
def _shared_like(prefix: Path) -> Iterator[None]:
    """In an environment that a group may write to, what one member makes the next must be able to replace."""
    before = os.umask(0o077)
    os.umask(before & ~0o070 if prefix.stat().st_mode & 0o020 else before)
    try:
        yield
    finally:
        os.umask(before)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut a rollback short."""
    main = threading.current_thread() is threading.main_thread()
    signals = PLATFORM.STOP_SIGNALS if main else ()
    before = [signal.signal(number, signal.SIG_IGN) for number in signals]
    try:
        yield
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)


def is_pending(prefix: Path) -> bool:
    return os.path.isdir(prefix / PENDING)


def is_half_applied(prefix: Path) -> bool:
    """A pending change that has only downloaded or built so far has not touched the environment."""
    try:
        return is_pending(prefix) and bool(log.read_journal(prefix / PENDING).steps())
    except FileNotFoundError:
        return False  # It has just ended.
    except (GpuenvError, OSError):
        return True


def refuse_if_half_applied(prefix: Path) -> None:
    """For commands that only read."""
    if is_half_applied(prefix):
        raise GpuenvError(
            f"{prefix} is half applied: a change to it is running or was interrupted",
            f"Wait for it to end, or reverse it with `gpuenv undo --env {PLATFORM.join_command([str(prefix)])}`.",
        )


def roll_back(prefix: Path, rescued: Iterable[str] = ()) -> Journal:
    """Reverse the pending change inside the environment, after moving these files out of its way.

    The caller holds the lock, and has reversed the change's edits outside: those may be refused, so they come first.
    """
    with uninterrupted():
        record = log.read_journal(prefix / PENDING)
        _rescue(prefix, rescued, record)
        log.run_backwards(prefix, prefix / PENDING, record)
        (prefix / PENDING / log.JOURNAL_FILE).unlink(missing_ok=True)
        _discard(prefix / PENDING)
        if record.made_the_environment:
            (prefix / ".lock").unlink(missing_ok=True)  # uv's, which would keep uv from using the folder again.
    return record


def _rescue(prefix: Path, paths: Iterable[str], record: Journal) -> None:
    paths = list(paths)
    if folder := rescue(prefix, paths, record):
        report.REMARKS.append(f"files that gpuenv did not write were moved to {folder}: {some_of(paths)}")
    for info in {prefix / found[0] for path in paths if (found := re.match(r".*\.dist-info", path))}:
        if not any(files_below(info, ["."])):
            snapshots.remove(info)


def _discard(folder: Path) -> None:
    """It gets another name first: half a deleted change must never look like a whole one."""
    aside = next(f for n in itertools.count() if not (f := folder.with_name(f"{_DISCARDED}-{n}")).exists())
    PLATFORM.rename(folder, aside)
    for left in folder.parent.glob(f"{_DISCARDED}*"):
        shutil.rmtree(PLATFORM.long_path(left), ignore_errors=True)
    if aside.exists():
        report.REMARKS.append(f"{aside} is no longer needed, and could not be removed; its owner can remove it")


def remove_empty_folders(prefix: Path, created: int) -> None:
    own = prefix / OWN_FOLDER
    for folder in (prefix / HISTORY, *[own, *own.parents][: max(created, 1)]):
        with contextlib.suppress(OSError):
            folder.rmdir()


def recover(prefix: Path, force: bool = False) -> str | None:
    """Reverse a change that was cut short, if there is one, and return its command."""
    if not is_pending(prefix):
        return None
    with locked(prefix):
        if not is_pending(prefix):
            return None
        record = log.read_journal(prefix / PENDING)
        refuse_if_in_use(prefix, moved_by_reversal(prefix, record))
        during_watch = written_during_watch(prefix, record)
        found = find_strangers(prefix, prefix / PENDING, record)
        # What another program was writing when it was killed is restored from its snapshot.
        if not force and record.steps() and record.steps()[-1][0] != "watch":
            _refuse_if_altered(prefix, [*found.altered, *(str(d.info.relative_to(prefix)) for d in found.packages)])
        with uninterrupted():
            reverse_edits(prefix, prefix / PENDING, force)
            roll_back(prefix, [*during_watch, *_all_of(prefix, found)])
    remove_empty_folders(prefix, record.created)
    return record.command or "gpuenv"


def _all_of(prefix: Path, found: Strangers) -> list[str]:
    return [*found.altered, *found.new, *rescue_packages(prefix, found.packages)]


def archive(prefix: Path, command: str) -> None:
    """Turn the pending change into history. The rename is the commit, and what follows it is only tidying."""
    (prefix / HISTORY).mkdir(exist_ok=True)
    earlier = changes_in(prefix)
    entry = prefix / HISTORY / str(int(earlier[-1].name) + 1 if earlier else 1)
    with uninterrupted():
        # Emptied first, since a step counts as done where its source is gone.
        snapshots.remove(prefix / PENDING / "scratch")
        PLATFORM.rename(prefix / PENDING, entry)
        report.STANDING.append(command)
        try:
            forget(earlier[: max(len(earlier) + 1 - KEPT_CHANGES, 0)])
        except OSError as error:
            report.REMARKS.append(f"the change is made, but old history stays: {error.filename}: {error.strerror}")


def forget(entries: Iterable[Path]) -> None:
    """These changes can then no longer be undone. The caller holds the lock."""
    for entry in entries:
        _discard(entry)


def undo_last(prefix: Path, force: bool = False) -> str | None:
    """Reverse the last change, finished or interrupted. Returns its command, or None if there is none."""
    if interrupted := recover(prefix, force):
        return interrupted
    if not changes_in(prefix):
        return None
    with locked(prefix):
        entry = changes_in(prefix)[-1]
        record = log.read_journal(entry)
        refuse_if_in_use(prefix, moved_by_reversal(prefix, record))
        found, unmet = find_strangers(prefix, entry, record), dependants(prefix, entry, record)
        if not force:
            _refuse_if_needed(unmet)
            _refuse_if_altered(
                prefix, [*found.altered, *found.new, *(str(d.info.relative_to(prefix)) for d in found.packages)]
            )
        with uninterrupted():
            reverse_edits(prefix, entry, force)
            _rescue(prefix, _all_of(prefix, found), record)
            PLATFORM.rename(entry, prefix / PENDING)
            roll_back(prefix)
            report.STANDING.append("undo")
        report.REMARKS.extend(f"{need}, which is no longer met" for need in unmet)
    remove_empty_folders(prefix, record.created)
    return record.command


def changes_in(prefix: Path) -> list[Path]:
    """The finished changes, oldest first."""
    return sorted(
        (path for path in (prefix / HISTORY).glob("*") if path.name.isdigit()), key=lambda path: int(path.name)
    )


def _refuse_if_needed(unmet: list[str]) -> None:
    if unmet:
        raise GpuenvError(
            "\n  ".join(["undoing would remove what packages installed since need:", *unmet]),
            "Nothing was changed. Uninstall those first, or pass --force to `gpuenv undo`.",
        )


def _refuse_if_altered(prefix: Path, altered: list[str]) -> None:
    if not altered:
        return
    shown = [*(str(prefix / path) for path in altered[:5]), *([f"and {len(altered) - 5} more"] if altered[5:] else [])]
    raise GpuenvError(
        "\n  ".join(["files that gpuenv's last change touched have been altered since:", *shown]),
        f"Nothing was changed. `gpuenv undo --force --env {PLATFORM.join_command([str(prefix)])}` moves them to "
        "a rescue folder, and then reverses the change.",
    )
