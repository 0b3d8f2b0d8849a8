"""The requirements in a pyproject.toml or a pylock.toml."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpuenv.environment.distributions import normalise
from gpuenv.environment.interpreters import python_within
from gpuenv.errors import Refusal
from gpuenv.textfiles import read_toml, read_user_text
from gpuenv.versions import numbers

OWN_GROUP = "gpuenv"
"""The name of the dependency group and of the indexes that gpuenv writes into a project."""


def project_lines(path: Path) -> list[str]:
    """As lines of a requirements file."""
    data = read_toml(path, limit_mb=16)
    try:
        if "lock-version" in data:
            return [_locked_line(package, path.parent) for package in data.get("packages", ())]
        return [*_declared(data, path.parent), *_poetrys(data)]
    except (AttributeError, LookupError, TypeError) as error:
        raise Refusal(f"{path} does not list its dependencies in the standard form ({error})", "Correct it.") from None


def _locked_line(package: Mapping[str, Any], folder: Path) -> str:
    marker = f" ; {package['marker']}" if "marker" in package else ""
    if vcs := package.get("vcs"):
        return f"{package['name']} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}{marker}"
    if place := package.get("directory") or package.get("archive"):
        return _located(package["name"], place, folder) + marker
    return f"{package['name']}=={package['version']}{marker}"


def _located(name: str, place: Mapping[str, Any], folder: Path) -> str:
    url = place.get("url") or (folder / place["path"]).resolve().as_uri()
    return f"{'-e ' if place.get('editable') else ''}{name} @ {url}"


def _declared(data: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """Where uv is told to take one from a folder, a file or git, it comes from there and not from an index."""
    sources = {normalise(name): place for name, place in data.get("tool", {}).get("uv", {}).get("sources", {}).items()}
    for line in data.get("project", {}).get("dependencies", ()):
        name = re.split(r"[^\w.-]", line.strip())[0]
        place = sources.get(normalise(name), {})
        if "git" in place:
            revision = place.get("rev") or place.get("tag") or place.get("branch")
            yield f"{name} @ git+{place['git']}{f'@{revision}' if revision else ''}"
        elif "path" in place or "url" in place:
            yield _located(name, place, folder)
        elif "workspace" not in place:
            yield line


def _poetrys(data: Mapping[str, Any]) -> Iterator[str]:
    if "dependencies" in data.get("project", {}):
        return
    for name, entry in data.get("tool", {}).get("poetry", {}).get("dependencies", {}).items():
        table = entry if isinstance(entry, dict) else {"version": entry}
        if name != "python" and isinstance(table.get("version"), str) and not table.get("optional"):
            extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
            yield f"{name}{extras}{_poetry_range(table['version'].strip())}"


def _poetry_range(text: str) -> str:
    if text == "*":
        return ""
    if not re.match(r"[\^~]\s*\d", text):
        return f"=={text}" if text[:1].isdigit() else text
    parts = numbers(text[1:].strip())
    first_not_zero = next((n for n, part in enumerate(parts) if part), len(parts) - 1)
    moving = first_not_zero if text[0] == "^" else min(1, len(parts) - 1)
    return f">={text[1:].strip()},<{'.'.join(map(str, (*parts[:moving], parts[moving] + 1)))}"


def development_lines(path: Path) -> list[str]:
    """The dependency groups that `uv sync` installs unasked, less gpuenv's own."""
    data = read_toml(path)
    uv, groups = data.get("tool", {}).get("uv", {}), data.get("dependency-groups", {})
    chosen = uv.get("default-groups", ["dev"])
    names = groups if chosen == "all" else chosen
    lines = [line for name in names if name != OWN_GROUP for line in groups.get(name, ()) if isinstance(line, str)]
    indexes = (
        index["url"]
        for index in uv.get("index", ())
        if not str(index.get("name")).startswith(OWN_GROUP) and not index.get("default")
    )
    return [*lines, *uv.get("dev-dependencies", ()), *(f"--extra-index-url {url}" for url in indexes)]


def project_python(folder: Path) -> str | None:
    """What .python-version names, else one that requires-python allows. None if the Python at hand will do."""
    data = read_toml(folder / "pyproject.toml")
    allowed = data.get("project", {}).get("requires-python") or ""
    if poetrys := data.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python"):
        allowed = allowed or _poetry_range(poetrys)
    pinned = folder / ".python-version"
    named = re.findall(r"(?m)^\s*([^#\s]\S*)", read_user_text(pinned, 1)) if pinned.exists() else []
    return named[0] if named else python_within(allowed)
