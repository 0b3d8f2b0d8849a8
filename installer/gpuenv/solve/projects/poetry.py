"""The edit of a Poetry project: gpuenv's pins have a group of their own, and the user's entries stay."""

from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from poetry.core.version.markers import parse_marker
from tomlkit.items import InlineTable

from gpuenv.environment.distributions import name_of, normalise
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.poetry import python_range
from gpuenv.model.project import OWN_GROUP, Project
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import within
from gpuenv.solve.projects.documents import open_documents, replace_own_indexes, requirement_lists, texts_of
from gpuenv.solve.projects.pins import ProjectPin, elsewhere, index_names, narrowed, where_they_hold
from gpuenv.solve.solution import Solution
from gpuenv.tomledit import append_table, inline, table_at


def poetry_texts(
    project: Project, solution: Solution, pins: Sequence[ProjectPin], overruled: Sequence[Requested]
) -> dict[Path, str]:
    """The project's files with gpuenv's part. `overruled` are its own requirements that must give way to a pin."""
    documents, marker = open_documents(project), where_they_hold(solution, python_range(project).specifier)
    poetry, by_name = table_at(documents[project.file], "tool", "poetry"), {pin.name: pin for pin in pins}
    giving_way = _excluding_their_pins(overruled, by_name)
    for entries, key in list(_users_entries(poetry)):
        _make_room(entries, key, by_name.get(normalise(key)), marker, normalise(key) in giving_way)
    _make_room_in_lines(documents[project.file], giving_way, marker)
    _write_own_part(poetry, pins, marker)
    return texts_of(project, documents)


def _excluding_their_pins(requirements: Sequence[Requested], pins: Mapping[str, ProjectPin]) -> set[str]:
    exact = {name: str(pin.requirement.specifier).removeprefix("==") for name, pin in pins.items()}
    return {w.name for w in requirements if w.name in exact and w.specifier and not within(exact[w.name], w.specifier)}


def _write_own_part(poetry: Any, pins: Sequence[ProjectPin], marker: str) -> None:
    names = index_names(pin.index for pin in pins if not (pin.index or "").endswith(".whl"))
    _write_group(poetry, {pin.name: _entry(pin, names, marker) for pin in pins})
    replace_own_indexes(poetry, "source", [{"name": n, "url": url, "priority": "explicit"} for url, n in names.items()])


def _write_group(poetry: Any, wanted: Mapping[str, dict[str, object]]) -> None:
    """With nothing to pin, the file stays as it is, and so poetry.lock stays valid."""
    if not wanted and OWN_GROUP not in poetry.get("group", {}):
        return
    group = table_at(poetry, "group", OWN_GROUP, "dependencies")
    for name in [name for name in group if name not in wanted]:
        del group[name]
    group.update({name: inline(**entry) for name, entry in wanted.items() if group.get(name) != entry})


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


def _make_room(entries: Any, key: str, pin: ProjectPin | None, marker: str, gives_way: bool) -> None:
    """Poetry takes a package from one place. So where the user names another, that goes on serving other systems."""
    if gives_way and isinstance(entries[key], str):
        entries[key] = inline(version=str(entries[key]))
    for table in _tables_in(entries[key]):
        if str(table.get("source")).startswith(OWN_GROUP):  # An earlier release's pin, in place of the user's range.
            del table["source"]
            table["version"] = "*"
        elif _holds_on_linux(table) and (gives_way or _names_a_rival(table, pin)):
            _split(entries, key, table, marker, gives_way)


def _tables_in(entry: Any) -> list[Any]:
    return [table for table in (entry if isinstance(entry, list) else [entry]) if isinstance(table, dict)]


def _names_a_rival(table: Mapping[str, Any], pin: ProjectPin | None) -> bool:
    """Whether it names a place for a package whose place gpuenv chooses."""
    is_placed = bool(pin and (pin.index or pin.name in FRAMEWORK.family))
    return is_placed and ("source" in table or "url" in table)


def _holds_on_linux(table: Mapping[str, Any]) -> bool:
    markers = table.get("markers", "")
    if table.get("platform", "linux") != "linux" or "sys_platform != 'linux'" in markers:
        return False
    systems = parse_marker(markers).only("sys_platform", "platform_system")
    return systems.validate({"sys_platform": "linux", "platform_system": "Linux"})


def _split(entries: Any, key: str, table: Any, marker: str, gives_way: bool) -> None:
    """The user's range goes on counting here unless it gives way, without its source and build tag."""
    here = {name: value for name, value in table.unwrap().items() if name not in ("source", "url")}
    here |= {
        "version": "*" if gives_way else str(here.get("version", "*")).partition("+")[0],
        "markers": narrowed(here.get("markers"), marker),
    }
    table["markers"] = narrowed(table.get("markers"), elsewhere(marker))
    if isinstance(entries[key], list):
        append_table(entries, key, here)
        return
    both = tomlkit.array().multiline(True)
    both.extend([inline(**table.unwrap()), inline(**here)])
    if not isinstance(table, InlineTable):  # A value cannot stand where a table had its own header.
        del entries[key]
    entries[key] = both


def _make_room_in_lines(document: Any, giving_way: Container[str], marker: str) -> None:
    """Poetry has no overrides, so a standard requirement that gives way is kept for the other systems alone."""
    for lines in requirement_lists(document):
        for position, line in enumerate(list(lines)):
            if not isinstance(line, str) or name_of(line) not in giving_way or "sys_platform != 'linux'" in line:
                continue
            theirs, _, own_marker = (part.strip() for part in line.partition(";"))
            lines[position] = f"{theirs} ; {narrowed(own_marker, elsewhere(marker))}"
            lines.append(f"{name_of(line)} ; {narrowed(own_marker, marker)}")
