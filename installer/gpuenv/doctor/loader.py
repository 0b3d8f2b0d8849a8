"""Ask the real dynamic loader. In its tracing mode it maps files and runs none of their code."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuenv import processes
from gpuenv.facts.extensions import wheel_library_folders
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK

_LOADERS = ("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1")


class Trace(NamedTuple):
    loaded: set[Path]
    not_found: set[str]


def trace(libraries: Iterable[Path], search_path: Iterable[str | Path]) -> Trace:
    """What loading these would bring in, given this LD_LIBRARY_PATH."""
    loader = next(path for path in _LOADERS if Path(path).exists())
    variables = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_LIBRARY_PATH": ":".join(map(str, search_path))}
    said = "".join(processes.run([loader, library], timeout=10, environ=variables).stdout for library in libraries)
    return Trace(set(map(Path, re.findall(r"=> (.+) \(0x", said))), set(re.findall(r"(\S+) => not found", said)))


def library_folders(inspection: Inspection) -> list[Path]:
    """The framework's, and those of the vendors' wheels."""
    site = inspection.prefix.site
    return [site / FRAMEWORK.library_folder, *wheel_library_folders(site, inspection.recipes)] if site else []


def entry_points(inspection: Inspection) -> list[Path]:
    """The framework's libraries through which the rest is loaded."""
    site = inspection.prefix.site
    return [file for pattern in FRAMEWORK.entry_points for file in site.glob(pattern)] if site else []
