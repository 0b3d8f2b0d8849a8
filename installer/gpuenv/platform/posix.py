"""The `Platform` of Linux."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gpuenv.platform.layouts import POSIX
from gpuenv.platform.protocol import POLL_S, FileUser

assert sys.platform != "win32"
if TYPE_CHECKING:
    from subprocess import Popen

LAYOUT = POSIX
STOP_SIGNALS: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
UNAVAILABLE: tuple[str, ...] = ()
CAN_FORK = True
HAS_LINKS = True
_PR_SET_PDEATHSIG = 1


def identity() -> tuple[str, str]:
    return os.uname().sysname, os.uname().machine


def release() -> str:
    return os.uname().release


def glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
    except (ValueError, OSError):
        return None


def group_of(status: os.stat_result) -> tuple[str, bool]:
    import grp
    import pwd

    group = next((entry for entry in grp.getgrall() if entry.gr_gid == status.st_gid), None)
    if not group:
        return "", False
    user = next((entry.pw_name for entry in pwd.getpwall() if entry.pw_uid == os.getuid()), None)
    return group.gr_name, user in group.gr_mem and group.gr_gid not in os.getgroups()


def process_limit(name: str) -> int:
    import resource

    return resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0]


def host_name() -> str:
    return os.uname().nodename


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def start_group(
    command: Sequence[str | Path], environ: Mapping[str, str] | None, cwd: Path | None, tied: bool
) -> "Popen[bytes]":
    from subprocess import DEVNULL, PIPE, Popen

    return Popen(
        command,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        env=environ,
        cwd=cwd,
        start_new_session=True,
        preexec_fn=_dying_with_the_parent() if tied else None,
    )


def _dying_with_the_parent() -> Callable[[], object]:
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def end_group(child: "Popen[bytes]") -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


def read_output(child: "Popen[bytes]", deadline: float) -> Iterator[tuple[IO[bytes], bytes]]:
    import selectors

    with selectors.DefaultSelector() as selector:
        for pipe in filter(None, (child.stdout, child.stderr)):
            selector.register(pipe, selectors.EVENT_READ, pipe)
        while selector.get_map() and (left := deadline - time.monotonic()) > 0:
            ready = selector.select(min(left, POLL_S))
            if not ready and child.poll() is not None:
                return  # Only a grandchild still holds the pipes.
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    yield key.data, chunk
                else:
                    selector.unregister(key.fileobj)


def close_output(child: "Popen[bytes]") -> None:
    for pipe in filter(None, (child.stdout, child.stderr)):
        pipe.close()


def decode_output(data: bytes) -> str:
    return data.decode(errors="replace")


def status_of(child: "Popen[bytes]") -> int | None:
    return child.poll()


def describe_crash(status: int) -> str:
    return str(signal.strsignal(-status))


def hand_over_to(command: Sequence[str], environ: Mapping[str, str]) -> int:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would pass that on.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environ)


def join_command(words: Sequence[str]) -> str:
    import shlex

    return shlex.join(words)


def hard_link(source: Path, target: Path) -> None:
    os.link(source, target, follow_symlinks=False)


def copy_owner(model: os.stat_result, path: Path) -> None:
    os.chown(path, model.st_uid, model.st_gid)


def hold_shared(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def sync_file_system(folder: Path) -> None:
    """One call covers all of a change's files, and unlike `os.sync` waits for no other disk or network mount."""
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(descriptor)


def can_run_from(folder: Path) -> bool:
    return not os.statvfs(folder).f_flag & os.ST_NOEXEC


def system_library_folders(environ: Mapping[str, str]) -> list[Path]:
    return [Path(root, name) for root in ("/", "/usr") for name in (f"lib/{identity()[1]}-linux-gnu", "lib64", "lib")]


def long_path(path: str | Path) -> str:
    return os.fspath(path)


def path_limit() -> int | None:
    return None


def rename(source: Path, target: Path) -> None:
    os.rename(source, target)


def remove_tree(folder: Path) -> None:
    import shutil

    shutil.rmtree(folder)


def listed_sizes() -> Callable[[str], int | None]:
    return lambda path: None


def users_of(paths: Iterable[str]) -> list[FileUser]:
    return []


def path_of_url(url: str) -> str:
    from urllib.parse import unquote, urlsplit

    return unquote(urlsplit(url).path)


def is_terminal(stream: IO[str]) -> bool:
    return stream.isatty()


def shows_colour(terminal: IO[str]) -> bool:
    return True
