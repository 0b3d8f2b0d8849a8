"""The files that an index's page lists, as JSON or as HTML."""

import contextlib
import json
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.urls import file_name

_TEXT_KEYS = ("filename", "url", "requires-python", "upload-time")


class ListedFile(NamedTuple):
    name: str
    link: str
    """As written, and so maybe relative to the page."""
    is_yanked: bool = False
    requires_python: str = ""
    uploaded: str = ""
    """The day, where the index tells it."""

    def allows(self, python: str) -> bool:
        """Installers pass over a range that they cannot read, such as `>=3.6.*`."""
        try:
            return SpecifierSet(self.requires_python).contains(python, prereleases=True)
        except InvalidSpecifier:
            return True


class _Links(HTMLParser):
    """Gives each link the keys that the JSON form has."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, object]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        facts = {name.removeprefix("data-"): value for name, value in attrs}
        if link := facts.get("href"):
            self.found.append({**facts, "url": link, "yanked": "yanked" in facts})


def files_on(page: str) -> Iterator[ListedFile]:
    """What cannot be understood is left out."""
    for facts in _entries(page):
        with contextlib.suppress(ValueError, AttributeError):
            name, link, python, time = (str(facts.get(key) or "") for key in _TEXT_KEYS)
            yield ListedFile(name or file_name(link), link, bool(facts.get("yanked")), python, time[:10])


def _entries(page: str) -> list[dict[str, object]]:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return list(json.loads(page)["files"])
    links = _Links()
    with contextlib.suppress(AssertionError):  # How html.parser refuses a broken declaration.
        links.feed(page)
    return links.found
