"""PyPI's own rules for caching, told to uv.

A proxy often drops the headers that carry them. uv then fetches every page and builds every source package anew on
each of a solve's runs, which takes seconds where a fraction of one would do.
"""

import contextlib
import functools
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv import processes
from gpuenv.errors import GpuenvError

_SETTINGS = """[[index]]
url = {url}
default = true
cache-control = {{ api = "max-age=600", files = "max-age=365000000, immutable" }}
"""
_CACHE_VARIABLES = ("UV_CACHE_DIR", "UV_NO_CACHE")


def pypi_address(variables: Mapping[str, str]) -> str:
    """The one that uv has. `variables` are those that uv runs with."""
    kept = (item for item in variables.items() if not item[0].startswith("UV_") or item[0] in _CACHE_VARIABLES)
    return _asked_of_uv(tuple(sorted(kept)))


@functools.cache
def _asked_of_uv(variables: tuple[tuple[str, str], ...]) -> str:
    from uv import find_uv_bin

    options = ("--emit-index-url", "--no-header", "--offline", f"--python={sys.executable}")
    command = [find_uv_bin(), "--no-config", "pip", "compile", "-", *options]
    outcome = processes.run(command, timeout=None, environ=dict(variables))
    if not outcome.ok:
        raise GpuenvError(f"uv does not start: {outcome.stderr.strip()}", "Nothing was changed.", outcome.stderr)
    return outcome.stdout.split()[1]


@contextlib.contextmanager
def pypi_caching(variables: Mapping[str, str]) -> Iterator[list[str]]:
    """uv's options for it. They take the place of its settings files, and name PyPI as the default index."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder:
        file = Path(folder, "uv.toml")
        file.write_text(_SETTINGS.format(url=json.dumps(pypi_address(variables))), encoding="utf-8")
        yield [f"--config-file={file}"]
