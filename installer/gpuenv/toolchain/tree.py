"""The description of a folder of links and small files, such as a toolkit root."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

WRAPPER_MARK = "# Written by gpuenv."


@dataclass(frozen=True)
class Link:
    target: Path | str


@dataclass(frozen=True)
class Text:
    text: str
    executable: bool = False


@dataclass(frozen=True)
class Built:
    """A file that `make` produces. It is made again only when something else in the tree changes."""

    make: Callable[[Path], None]


Tree = dict[str, Link | Text | Built]


def wrapper(program: Path | str, *flags: str, before: str = "") -> Text:
    """A script rather than a link, for programs that find their parts from the path they were called by."""
    return Text(f'#!/bin/sh\n{WRAPPER_MARK}\n{before}exec {shlex.join([str(program), *flags])} "$@"\n', executable=True)


def is_wrapper(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1 << 16 and WRAPPER_MARK.encode() in path.read_bytes()


def entries(folder: Path) -> list[Path]:
    """A vendor folder's contents, less what only makes it a Python package."""
    listed = sorted(folder.iterdir()) if folder.is_dir() else []
    return [entry for entry in listed if entry.name not in ("__init__.py", "__pycache__")]


def linker_names(libraries: list[str]) -> dict[str, str]:
    """`libX.so` for each `libX.so.N`. Wheels cannot hold links, and `-lX` needs that name."""
    versioned = sorted((name for name in libraries if ".so." in name), key=len, reverse=True)
    return {name.partition(".so.")[0] + ".so": name for name in versioned}
