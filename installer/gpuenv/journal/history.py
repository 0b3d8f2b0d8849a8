"""The lock on an environment, recovery after a crash, and the finished changes that `undo` can reverse."""

import contextlib
import json
import os
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

from gpuenv.errors import GpuenvError
from gpuenv.journal import log, snapshots
from gpuenv.journal.log import Journal
from gpuenv.model.prefix import OWN_FOLDER
from gpuenv.records import SCHEMA

PENDING = f"{OWN_FOLDER}/pending"
HISTORY = f"{OWN_FOLDER}/history"
KEPT_CHANGES = 3
_RESULT_FILE = "result.json"
_DISCARDED = f"{OWN_FOLDER}/discarded"


@contextlib.contextmanager
def locked(prefix: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    path = prefix / OWN_FOLDER / "lock"
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise GpuenvError(
            f"another gpuenv is changing {prefix}", "Wait until it has finished, then try again."
        ) from None
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        lock.release()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not cut a rollback short."""
    main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main else ()
    before = [signal.signal(number, signal.SIG_IGN) for number in signals]
    try:
        yield
    finally:
        for number, handler in zip(signals, before, strict=True):
            signal.signal(number, handler)


def is_pending(prefix: Path) -> bool:
    return os.path.isdir(prefix / PENDING)


def roll_back(prefix: Path) -> Journal:
    """Reverse the pending change. The caller holds the lock."""
    record = log.read_journal(prefix / PENDING)
    with uninterrupted():
        log.run_backwards(prefix, prefix / PENDING, record)
        (prefix / PENDING / log.JOURNAL_FILE).unlink(missing_ok=True)
        snapshots.remove(prefix / PENDING)
    return record


def remove_empty_folders(prefix: Path, created: int) -> None:
    own = prefix / OWN_FOLDER
    for folder in (prefix / HISTORY, *[own, *own.parents][: max(created, 1)]):
        with contextlib.suppress(OSError):
            folder.rmdir()


def recover(prefix: Path) -> str | None:
    """Reverse a change that was cut short, if there is one, and return its command."""
    if not is_pending(prefix):
        return None
    with locked(prefix):
        if not is_pending(prefix):
            return None
        _refuse_if_altered(
            prefix,
            _written_since_the_crash(prefix),
            f"Move them away, or remove {prefix / PENDING} to keep the environment as it is.",
        )
        record = roll_back(prefix)
    remove_empty_folders(prefix, record.created)
    return record.command or "gpuenv"


def archive(prefix: Path) -> None:
    """Turn the pending change into history. The rename is the commit."""
    pending, history = prefix / PENDING, prefix / HISTORY
    result = {"schema": SCHEMA, "files": _stamps(prefix, log.read_journal(pending))}
    (pending / _RESULT_FILE).write_text(json.dumps(result))
    history.mkdir(exist_ok=True)
    earlier = _changes(prefix)
    entry = history / str(int(earlier[-1].name) + 1 if earlier else 1)
    with uninterrupted():
        os.rename(pending, entry)
        snapshots.remove(entry / "scratch")
        for old in earlier[: max(len(earlier) + 1 - KEPT_CHANGES, 0)]:
            snapshots.remove(prefix / _DISCARDED)
            os.rename(old, prefix / _DISCARDED)  # Half a deleted change must never look like a whole one.
        snapshots.remove(prefix / _DISCARDED)


def undo_last(prefix: Path) -> str | None:
    """Reverse the last change, finished or interrupted. Returns its command, or None if there is none."""
    if interrupted := recover(prefix):
        return interrupted
    if not _changes(prefix):
        return None
    with locked(prefix):
        entry = _changes(prefix)[-1]
        record = log.read_journal(entry)
        try:
            then = dict(json.loads((entry / _RESULT_FILE).read_bytes())["files"])
        except (OSError, ValueError, LookupError, TypeError):
            raise GpuenvError(
                f"{entry / _RESULT_FILE} is damaged", f"Nothing was changed. Move {entry} away to go on without it."
            ) from None
        now = _stamps(prefix, record)
        altered = sorted(path for path in then.keys() | now.keys() if then.get(path) != now.get(path))
        _refuse_if_altered(
            prefix, altered, "Undoing would lose that work. Reverse it first, or leave the environment as it is."
        )
        os.rename(entry, prefix / PENDING)
        roll_back(prefix)
    remove_empty_folders(prefix, record.created)
    return record.command


def _changes(prefix: Path) -> list[Path]:
    return sorted(
        (path for path in (prefix / HISTORY).glob("*") if path.name.isdigit()), key=lambda path: int(path.name)
    )


def _refuse_if_altered(prefix: Path, altered: list[str], hint: str) -> None:
    if altered:
        shown = "".join(f"\n  {prefix / path}" for path in altered[:5]) + (
            f"\n  and {len(altered) - 5} more" if altered[5:] else ""
        )
        raise GpuenvError(
            f"files that gpuenv's last change touched have been altered since:{shown}", f"Nothing was changed. {hint}"
        )


def _touched_files(prefix: Path, record: Journal) -> Iterator[tuple[str, os.stat_result]]:
    """Every file now at or below a path that the change filled or emptied. Bytecode comes and goes freely."""
    pending = list(
        {step[2] if step[0] == "place" else step[1] for step in record.steps() if step[0] in ("place", "keep")}
    )
    while pending:
        path = pending.pop()
        if "__pycache__" not in path:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status = os.lstat(f"{prefix}/{path}")
                if status.st_mode & 0o170000 == 0o040000:
                    pending += (f"{path}/{name}" for name in os.listdir(f"{prefix}/{path}"))
                else:
                    yield path, status


def _stamps(prefix: Path, record: Journal) -> dict[str, str]:
    return {path: f"{status.st_size} {status.st_mtime_ns}" for path, status in _touched_files(prefix, record)}


def _written_since_the_crash(prefix: Path) -> list[str]:
    record = log.read_journal(prefix / PENDING)
    # What another program was writing when it was killed cannot be told from later work.
    if not record.batches or record.steps()[-1][0] == "watch":
        return []
    last_entry = (prefix / PENDING / log.JOURNAL_FILE).stat().st_mtime_ns
    return sorted(
        path for path, status in _touched_files(prefix, record) if last_entry < status.st_mtime_ns <= status.st_ctime_ns
    )
