"""The `Platform` of Windows."""

import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

from gpuenv.platform.layouts import WINDOWS

assert sys.platform == "win32"

from gpuenv.platform.windows_children import (  # noqa: E402
    close_output,
    decode_output,
    describe_crash,
    end_group,
    hand_over_to,
    join_command,
    read_output,
    start_group,
    status_of,
)

__all__ = [
    "close_output",
    "decode_output",
    "describe_crash",
    "end_group",
    "hand_over_to",
    "join_command",
    "read_output",
    "start_group",
    "status_of",
]

LAYOUT = WINDOWS
STOP_SIGNALS: tuple[int, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
HAS_LINKS = False
_MACHINES = {"win-amd64": "x86_64", "win-arm64": "aarch64", "win32": "x86"}


def identity() -> tuple[str, str]:
    """The processor is the one that this Python is built for, since that decides the wheels."""
    import sysconfig

    return "Windows", _MACHINES.get(sysconfig.get_platform(), sysconfig.get_platform())


def release() -> str:
    return ".".join(map(str, sys.getwindowsversion()[:3]))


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
