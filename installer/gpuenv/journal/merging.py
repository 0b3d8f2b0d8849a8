"""Take an edit back out of a TOML file that someone else may have edited since.

It is a three-way merge of values: what the edit wrote is the base, and what it took away and the file as it stands
are the two sides. The base is known only where the edit changed it, which is all that a merge looks at.
"""

import difflib
from collections.abc import Sequence
from typing import Any

Hunk = tuple[int, list[str], list[str]]
"""The number of a line in the edited text, the lines that stood there, and those that the edit wrote."""
Table = dict[str, Any]
_BOM = "\ufeff"


class Conflict(Exception):
    """Its text completes a sentence that begins with the file's path."""


def changed_lines(before: str, after: str) -> list[Hunk]:
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    blocks = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [(j1, old[i1:i2], new[j1:j2]) for kind, i1, i2, j1, j2 in blocks if kind != "equal"]


def changed_values(before: str, after: str) -> tuple[Table, Table]:
    """The values that an edit took away, and those that it wrote."""
    was, wrote = _parse(before).unwrap(), _parse(after).unwrap()
    return _less(was, wrote), _less(wrote, was)


def reversed_lines(text: str, hunks: Sequence[Hunk]) -> str:
    """Put back the old lines of each hunk where its new ones are now. A hunk whose lines are gone is passed over."""
    lines, shift = text.splitlines(keepends=True), 0
    for start, old, new in hunks:
        expected = start + shift
        places = [place for place in range(len(lines) + 1) if lines[place : place + len(new)] == new]
        if places:
            place = _nearest(places, expected)
            lines[place : place + len(new)] = old
            shift = place - start + len(old) - len(new)
    return "".join(lines)


def _nearest(places: list[int], expected: int) -> int:
    return min(places, key=lambda place: abs(place - expected))


def merged(text: str, hunks: Sequence[Hunk], was: Table, wrote: Table) -> str:
    """The text without the edit, and with everything else that has changed since."""
    values = _values_of(text)
    if values is None:
        raise Conflict("is no longer valid TOML")
    _merge_table(values, was, wrote, "")
    # Whole lines give back the user's own layout and comments, so they are taken wherever they mean the right thing.
    by_lines = reversed_lines(text, hunks)
    if _values_of(by_lines) == values:
        return by_lines
    document = _parse(text)
    _merge_table(document, was, wrote, "")
    by_values = _BOM * text.startswith(_BOM) + str(document.as_string())
    if _values_of(by_values) != values:
        raise Conflict("has been rearranged since")
    return by_values


def _parse(text: str) -> Any:
    import tomlkit  # It is slow to import, and every command that reads the history comes through this module.

    return tomlkit.parse(text.removeprefix(_BOM))


def _values_of(text: str) -> Table | None:
    from tomlkit.exceptions import TOMLKitError

    try:
        return dict(_parse(text).unwrap())
    except TOMLKitError:
        return None


def _less(value: Any, other: Any) -> Any:
    """The parts of a table or list that `other` does not have too."""
    if isinstance(value, dict) and isinstance(other, dict):
        return {key: _less(item, other.get(key)) for key, item in value.items() if item != other.get(key)}
    if isinstance(value, list) and isinstance(other, list):
        return [item for item in value if item not in other]
    return value


def _merge_table(table: Table, was: Table, wrote: Table, name: str) -> None:
    for key in was | wrote:
        old, new = was.get(key), wrote.get(key)
        if _all_are(dict, table.get(key), old, new):
            _merge_table(table[key], old or {}, new or {}, f"{name}{key}.")
        elif _all_are(list, table.get(key), old, new):
            _merge_list(table[key], old or [], new or [], name + key)
        else:
            _merge_value(table, key, old, new, name + key)
        if old is None and table.get(key) in ({}, []):
            del table[key]


def _all_are(kind: type, now: Any, old: Any, new: Any) -> bool:
    """Whether the value is of this kind now, and on both sides of the edit as far as they have one."""
    return isinstance(now, kind) and all(side is None or isinstance(side, kind) for side in (old, new))


def _merge_list(items: list[Any], old: list[Any], new: list[Any], name: str) -> None:
    returning = [item for item in old if item not in items]
    if returning and any(item not in items for item in new):
        raise _both_changed(name)
    place = len(items)
    for item in new:
        if item in items:
            place = items.index(item)
            del items[place]
    for item in reversed(returning):
        items.insert(place, item)


def _merge_value(table: Table, key: str, old: Any, new: Any, name: str) -> None:
    now = table.get(key)
    if now == old or (now is None and new is not None and _holds_nothing(old)):
        return
    if now != new:
        raise _both_changed(name)
    if old is None:
        del table[key]
    else:
        table[key] = _inline(old) if now is not None else old


def _holds_nothing(value: Any) -> bool:
    """Whether an edit took nothing away here, and only added."""
    if isinstance(value, dict):
        return all(map(_holds_nothing, value.values()))
    return value is None or value == []


def _inline(value: Any) -> Any:
    """A table that replaces a value stays on that value's line."""
    import tomlkit

    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _both_changed(name: str) -> Conflict:
    return Conflict(f"has been edited since at {name}, which gpuenv changed too")
