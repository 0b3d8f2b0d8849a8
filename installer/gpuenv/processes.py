"""Child processes with a deadline. Vendor tools and libraries hang and crash, so they all run here."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from concurrent.futures import Executor

_KEPT_BYTES = 4 << 20
_POLL_S = 0.2
_PR_SET_PDEATHSIG = 1


_RUNNING: set[int] = set()
OBSERVERS: list[Callable[[Sequence[str | Path]], None]] = []
"""Each is told of every command before it starts."""


class Outcome(NamedTuple):
    status: int | None
    """None when the deadline passed; negative for a signal; 127 when the program could not start."""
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
            return f"it crashed ({signal.strsignal(-self.status)}) {text}".strip()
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
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environ,
                cwd=cwd,
                start_new_session=True,
                preexec_fn=_tied_to_gpuenv() if timeout is None else None,
            )
            _RUNNING.add(self._process.pid)
        except OSError as error:
            self._unstarted = Outcome(127, stderr=f"cannot run {command[0]}: {error.strerror}")

    def wait(self, on_stderr_line: Callable[[str], None] | None = None) -> Outcome:
        """Until it ends or its deadline passes. What it has said by now is read even if that has passed already."""
        if not self._process:
            return self._unstarted
        return _collect(self._process, max(self._deadline, time.monotonic() + _POLL_S), on_stderr_line)

    @property
    def status(self) -> int | None:
        """None while it runs."""
        return self._process.poll() if self._process else self._unstarted.status

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._process:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        _RUNNING.discard(self._process.pid)
        # A process stuck inside a driver call cannot die yet; waiting for it would hang gpuenv too.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)
        for pipe in filter(None, (self._process.stdout, self._process.stderr)):
            pipe.close()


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
    """Threads that wait for children. Ctrl-C reaches only the main thread, so leaving the block ends those children."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for group in list(_RUNNING):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(group, signal.SIGKILL)


def _tied_to_gpuenv() -> Callable[[], object]:
    """An installer with no deadline must not go on writing, beside a recovery, after gpuenv is killed."""
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def _collect(
    child: "subprocess.Popen[bytes]", deadline: float, on_stderr_line: Callable[[str], None] | None
) -> Outcome:
    assert child.stdout and child.stderr
    stdout, stderr, unreported = bytearray(), bytearray(), b""
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ, stdout)
        selector.register(child.stderr, selectors.EVENT_READ, stderr)
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            ready = selector.select(min(left, _POLL_S))
            if not ready and child.poll() is not None:
                break  # Only a grandchild still holds the pipes.
            for key, _ in ready:
                chunk = os.read(key.fd, 1 << 16)
                if not chunk:
                    selector.unregister(key.fileobj)
                key.data.extend(chunk)
                del key.data[:-_KEPT_BYTES]
                if on_stderr_line and key.data is stderr:
                    *lines, unreported = (unreported + chunk).split(b"\n")
                    for line in lines:
                        on_stderr_line(line.decode(errors="replace"))
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(None if deadline == float("inf") else max(deadline - time.monotonic(), 0))
    return Outcome(child.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))
