"""The requirements in a pyproject.toml or a pylock.toml, as lines of a requirements file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement

from gpuenv.environment.distributions import normalise
from gpuenv.environment.interpreters import python_within
from gpuenv.errors import Refusal
from gpuenv.inputs.poetry_files import poetry_lines, poetry_range, poetry_sources
from gpuenv.inputs.project_lines import OWN_GROUP, bound, located, with_login
from gpuenv.textfiles import read_toml, read_user_text

Table = Mapping[str, Any]


def project_lines(path: Path, development: bool = False) -> list[str]:
    """With `development`, also the groups that `uv sync` and `poetry install` take unasked."""
    data = read_toml(path, limit_mb=16)
    try:
        if "lock-version" in data:
            return [_locked_line(package, path.parent) for package in data.get("packages", ())]
        project = _Project(data, path.parent)
        declared = [*data.get("project", {}).get("dependencies", ()), *(project.development() if development else ())]
        dynamic = "dependencies" in data.get("project", {}).get("dynamic", ()) and "poetry" not in data.get("tool", {})
        return [
            *map(project.sourced, declared),
            *poetry_lines(data, path.parent, development),
            *([f"-e {path.parent.resolve().as_uri()}"] if dynamic else ()),  # Only its build can tell them.
            *project.index_lines(),
        ]
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise Refusal(f"{path} does not list its dependencies in the standard form ({cause})", "Correct it.") from None


def _locked_line(package: Table, folder: Path) -> str:
    name, marker = package["name"], f" ; {package['marker']}" if "marker" in package else ""
    if vcs := package.get("vcs"):
        return f"{name} @ {vcs['type']}+{vcs['url']}@{vcs['commit-id']}{marker}"
    if place := package.get("directory") or package.get("archive"):
        return located(name, place, folder) + marker
    files = (*package.get("wheels", ()), package.get("sdist", {}))
    hashes = "".join(f" --hash=sha256:{f['hashes']['sha256']}" for f in files if "sha256" in f.get("hashes", ()))
    return bound(f"{name}=={package['version']}{marker}{hashes}", package.get("index"))


def _uv_table(data: Table) -> Table:
    table: Table = data.get("tool", {}).get("uv", {})
    return table


def workspace_root(folder: Path) -> Path:
    """The folder whose environment uv uses for this project."""
    folder = folder.resolve()
    roots = (parent for parent in folder.parents if os.path.isfile(parent / "pyproject.toml"))
    return next((root for root in roots if folder in _members(root)), folder)


def _members(root: Path) -> set[Path]:
    workspace = _uv_table(read_toml(root / "pyproject.toml")).get("workspace", {})
    listed, excluded = (
        {path.resolve() for pattern in workspace.get(key, ()) if pattern != "." for path in root.glob(pattern)}
        for key in ("members", "exclude")
    )
    return {path for path in listed - excluded if os.path.isfile(path / "pyproject.toml")}


class _Project:
    """A member of a workspace inherits the root's sources and indexes."""

    def __init__(self, data: Table, folder: Path) -> None:
        self._data, self._root = data, workspace_root(folder)
        tables = {folder.resolve(): _uv_table(data)}
        if self._root not in tables:
            tables[self._root] = _uv_table(read_toml(self._root / "pyproject.toml"))
        self._sources = {
            normalise(name): (source, base)
            for base, table in reversed(tables.items())
            for name, source in table.get("sources", {}).items()
        }
        listed = (index for table in tables.values() for index in table.get("index", ()))
        self._indexes = [index for index in listed if not str(index.get("name")).startswith(OWN_GROUP)]

    def development(self) -> list[str]:
        """Less gpuenv's own group."""
        uv = _uv_table(self._data)
        chosen = uv.get("default-groups", ["dev"])
        names = self._data.get("dependency-groups", {}) if chosen == "all" else chosen
        return [*self._groups(names), *uv.get("dev-dependencies", ())]

    def _groups(self, names: Iterable[str]) -> Iterator[str]:
        groups = self._data.get("dependency-groups", {})
        for entry in (entry for name in names if name != OWN_GROUP for entry in groups.get(name, ())):
            yield from [entry] if isinstance(entry, str) else self._groups([entry["include-group"]])

    def sourced(self, line: str) -> str:
        """Where the project names a package's place, it comes from there and from nowhere else."""
        need = Requirement(line)
        name = normalise(need.name)
        listed, base = self._sources.get(name, ((), self._root))
        source = next(filter(_applies, [listed] if isinstance(listed, dict) else listed), {})
        if source.get("workspace"):
            source = {"path": self._member(name), "editable": True}
        if source.keys() & {"git", "path", "url"}:
            extras = f"[{','.join(sorted(need.extras))}]" if need.extras else ""
            return located(name + extras, source, base) + (f" ; {need.marker}" if need.marker else "")
        index = next((index for index in self._indexes if index.get("name") == source.get("index", "")), None)
        if index and index.get("format") != "flat":
            return bound(line, self._address(index))
        return bound(line, poetry_sources(self._data).get(name))

    def _member(self, name: str) -> Path:
        for folder in (self._root, *sorted(_members(self._root))):
            if normalise(read_toml(folder / "pyproject.toml").get("project", {}).get("name", "")) == name:
                return folder
        raise LookupError(f"no member of the workspace is called {name}")

    def index_lines(self) -> Iterator[str]:
        """An explicit index serves only the packages that name it."""
        for index in self._indexes:
            if index.get("format") == "flat":
                yield f"--find-links {self._address(index)}"
            elif not index.get("explicit"):
                yield f"{'--index-url' if index.get('default') else '--extra-index-url'} {self._address(index)}"

    @staticmethod
    def _address(index: Table) -> str:
        return with_login(index["url"], f"UV_INDEX_{index.get('name')}")


def _applies(source: Table) -> bool:
    return not source.keys() & {"extra", "group"} and ("marker" not in source or Marker(source["marker"]).evaluate())


def project_python(folder: Path) -> str | None:
    """What .python-version names, else one that requires-python allows. None if the Python at hand will do."""
    data = read_toml(folder / "pyproject.toml")
    allowed = data.get("project", {}).get("requires-python") or ""
    if poetrys := data.get("tool", {}).get("poetry", {}).get("dependencies", {}).get("python"):
        allowed = allowed or poetry_range(poetrys)
    pinned = folder / ".python-version"
    named = re.findall(r"(?m)^\s*([^#\s]\S*)", read_user_text(pinned, 1)) if pinned.exists() else []
    return named[0] if named else python_within(allowed)


def project_around(prefix: Path) -> Path | None:
    """The project whose `uv sync` or `poetry sync` manages this environment."""
    folder = prefix.parent
    if prefix.name != ".venv" or not os.path.isfile(folder / "pyproject.toml"):
        return None
    is_locked = any(os.path.exists(folder / name) for name in ("uv.lock", "poetry.lock"))
    return folder if is_locked or f"\n{OWN_GROUP} = [".encode() in (folder / "pyproject.toml").read_bytes() else None
