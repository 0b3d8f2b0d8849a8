"""A folder of links and empty wheels that shows uv what is installed, and what vendors offer."""

import contextlib
import html
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gpuenv.environment.distributions import Distribution
from gpuenv.urls import file_name

LAST_BUILD = "9999"
"""With the platform's most specific tag, this makes a stand-in win over a real wheel of its version."""


class StandIns:
    def __init__(self, folder: Path, wheel_tag: str) -> None:
        self.folder, self._tag = Path(tempfile.mkdtemp(dir=folder)), wheel_tag
        self._links: list[str] = []

    def add(self, name: str, version: str, requires: Iterable[str] = ()) -> None:
        """A release that has nothing but these requirements."""
        lines = (
            "Metadata-Version: 2.1",
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {r}" for r in requires),
        )
        self._write(name, version, "\n".join(lines) + "\n")

    def add_installed(self, dist: Distribution) -> None:
        """With its real requirements. One whose version no installer could match is left out."""
        with contextlib.suppress(InvalidVersion):
            self._write(dist.name, str(Version(dist.version)), dist.core_metadata)

    def link(self, url: str) -> None:
        """A real file."""
        self._links.append(url)

    def places(self) -> list[str]:
        """For --find-links."""
        page = self.folder / "links.html"
        page.write_text(
            "".join(f'<a href="{html.escape(url)}">{html.escape(file_name(url))}</a>\n' for url in self._links)
        )
        return [self.folder.as_uri(), page.as_uri()]

    def _write(self, name: str, version: str, metadata: str) -> None:
        stem = f"{name.replace('-', '_')}-{version}"
        files = {"METADATA": metadata, "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {self._tag}\n"}
        files["RECORD"] = "".join(f"{stem}.dist-info/{file},,\n" for file in (*files, "RECORD"))
        with zipfile.ZipFile(self.folder / f"{stem}-{LAST_BUILD}-{self._tag}.whl", "w") as wheel:
            for file, text in files.items():
                wheel.writestr(f"{stem}.dist-info/{file}", text)
