"""Small steps for editing a TOML document whose comments and layout must stay."""

from collections.abc import Mapping
from typing import Any

import tomlkit
from tomlkit.container import OutOfOrderTableProxy
from tomlkit.items import Array, InlineTable


def table_at(parent: Any, *keys: str) -> Any:
    """The table at this path, which is made if it is missing."""
    for key in keys:
        if key not in parent:
            parent[key] = inline() if isinstance(parent, InlineTable) else tomlkit.table(key != keys[-1])
        parent = parent[key]
    return parent


def inline(**values: object) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def append_table(parent: Any, key: str, values: Mapping[str, object]) -> None:
    """To an array of tables, in whichever of its two styles the document has it."""
    if key not in parent:
        parent[key] = tomlkit.array() if isinstance(parent, InlineTable) else tomlkit.aot()
    parent[key].append(inline(**values) if isinstance(parent[key], Array) else dict(values))
    _gather(parent, key)


def remove_table(parent: Any, key: str, position: int) -> None:
    """From an array of tables."""
    del parent[key][position]
    _gather(parent, key)


def _gather(parent: Any, key: str) -> None:
    """Of an array whose tables are scattered over the file, tomlkit gives a copy, which must be put back."""
    if isinstance(parent, OutOfOrderTableProxy):
        parent[key] = parent[key]
