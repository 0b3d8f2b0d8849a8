"""Which prebuilt wheels an index has, read from its page for one project."""

import contextlib
import html
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuenv.model.builds import Stack
from gpuenv.model.requested import Requested
from gpuenv.privacy import revealed
from gpuenv.progress import Progress
from gpuenv.rules.ranges import tag_fits, within
from gpuenv.textfiles import decode_text
from gpuenv.urls import file_name

_LIMIT_MB = 32


class PrebuiltWheel(NamedTuple):
    version: Version
    url: str


class Listings:
    def __init__(self, prefix: Path, environ: Mapping[str, str], folder: Path) -> None:
        self._prefix, self._environ, self._folder = prefix, environ, folder
        self._pages: dict[str, list[str]] = {}

    def best(
        self, index: str, requested: Requested, stack: Stack, accepts: Callable[[Iterable[Tag]], bool]
    ) -> PrebuiltWheel | None:
        """The newest wheel there that fits. Raises a GpuenvError if the index cannot be reached."""
        offers = [
            wheel
            for wheel in self._wheels(index, requested.name, accepts)
            if within(str(wheel.version), requested.specifier) and tag_fits(wheel.version.local or "", stack)
        ]
        return max(offers, key=lambda offer: (not offer.version.is_prerelease, offer.version), default=None)

    def versions(self, index: str, name: str, accepts: Callable[[Iterable[Tag]], bool]) -> frozenset[Version]:
        """Those of which it has a wheel that installs."""
        return frozenset(wheel.version for wheel in self._wheels(index, name, accepts))

    def has_wheels(self, index: str, name: str) -> bool:
        """For any system at all. A login page has none."""
        return bool(self.versions(index, name, bool))

    def _wheels(self, index: str, name: str, accepts: Callable[[Iterable[Tag]], bool]) -> list[PrebuiltWheel]:
        wheels = []
        for url in self._urls(index, name):
            with contextlib.suppress(ValueError):
                found, version, _, tags = parse_wheel_filename(file_name(url))
                if found == name and accepts(tags):
                    wheels.append(PrebuiltWheel(version, url))
        return wheels

    def _urls(self, index: str, name: str) -> list[str]:
        page = index if index.endswith((".html", ".whl")) else f"{index.rstrip('/')}/{name}/"
        if page not in self._pages:
            self._pages[page] = self._read(page)
        return self._pages[page]

    def _read(self, page: str) -> list[str]:
        from gpuenv.clients.downloads import Downloader, NotFound  # Its HTTP client is slow to import.

        downloader, copy = (
            Downloader(self._prefix, self._environ, Progress()),
            self._folder / f"page-{len(self._pages)}",
        )
        try:
            if page.endswith(".whl"):
                return [page] if downloader.exists(page) else []
            downloader.fetch(
                f"{page}index.html" if page.startswith("file:") and page.endswith("/") else page, copy, _LIMIT_MB
            )
        except NotFound:
            return []
        links = re.findall(r"""href=["']([^"']+)""", decode_text(copy.read_bytes()))
        return [urljoin(revealed(page), html.unescape(link)) for link in links]
