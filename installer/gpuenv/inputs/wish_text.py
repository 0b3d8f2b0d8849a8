"""One requirement as people write it: a name, a path, a URL or a wheel."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from gpuenv.environment.distributions import normalise
from gpuenv.errors import Refusal
from gpuenv.model.wishes import Wish
from gpuenv.privacy import expanded, without_credentials
from gpuenv.textfiles import read_toml
from gpuenv.urls import file_name

_URL = re.compile(r"(?:[a-z]+\+)?[a-z]+://|file:", re.IGNORECASE)
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")


def parse_wish(text: str, editable: bool = False, base: Path = Path()) -> Wish:
    """Paths count from `base`, which for pip is the working folder. A `${VARIABLE}` in a URL stays as it is."""
    text = text.strip()
    if _URL.match(expanded(text)):
        return _from_url(text, editable)
    if " @ " not in text and "://" not in text and (editable or _looks_like_a_path(text)):
        return _from_path(os.path.join(base, os.path.expanduser(text)), editable)
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise Refusal(
            f"{without_credentials(text)[:120]!r} is not a requirement: {str(error).splitlines()[0]}",
            "Write a name, `name==1.2`, a URL, or a path that starts with ./",
        ) from None
    wish = Wish(
        normalise(requirement.name),
        tuple(sorted(map(normalise, requirement.extras))),
        str(requirement.specifier).lower(),
        str(requirement.marker or ""),
    )
    if not requirement.url or _is_condas_build_folder(requirement.url):
        return wish
    return replace(parse_wish(requirement.url, editable, base), name=wish.name, extras=wish.extras, marker=wish.marker)


def _is_condas_build_folder(url: str) -> bool:
    """`pip freeze` in a conda environment names the folder that each package was once built in."""
    found = re.fullmatch(r"file://(/.*_\d{10,}/work)(/.*)?", url)
    return bool(found and not os.path.exists(found[1]))


def _looks_like_a_path(text: str) -> bool:
    head = re.split(r"[;\[]", text)[0].strip()
    return head.startswith((".", "~")) or "/" in head or head.endswith(_ARCHIVES)


def _trimmings(text: str, separator: str) -> tuple[str, Wish]:
    """The place itself, and its extras and marker."""
    place, _, marker = text.partition(separator)
    found = re.fullmatch(r"(.*?)(\[[\w\s,.-]*\])?", place.strip(), re.DOTALL)
    assert found
    return found[1], replace(parse_wish(f"x{found[2] or ''}{';' if marker else ''}{marker}"), name="")


def _from_url(text: str, editable: bool) -> Wish:
    url, wish = _trimmings(text, "; ")
    if url.startswith("file:") and "#" not in url and os.path.isdir(folder := unquote(urlsplit(url).path)):
        return replace(_from_path(folder, editable), extras=wish.extras, marker=wish.marker)
    egg = re.search(r"[#&]egg=([\w.-]+)", url)
    return _named_by_file(replace(wish, name=normalise(egg[1]) if egg else "", location=url.replace(" ", "%20")))


def _from_path(text: str, editable: bool) -> Wish:
    place, wish = (text, Wish()) if os.path.exists(text) else _trimmings(text, ";")
    path = Path(os.path.abspath(os.path.expanduser(place)))
    if not path.exists():
        raise Refusal(f"{path} does not exist", "Check the path. It counts from the working folder.")
    wish = replace(wish, location=path.as_uri(), editable=editable and path.is_dir())
    if not path.is_dir():
        return _named_by_file(wish)
    if (path / "pyproject.toml").exists():
        return replace(wish, name=normalise(str(read_toml(path / "pyproject.toml").get("project", {}).get("name", ""))))
    if not (path / "setup.py").exists():
        raise Refusal(f"{path} has no pyproject.toml or setup.py", "Name a project's folder, or a file of it with -r.")
    return wish


def _named_by_file(wish: Wish) -> Wish:
    try:
        name, version, _, _ = parse_wheel_filename(file_name(expanded(wish.location)))
    except ValueError:
        return wish
    return replace(wish, name=name, specifier=f"=={version}")
