"""Checked conversion from JSON or TOML data to frozen dataclasses, and back to stored JSON."""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, Literal, TypeVar

SCHEMA = 1
STORED_AS = "stored as"
"""In a field's metadata, the key that it has in files, where that is not its name."""
T = TypeVar("T")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


class DataError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key or 'the top level'} {problem}")


def decode(kind: type[T], data: object, key: str = "", *, strict: bool = False) -> T:
    """Build `kind` from `data`. Unknown keys are errors when `strict`, and are ignored otherwise."""
    return typing.cast(T, _decode(kind, data, key, strict))


def encode(record: Any) -> str:
    """The text of the file that stores this dataclass."""
    return json.dumps({"schema": SCHEMA, **_table_of(record)}, indent=2, default=_table_of) + "\n"


def _table_of(record: Any) -> dict[str, object]:
    return {key: getattr(record, field.name) for key, field in _fields(record.__class__).items()}


def _expect(kind: type, data: object, key: str) -> Any:
    if type(data) is not kind:
        raise DataError(key, f"must be {_KINDS[kind]}, not {repr(data)[:60]}")
    return data


def _decode(kind: Any, data: object, key: str, strict: bool) -> object:
    if kind is str and type(data).__name__ == "date":  # TOML reads an unquoted date as one.
        return str(data)
    if kind is str or kind is int or kind is bool:
        return _expect(kind, data, key)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else _decode(arguments[0], data, key, strict)
    if origin is Literal:
        if data not in arguments:
            raise DataError(key, f"must be one of {', '.join(map(str, arguments))}, not {repr(data)[:60]}")
        return data
    if origin is tuple:
        items = enumerate(_expect(list, data, key))
        return tuple(_decode(arguments[0], item, f"{key}[{index}]", strict) for index, item in items)
    table, dot = _expect(dict, data, key), f"{key}." if key else ""
    if origin is dict:
        return {name: _decode(arguments[1], item, dot + name, strict) for name, item in table.items()}
    return _record(kind, table, dot, strict)


def _record(kind: Any, table: dict[str, object], dot: str, strict: bool) -> object:
    known = _fields(kind)
    if strict and (unknown := table.keys() - known.keys()):
        raise DataError(dot + min(unknown), f"is not a known key (known: {', '.join(known)})")
    values = {}
    for key, field in known.items():
        if key in table:
            values[field.name] = _decode(field.type, table[key], dot + key, strict)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise DataError(dot + key, "is missing")
    return kind(**values)


@functools.cache
def _fields(kind: Any) -> "dict[str, dataclasses.Field[Any]]":
    return {field.metadata.get(STORED_AS, field.name): field for field in dataclasses.fields(kind)}
