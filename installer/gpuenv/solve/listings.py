"""Which prebuilt wheels an index has, read from its page for one project."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gpuenv.clients.index_pages import ListedFile, files_on
from gpuenv.model.builds import Stack
from gpuenv.model.requested import Requested
from gpuenv.model.wheel_target import WheelTarget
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
        self._pages: dict[str, list[ListedFile]] = {}

    def best(self, index: str, requested: Requested, stack: Stack, target: WheelTarget) -> PrebuiltWheel | None:
        """The newest wheel there that fits. Raises a GpuenvError if the index cannot be reached."""
        offers = [
            wheel
            for wheel in self._wheels(index, requested.name, target, requested.specifier.startswith("=="))
            if within(str(wheel.version), requested.specifier) and tag_fits(wheel.version.local or "", stack)
        ]
        return max(offers, key=lambda offer: (not offer.version.is_prerelease, offer.version), default=None)

    def versions(self, index: str, name: str, target: WheelTarget) -> frozenset[Version]:
        """Those of which it has a wheel that installs."""
        return frozenset(wheel.version for wheel in self._wheels(index, name, target))

    def has_wheels(self, index: str, name: str) -> bool:
        """For any system at all. A login page has none."""
        return any(file.name.endswith(".whl") for file in self._files(index, name))

    def _wheels(self, index: str, name: str, target: WheelTarget, is_pinned: bool = False) -> list[PrebuiltWheel]:
        """A yanked one is for those who pin it."""
        wheels = []
        for file in (file for file in self._files(index, name) if is_pinned or not file.is_yanked):
            with contextlib.suppress(ValueError):
                found, version, _, tags = parse_wheel_filename(file.name)
                if found == name and target.accepts(tags) and file.allows(target.python):
                    wheels.append(PrebuiltWheel(version, urljoin(revealed(_page_of(index, name)), file.link)))
        return wheels

    def _files(self, index: str, name: str) -> list[ListedFile]:
        page = _page_of(index, name)
        if page not in self._pages:
            self._pages[page] = self._read(page)
        return self._pages[page]

    def _read(self, page: str) -> list[ListedFile]:
        from gpuenv.clients.downloads import Downloader, NotFound  # Its HTTP client is slow to import.

        downloader, copy = (
            Downloader(self._prefix, self._environ, Progress()),
            self._folder / f"page-{len(self._pages)}",
        )
        try:
            if page.endswith(".whl"):
                return [ListedFile(file_name(page), page)] if downloader.exists(page) else []
            downloader.fetch(
                f"{page}index.html" if page.startswith("file:") and page.endswith("/") else page, copy, _LIMIT_MB
            )
        except NotFound:
            return []
        return list(files_on(decode_text(copy.read_bytes())))


def _page_of(index: str, name: str) -> str:
    return index if index.endswith((".html", ".whl")) else f"{index.rstrip('/')}/{name}/"
