"""Checked conversion from JSON or TOML data to records (dataclasses and named tuples), and back."""

import functools
import json
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeVar

SCHEMA = 1
STORED_AS = "stored as"
"""In a dataclass field's metadata, the key that it has in files, where that is not its name."""
T = TypeVar("T")
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


class DataError(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key or 'the top level'} {problem}")


class _Field(NamedTuple):
    name: str
    kind: Any
    required: bool


def decode(kind: type[T], data: object, key: str = "", *, strict: bool = False) -> T:
    """Build `kind` from `data`. Unknown keys are errors when `strict`, and are ignored otherwise."""
    return typing.cast(T, _decode(kind, data, key, strict))


def encode(record: object) -> str:
    """The text of the file that stores this record."""
    return json.dumps({"schema": SCHEMA, **as_data(record)}, indent=2) + "\n"


def as_data(value: Any) -> Any:
    """Records as tables, all the way down."""
    if hasattr(value, "_fields") or hasattr(value, "__dataclass_fields__"):
        return {key: as_data(getattr(value, field.name)) for key, field in _fields(value.__class__).items()}
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    return list(map(as_data, value)) if isinstance(value, tuple) else value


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
    if origin in (dict, Mapping):
        return {name: _decode(arguments[1], item, dot + name, strict) for name, item in table.items()}
    return _record(kind, table, dot, strict)


def _record(kind: Any, table: dict[str, object], dot: str, strict: bool) -> object:
    known = _fields(kind)
    if strict and (unknown := table.keys() - known.keys()):
        raise DataError(dot + min(unknown), f"is not a known key (known: {', '.join(known)})")
    values = {}
    for key, field in known.items():
        if key in table:
            values[field.name] = _decode(field.kind, table[key], dot + key, strict)
        elif field.required:
            raise DataError(dot + key, "is missing")
    return kind(**values)


@functools.cache
def _fields(kind: Any) -> dict[str, _Field]:
    if hasattr(kind, "_fields"):
        return {
            name: _Field(name, hint, name not in kind._field_defaults) for name, hint in kind.__annotations__.items()
        }
    import dataclasses

    return {
        own.metadata.get(STORED_AS, own.name): _Field(own.name, own.type, own.default is own.default_factory)
        for own in dataclasses.fields(kind)
    }
