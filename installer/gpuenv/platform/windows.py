"""The `Platform` of Windows."""

import ctypes
import msvcrt
import os
import re
import signal
import sys
from collections.abc import Mapping
from ctypes import wintypes
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from gpuenv.platform import windows_children, windows_files
from gpuenv.platform.layouts import WINDOWS

assert sys.platform == "win32"

start_group = windows_children.start_group
end_group = windows_children.end_group
read_output = windows_children.read_output
close_output = windows_children.close_output
decode_output = windows_children.decode_output
status_of = windows_children.status_of
describe_crash = windows_children.describe_crash
hand_over_to = windows_children.hand_over_to
join_command = windows_children.join_command
long_path = windows_files.long_path
path_limit = windows_files.path_limit
rename = windows_files.rename
remove_tree = windows_files.remove_tree
listed_sizes = windows_files.listed_sizes
users_of = windows_files.users_of

LAYOUT = WINDOWS
STOP_SIGNALS: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
UNAVAILABLE: tuple[str, ...] = ("conda", "packs", "bundles", "self-update")
CAN_FORK = False
HAS_LINKS = False
_ESCAPE_SEQUENCES = 0x4
_MACHINES = {"win-amd64": "x86_64", "win-arm64": "aarch64", "win32": "x86"}


def identity() -> tuple[str, str]:
    """The processor is the one that this Python is built for, since that decides the wheels."""
    import sysconfig

    return "Windows", _MACHINES.get(sysconfig.get_platform(), sysconfig.get_platform())


def release() -> str:
    return ".".join(map(str, sys.getwindowsversion()[:3]))


def glibc() -> str | None:
    return None


def group_of(status: os.stat_result) -> tuple[str, bool]:
    return "", False


def process_limit(name: str) -> int:
    return -1


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "")


def usable_cpus() -> int:
    return os.cpu_count() or 1


def hard_link(source: Path, target: Path) -> None:
    os.link(source, target)


def copy_owner(model: os.stat_result, path: Path) -> None:
    """A new file takes its permissions from its folder."""


def hold_shared(path: str) -> None:
    """An open file can be neither renamed nor removed."""
    os.open(path, os.O_RDONLY)


def sync_file_system(folder: Path) -> None:
    """Only an administrator may flush a volume. NTFS journals the renames, and doctor finds emptied files."""


def can_run_from(folder: Path) -> bool:
    return True


def system_library_folders(environ: Mapping[str, str]) -> list[Path]:
    return [Path(environ.get("SYSTEMROOT", r"C:\Windows"), "System32")]


def path_of_url(url: str) -> str:
    """Its host, if it has one, is a network share's."""
    parts = urlsplit(url)
    if parts.netloc not in ("", "localhost"):
        return os.path.normpath(f"//{parts.netloc}{unquote(parts.path)}".replace("\\", "/"))
    return os.path.normpath(re.sub(r"^/(?=[A-Za-z]:)", "", unquote(parts.path)))


def is_terminal(stream: IO[str]) -> bool:
    """`isatty` is true for NUL too."""
    return stream.isatty() and _console_mode(stream) is not None


def shows_colour(terminal: IO[str]) -> bool:
    """The classic console reads escape sequences only when it is told to."""
    mode = (_console_mode(terminal) or 0) | _ESCAPE_SEQUENCES
    return bool(ctypes.windll.kernel32.SetConsoleMode(_handle_of(terminal), mode))


def _console_mode(stream: IO[str]) -> int | None:
    mode = wintypes.DWORD()
    return mode.value if ctypes.windll.kernel32.GetConsoleMode(_handle_of(stream), ctypes.byref(mode)) else None


def _handle_of(stream: IO[str]) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
