"""How one vendor's toolkits are found and read."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpuenv.host.system import System
from gpuenv.model.host import Toolkit
from gpuenv.model.vendors import BackendName

LIBRARY_FOLDERS = ("lib64", "lib", "lib/*-linux-gnu")


class ToolkitKind(NamedTuple):
    backend: BackendName
    compiler: str
    home_variables: tuple[str, ...]
    """The variables by which builds find the toolkit."""
    other_variables: Mapping[str, str]
    """Further ones that point into it, each with the pattern of what follows the toolkit's own path."""
    usual_places: tuple[str, ...]
    """Patterns. Builds fall back on the first."""
    wheel_folders: tuple[str, ...]
    root_of: Callable[[System, str, float], str]
    """The toolkit behind a compiler on PATH, which is often a link, a wrapper or a Python launcher."""
    inspect: Callable[[System, Toolkit, float], Toolkit]
    """Fills in its version, parts and targets, and its layout where that is the vendor's own."""


def find_parts(system: System, root: str, wanted: dict[str, tuple[tuple[str, ...], str]]) -> dict[str, str]:
    """For each part, the first of its possible folders that holds its telling file."""
    parts = {}
    for part, (folders, file) in wanted.items():
        hits = (hit for folder in folders for hit in system.find(root, f"{folder}/{file}"))
        if hit := next(filter(system.exists, hits), None):
            parts[part] = hit.rsplit("/", file.count("/") + 1)[0]
    return parts


def roots_above(system: System, compiler: str) -> tuple[str, str]:
    """The folder above the compiler's `bin`: as it was named, and with links followed."""
    return os.path.dirname(os.path.dirname(compiler)), os.path.dirname(os.path.dirname(system.resolve(compiler)))
