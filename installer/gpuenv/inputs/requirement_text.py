"""One requirement as people write it: a name, a path, a URL or a wheel."""

import os
import re
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from gpuenv.environment.distributions import normalise
from gpuenv.errors import Refusal
from gpuenv.model.requested import Requested
from gpuenv.platform import PLATFORM
from gpuenv.privacy import expanded, without_credentials
from gpuenv.textfiles import read_toml
from gpuenv.urls import file_name

_URL = re.compile(r"(?:[a-z]+\+)?[a-z]+://|file:", re.IGNORECASE)
_ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")


def parse_requirement(text: str, editable: bool = False, base: Path = Path()) -> Requested:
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
    requested = Requested(
        normalise(requirement.name),
        tuple(sorted(map(normalise, requirement.extras))),
        str(requirement.specifier).lower(),
        str(requirement.marker or ""),
    )
    if not requirement.url or _is_condas_build_folder(requirement.url):
        return requested
    return replace(
        parse_requirement(requirement.url, editable, base),
        name=requested.name,
        extras=requested.extras,
        marker=requested.marker,
    )


def _is_condas_build_folder(url: str) -> bool:
    """`pip freeze` in a conda environment names the folder that each package was once built in."""
    found = re.fullmatch(r"file://(/.*_\d{10,}/work)(/.*)?", url)
    return bool(found and not os.path.exists(found[1]))


def _looks_like_a_path(text: str) -> bool:
    head = re.split(r"[;\[]", text)[0].strip()
    return head.startswith((".", "~")) or "/" in head or os.sep in head or head.endswith(_ARCHIVES)


def _trimmings(text: str, separator: str) -> tuple[str, Requested]:
    """The place itself, and its extras and marker."""
    place, _, marker = text.partition(separator)
    found = re.fullmatch(r"(.*?)(\[[\w\s,.-]*\])?", place.strip(), re.DOTALL)
    assert found
    return found[1], replace(parse_requirement(f"x{found[2] or ''}{';' if marker else ''}{marker}"), name="")


def _from_url(text: str, editable: bool) -> Requested:
    url, requested = _trimmings(text, "; ")
    if url.startswith("file:") and "#" not in url and os.path.isdir(folder := PLATFORM.path_of_url(url)):
        return replace(_from_path(folder, editable), extras=requested.extras, marker=requested.marker)
    egg = re.search(r"[#&]egg=([\w.-]+)", url)
    return _named_by_file(replace(requested, name=normalise(egg[1]) if egg else "", location=url.replace(" ", "%20")))


def _from_path(text: str, editable: bool) -> Requested:
    place, requested = (text, Requested()) if os.path.exists(text) else _trimmings(text, ";")
    path = Path(os.path.abspath(os.path.expanduser(place)))
    if not path.exists():
        raise Refusal(f"{path} does not exist", "Check the path. It counts from the working folder.")
    requested = replace(requested, location=path.as_uri(), editable=editable and path.is_dir())
    if not path.is_dir():
        return _named_by_file(requested)
    if (path / "pyproject.toml").exists():
        return replace(
            requested, name=normalise(str(read_toml(path / "pyproject.toml").get("project", {}).get("name", "")))
        )
    if not (path / "setup.py").exists():
        raise Refusal(f"{path} has no pyproject.toml or setup.py", "Name a project's folder, or a file of it with -r.")
    return requested


def _named_by_file(requested: Requested) -> Requested:
    try:
        name, version, _, _ = parse_wheel_filename(file_name(expanded(requested.location)))
    except ValueError:
        return requested
    return replace(requested, name=name, specifier=f"=={version}")
