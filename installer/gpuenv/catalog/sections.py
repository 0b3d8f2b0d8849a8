"""The mechanism behind recipes: named sections of entries, each typed and checked when it is first used."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from gpuenv.errors import Refusal
from gpuenv.model.platforms import LINUX, PLATFORMS, PlatformName
from gpuenv.records import DataError, decode

E = TypeVar("E")
C = TypeVar("C", bound="Catalog")
HINT = "Correct the file or move it away; docs/recipes.md lists the keys."
_LIST_EDITS = {"add", "remove"}
Upgrade = Callable[[dict[str, Any], dict[str, Any], str], dict[str, Any]]
"""Takes an entry's keys, what earlier files stated of it and its name, and gives the keys in their present form."""


class RecipeFile(NamedTuple):
    path: str
    data: dict[str, Any]


class Catalog:
    """Later files add entries to earlier ones, or change the keys that they state.

    A file that names a platform counts only on that one.
    """

    def __init__(self, files: Sequence[RecipeFile], platform: PlatformName = LINUX) -> None:
        self.all_files, self.traits = files, PLATFORMS[platform]
        self.files: Sequence[RecipeFile] = [file for file in files if file.data.get("platform", platform) == platform]

    def on(self: C, platform: PlatformName) -> C:
        """The same files, as they read for machines of this platform."""
        return self if platform == self.traits.name else type(self)(self.all_files, platform)

    def origin(self, section: str, name: str) -> str:
        """The last file that states this entry."""
        return next(str(file.path) for file in reversed(self.files) if name in file.data.get(section, ()))


class Section(Generic[E]):
    """Like a cached property, whose value is the entries by name."""

    def __init__(self, kind: type[E], upgrade: Upgrade | None = None) -> None:
        self._kind, self._upgrade = kind, upgrade

    def __set_name__(self, _owner: type, name: str) -> None:
        self._name = name

    def __get__(self, catalog: Catalog, _owner: type) -> dict[str, E]:
        stated: dict[str, dict[str, Any]] = {}
        decoded = {}
        for file in catalog.files:
            defaults = {key: file.data[key] for key in ("source", "reviewed") if key in file.data}
            try:
                for name, keys in _table(file.data.get(self._name, {}), self._name).items():
                    entry, earlier = f"{self._name}.{name}", stated.get(name, {})
                    keys = defaults | _table(keys, entry)
                    if self._upgrade:
                        keys = self._upgrade(keys, earlier, entry)
                    stated[name] = _merged(earlier, keys, entry)
                    decoded[name] = decode(self._kind, stated[name], entry, strict=True)
            except DataError as error:
                raise Refusal(f"recipe {file.path}: {error}", HINT) from None
        vars(catalog)[self._name] = decoded
        return decoded


def _table(data: object, key: str) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise DataError(key, "must be a table")
    return data


def _merged(earlier: dict[str, Any], stated: dict[str, Any], entry: str) -> dict[str, Any]:
    return earlier | {key: edited(earlier.get(key), value, f"{entry}.{key}") for key, value in stated.items()}


def edited(earlier: Any, value: Any, key: str) -> Any:
    """`{ add = [...], remove = [...] }` edits a list. Any other value replaces what was there."""
    if not _is_list_edit(value):
        return value
    items = earlier or []
    if not all(isinstance(part, list) for part in (items, *value.values())):
        raise DataError(key, "can be added to only if it is a list, and with a list")
    kept = [item for item in items if item not in value.get("remove", ())]
    return kept + [item for item in value.get("add", ()) if item not in kept]


def _is_list_edit(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and value.keys() <= _LIST_EDITS
