"""The edit of a Poetry project: gpuenv's pins have a group of their own, and the user's entries stay."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from poetry.core.version.markers import parse_marker

from gpuenv.environment.distributions import normalise
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.poetry import python_range
from gpuenv.model.project import OWN_GROUP, Project
from gpuenv.solve.projects.documents import open_documents, replace_own_indexes, texts_of
from gpuenv.solve.projects.pins import ProjectPin, elsewhere, index_names, narrowed, where_they_hold
from gpuenv.solve.solution import Solution
from gpuenv.tomledit import inline, table_at


def poetry_texts(project: Project, solution: Solution, pins: Sequence[ProjectPin]) -> dict[Path, str]:
    """The project's files with gpuenv's part."""
    documents = open_documents(project)
    poetry, marker = table_at(documents[project.file], "tool", "poetry"), where_they_hold(solution, _pythons(project))
    names = index_names(pin.index for pin in pins if not (pin.index or "").endswith(".whl"))
    for entries, key in list(_users_entries(poetry)):
        _make_room(entries, key, {pin.name: pin for pin in pins}.get(normalise(key)), marker)
    group = table_at(poetry, "group", OWN_GROUP, "dependencies")
    wanted = {pin.name: _entry(pin, names, marker) for pin in pins}
    for name in [name for name in group if name not in wanted]:
        del group[name]
    group.update({name: inline(**entry) for name, entry in wanted.items() if group.get(name) != entry})
    replace_own_indexes(poetry, "source", [{"name": n, "url": url, "priority": "explicit"} for url, n in names.items()])
    return texts_of(project, documents)


def _pythons(project: Project) -> str:
    return python_range(project).specifier


def _entry(pin: ProjectPin, names: Mapping[str, str], marker: str) -> dict[str, object]:
    entry: dict[str, object] = {"version": str(pin.requirement.specifier) or "*"}
    if pin.index and pin.index.endswith(".whl"):
        entry = {"url": pin.index}
    elif pin.index:
        entry["source"] = names[pin.index]
    if pin.requirement.extras:
        entry["extras"] = sorted(pin.requirement.extras)
    return entry | {"markers": marker}


def _users_entries(poetry: Any) -> Iterator[tuple[Any, str]]:
    groups = (group for name, group in poetry.get("group", {}).items() if name != OWN_GROUP)
    for owner, key in ((poetry, "dependencies"), (poetry, "dev-dependencies"), *((g, "dependencies") for g in groups)):
        yield from ((owner[key], name) for name in owner.get(key, ()))


def _make_room(entries: Any, key: str, pin: ProjectPin | None, marker: str) -> None:
    """Poetry takes a package from one place. So where the user names another, that goes on serving other systems."""
    tables = entries[key] if isinstance(entries[key], list) else [entries[key]]
    for table in (table for table in tables if isinstance(table, dict)):
        if str(table.get("source")).startswith(OWN_GROUP):  # An earlier release's pin, in place of the user's range.
            del table["source"]
            table["version"] = "*"
        elif pin and (pin.index or pin.name in FRAMEWORK.family) and _names_a_place_on_linux(table):
            _split(entries, key, table, marker)


def _names_a_place_on_linux(table: Mapping[str, Any]) -> bool:
    if table.keys().isdisjoint(("source", "url")) or table.get("platform", "linux") != "linux":
        return False
    markers = table.get("markers", "")
    systems = parse_marker(markers).only("sys_platform", "platform_system")
    is_narrowed = "sys_platform != 'linux'" in markers
    return not is_narrowed and systems.validate({"sys_platform": "linux", "platform_system": "Linux"})


def _split(entries: Any, key: str, table: Any, marker: str) -> None:
    """The user's range goes on counting here, without its source and build tag."""
    here = {name: value for name, value in table.unwrap().items() if name not in ("source", "url")}
    here |= {
        "version": str(here.get("version", "*")).partition("+")[0],
        "markers": narrowed(here.get("markers"), marker),
    }
    table["markers"] = narrowed(table.get("markers"), elsewhere(marker))
    if not isinstance(entries[key], list):
        entries[key] = tomlkit.array().multiline(True)
        entries[key].append(inline(**table.unwrap()))
    entries[key].append(inline(**here))
