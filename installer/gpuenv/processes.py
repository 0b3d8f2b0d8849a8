"""Child processes with a deadline. Vendor tools and libraries hang and crash, so they all run here."""

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gpuenv.platform import PLATFORM
from gpuenv.platform.protocol import POLL_S

if TYPE_CHECKING:
    from concurrent.futures import Executor

_KEPT_BYTES = 4 << 20


_RUNNING: "set[subprocess.Popen[bytes]]" = set()
OBSERVERS: list[Callable[[Sequence[str | Path]], None]] = []
"""Each is told of every command before it starts."""


class Outcome(NamedTuple):
    status: int | None
    """None when the deadline passed; negative for a signal or a crash; 127 when the program could not start."""
    stdout: str = ""
    stderr: str = ""

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def timed_out(self) -> bool:
        return self.status is None

    def complaint(self, lines: int = 6) -> str:
        """Why the child failed, in its own most telling lines."""
        if self.status is None:
            return "it did not finish in time"
        said = [line.strip() for line in f"{self.stdout}\n{self.stderr}".splitlines() if line.strip()]
        errors = [line for line in said if "error" in line.lower() or "fatal" in line.lower()]
        text = "\n".join(line[:400] for line in (errors[:lines] if len(said) > lines and errors else said[-lines:]))
        if self.status < 0:
            return f"it crashed ({PLATFORM.describe_crash(self.status)}) {text}".strip()
        return text or f"it exited with status {self.status}"


class Child:
    """Runs in its own process group from the moment it is made. Leaving the block ends that whole group."""

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        timeout: float | None,
        environ: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self._deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._process: subprocess.Popen[bytes] | None = None
        for observer in OBSERVERS:
            observer(command)
        try:
            # An installer with no deadline must not go on writing, beside a recovery, after gpuenv is killed.
            self._process = PLATFORM.start_group(command, environ, cwd, tied=timeout is None)
            _RUNNING.add(self._process)
        except OSError as error:
            self._unstarted = Outcome(127, stderr=f"cannot run {command[0]}: {error.strerror}")

    def wait(self, on_stderr_line: Callable[[str], None] | None = None) -> Outcome:
        """Until it ends or its deadline passes. What it has said by now is read even if that has passed already."""
        if not self._process:
            return self._unstarted
        return _collect(self._process, max(self._deadline, time.monotonic() + POLL_S), on_stderr_line)

    @property
    def status(self) -> int | None:
        """None while it runs."""
        return PLATFORM.status_of(self._process) if self._process else self._unstarted.status

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._process:
            return
        PLATFORM.end_group(self._process)
        _RUNNING.discard(self._process)
        # A process stuck inside a driver call cannot die yet; waiting for it would hang gpuenv too.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        PLATFORM.close_output(self._process)


def run(
    command: Sequence[str | Path],
    *,
    timeout: float | None,
    environ: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_stderr_line: Callable[[str], None] | None = None,
) -> Outcome:
    """Run `command` to its end, or to the deadline."""
    with Child(command, timeout=timeout, environ=environ, cwd=cwd) as child:
        return child.wait(on_stderr_line)


@contextlib.contextmanager
def side_by_side(threads: int | None = None) -> Iterator["Executor"]:
    """Threads that wait for children. Ctrl-C reaches only the main thread, so an exception ends those children."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        try:
            yield pool
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            end_all()
            raise


def end_all() -> None:
    """End the children of every thread."""
    for child in list(_RUNNING):
        PLATFORM.end_group(child)


def _collect(
    child: "subprocess.Popen[bytes]", deadline: float, on_stderr_line: Callable[[str], None] | None
) -> Outcome:
    stdout, stderr, unreported = bytearray(), bytearray(), b""
    for pipe, chunk in PLATFORM.read_output(child, deadline):
        kept = stdout if pipe is child.stdout else stderr
        kept.extend(chunk)
        del kept[:-_KEPT_BYTES]
        if on_stderr_line and kept is stderr:
            *lines, unreported = (unreported + chunk).split(b"\n")
            for line in lines:
                on_stderr_line(PLATFORM.decode_output(line))
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(None if deadline == float("inf") else max(deadline - time.monotonic(), 0))
    return Outcome(PLATFORM.status_of(child), *(PLATFORM.decode_output(bytes(data)) for data in (stdout, stderr)))
