"""Ask the real dynamic loader. In its tracing mode it maps files and runs none of their code."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuenv import processes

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


def is_in_loaders_cache(soname: str) -> bool:
    """Whether the loader finds it with no help."""
    return soname.encode() + b"\0" in loaders_cache()


@functools.cache
def loaders_cache() -> bytes:
    """The loader's own list of the system's libraries."""
    cache = Path("/etc/ld.so.cache")
    return cache.read_bytes() if cache.exists() else b""
