"""What posix.py and windows.py each provide."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, Protocol

from gpuenv.platform.layouts import Layout

if TYPE_CHECKING:
    from subprocess import Popen

POLL_S = 0.2


class FileUser(NamedTuple):
    path: str
    program: str
    """Empty if the system does not tell."""


class Platform(Protocol):
    """Both are modules, and import what only some commands need where it is used: `run` must start at once."""

    LAYOUT: Layout
    STOP_SIGNALS: tuple[int, ...]
    """Those that ask a program to end, which a change answers by rolling back."""
    UNAVAILABLE: tuple[str, ...]
    """The features that gpuenv refuses here."""
    CAN_FORK: bool
    HAS_LINKS: bool
    """Whether every user may make symbolic links."""

    def identity(self) -> tuple[str, str]:
        """The system and the processor, such as ("Linux", "aarch64") or ("Windows", "x86_64")."""

    def release(self) -> str:
        """The kernel's version."""

    def glibc(self) -> str | None:
        """Its version, where the C library is that one."""

    def group_of(self, status: os.stat_result) -> tuple[str, bool]:
        """The name of a file's group, and whether this user is a member while this process is not yet."""

    def process_limit(self, name: str) -> int:
        """This process's limit of such a name as NOFILE. Negative where there is none."""

    def host_name(self) -> str: ...

    def usable_cpus(self) -> int: ...

    def start_group(
        self, command: Sequence[str | Path], environ: Mapping[str, str] | None, cwd: Path | None, tied: bool
    ) -> "Popen[bytes]":
        """A child with piped output that Ctrl-C does not reach. A `tied` one ends even if gpuenv is killed."""

    def end_group(self, child: "Popen[bytes]") -> None:
        """End it, and all that it has started."""

    def read_output(self, child: "Popen[bytes]", deadline: float) -> Iterator[tuple[IO[bytes], bytes]]:
        """What it writes and the pipe that it writes to, until it ends or the monotonic deadline passes."""

    def close_output(self, child: "Popen[bytes]") -> None: ...

    def decode_output(self, data: bytes) -> str:
        """A child's output as text, whose lines end in a line feed."""

    def status_of(self, child: "Popen[bytes]") -> int | None:
        """None while it runs, and negative after a crash."""

    def describe_crash(self, status: int) -> str: ...

    def hand_over_to(self, command: Sequence[str], environ: Mapping[str, str]) -> int:
        """Run the user's command in gpuenv's place, found on the PATH of `environ`. Its status is gpuenv's."""

    def join_command(self, words: Sequence[str]) -> str:
        """A command as the user would type it."""

    def hard_link(self, source: Path, target: Path) -> None:
        """A second name for a file, or for a symbolic link itself."""

    def copy_owner(self, model: os.stat_result, path: Path) -> None: ...

    def hold_shared(self, path: str) -> None:
        """Mark a file as in use until this process ends."""

    def sync_file_system(self, folder: Path) -> None:
        """Have the disk hold what was written below this folder."""

    def can_run_from(self, folder: Path) -> bool:
        """Whether programs and libraries in this folder may be executed."""

    def system_library_folders(self, environ: Mapping[str, str]) -> list[Path]:
        """Where the loader looks without being told."""

    def long_path(self, path: str | Path) -> str:
        """The same path, in the form that works at any length."""

    def path_limit(self) -> int | None:
        """The most characters that a path may have for ordinary programs."""

    def rename(self, source: Path, target: Path) -> None:
        """It replaces a file at the target."""

    def remove_tree(self, folder: Path) -> None: ...

    def listed_sizes(self) -> Callable[[str], int | None]:
        """Tells the sizes of many files, where a folder's listing holds them. A size there may be out of date."""

    def users_of(self, paths: Iterable[str]) -> list[FileUser]:
        """What keeps these files from being replaced now."""

    def path_of_url(self, url: str) -> str:
        """The path in a file URL."""

    def is_terminal(self, stream: IO[str]) -> bool: ...

    def shows_colour(self, terminal: IO[str]) -> bool: ...
