"""The requirements in a pyproject.toml's `tool.poetry` tables."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpuenv.environment.distributions import normalise
from gpuenv.inputs.project_lines import OWN_GROUP, bound, located, with_login
from gpuenv.versions import numbers

Table = Mapping[str, Any]


def poetry_lines(data: Table, folder: Path, development: bool) -> Iterator[str]:
    """Beside `project.dependencies`, Poetry's own list only says where those come from."""
    poetry = data.get("tool", {}).get("poetry", {})
    lists = [] if "dependencies" in data.get("project", {}) else [poetry.get("dependencies", {})]
    if development:
        groups = (group for group in poetry.get("group", {}).values() if not group.get("optional"))
        lists += (poetry.get("dev-dependencies", {}), *(group.get("dependencies", {}) for group in groups))
    for name, entries in (item for listed in lists for item in listed.items() if item[0] != "python"):
        for entry in entries if isinstance(entries, list) else [entries]:
            table = entry if isinstance(entry, dict) else {"version": entry}
            if not table.get("optional"):
                yield bound(_line(name, table, folder), _sources(poetry).get(table.get("source", "")))
    for source in poetry.get("source", ()):
        if source["name"] in _sources(poetry) and source.get("priority", "primary") != "explicit":
            yield f"--extra-index-url {_sources(poetry)[source['name']]}"


def poetry_sources(data: Table) -> dict[str, str | None]:
    """The index of each package that names one."""
    poetry = data.get("tool", {}).get("poetry", {})
    entries = (item for item in poetry.get("dependencies", {}).items() if isinstance(item[1], dict))
    return {normalise(name): _sources(poetry).get(entry.get("source", "")) for name, entry in entries}


def _sources(poetry: Table) -> dict[str, str]:
    theirs = (s for s in poetry.get("source", ()) if "url" in s and not s["name"].startswith(OWN_GROUP))
    return {source["name"]: with_login(source["url"], f"POETRY_HTTP_BASIC_{source['name']}") for source in theirs}


def _line(name: str, entry: Table, folder: Path) -> str:
    name += f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    markers = [f"({entry['markers']})"] if "markers" in entry else []
    markers += [f"sys_platform == '{entry['platform']}'"] if "platform" in entry else []
    limits = re.findall(r"([<>=!~]+)([^,]+)", poetry_range(entry.get("python", "*")))
    markers += (f"python_full_version {sign} '{version}'" for sign, version in limits)
    is_placed = entry.keys() & {"git", "path", "url"}
    line = located(name, entry, folder) if is_placed else name + poetry_range(entry.get("version", "*"))
    return f"{line} ; {' and '.join(markers)}" if markers else line


def poetry_range(text: str) -> str:
    """As a standard specifier. That has no "or", so of several ranges the last counts."""
    clauses = re.findall(r"([\^~<>=!]*)\s*(\d[\w.*+!]*)", text.rpartition("|")[2])
    return ",".join(_clause(sign, version) for sign, version in clauses)


def _clause(sign: str, version: str) -> str:
    if sign not in ("^", "~"):
        return f"{'==' if sign in ('', '=') else sign}{version}"
    parts = numbers(version)
    first_not_zero = next((n for n, part in enumerate(parts) if part), len(parts) - 1)
    moving = first_not_zero if sign == "^" else min(1, len(parts) - 1)
    return f">={version},<{'.'.join(map(str, (*parts[:moving], parts[moving] + 1)))}"
