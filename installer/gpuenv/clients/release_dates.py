"""A project's releases on the user's default index, with their upload dates where the index tells them."""

import contextlib
import tempfile
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import NamedTuple

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from gpuenv.clients.index_pages import ListedFile, files_on
from gpuenv.clients.uv import default_index
from gpuenv.progress import Progress

_LIMIT_MB = 64
_JSON_FIRST = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


class Release(NamedTuple):
    version: Version
    uploaded: date | None
    has_wheel: bool
    """For this Python, and not yanked."""


class Releases:
    def __init__(self, prefix: Path, environ: Mapping[str, str], python: str) -> None:
        self._prefix, self._environ, self._python = prefix, environ, python
        self._known: dict[str, list[Release]] = {}

    def of(self, name: str) -> list[Release]:
        """Oldest first. Raises a GpuenvError if the index cannot be reached."""
        if name not in self._known:
            self._known[name] = read_releases(self._page(name), self._python)
        return self._known[name]

    def _page(self, name: str) -> str:
        from gpuenv.clients.downloads import Downloader, NotFound  # Its HTTP client is slow to import.

        url = f"{default_index(self._prefix, self._environ).rstrip('/')}/{name}/"
        downloader = Downloader(self._prefix, self._environ, Progress(), accept=_JSON_FIRST)
        with tempfile.TemporaryDirectory(prefix="gpuenv-") as folder, contextlib.suppress(NotFound):
            downloader.fetch(f"{url}index.html" if url.startswith("file:") else url, Path(folder, "page"), _LIMIT_MB)
            return Path(folder, "page").read_text(encoding="utf-8", errors="replace")
        return ""


def read_releases(page: str, python: str) -> list[Release]:
    """From a project's page, as JSON or HTML. Files that cannot be understood are left out."""
    dates: dict[Version, list[date]] = {}
    with_wheel = set()
    for file in files_on(page):
        with contextlib.suppress(ValueError):
            version = (parse_wheel_filename if file.name.endswith(".whl") else parse_sdist_filename)(file.name)[1]
            dates.setdefault(version, [])
            if _is_usable_wheel(file, python):
                with_wheel.add(version)
            dates[version].append(date.fromisoformat(file.uploaded))
    return [Release(version, min(dates[version], default=None), version in with_wheel) for version in sorted(dates)]


def _is_usable_wheel(file: ListedFile, python: str) -> bool:
    """The platform is left to uv."""
    if file.is_yanked or not file.name.endswith(".whl") or not file.allows(python):
        return False
    own = "cp" + "".join(python.split(".")[:2])
    tags = parse_wheel_filename(file.name)[3]
    return any(tag.interpreter == own or tag.interpreter.startswith("py3") or tag.abi == "abi3" for tag in tags)
