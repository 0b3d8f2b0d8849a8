"""What a pyproject.toml declares for uv.

The planner needs to know of GPU packages and pins before it can ask anything, also in a dry run. What is installed,
and from where, is decided by uv's own reading of the file.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker

from gpuenv.environment.distributions import normalise
from gpuenv.errors import Refusal
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.project import OWN_GROUP, Project, Selection
from gpuenv.model.requested import Requested, RequirementSet
from gpuenv.textfiles import parse_toml

Table = Mapping[str, Any]


def uv_table(data: Table) -> Table:
    table: Table = data.get("tool", {}).get("uv", {})
    return table


def declared_for_uv(project: Project, default_groups: bool) -> RequirementSet:
    """The requirements of the project, and of the members of its workspace that it needs."""
    reader = _Reader(project)
    requirements = list(reader.requirements(project.file, project.selection, default_groups))
    if "project" not in reader.documents[project.file]:  # Syncing a root that is no package syncs every member.
        requirements += (requested for name in reader.members for requested in reader.of_member(Requested(name)))
    overrides, excluded = list(reader.setting("override-dependencies")), reader.excluded()
    requirements = [
        new for requested in requirements if requested.name not in excluded for new in _overridden(requested, overrides)
    ]
    return RequirementSet(tuple(dict.fromkeys(requirements)), tuple(reader.setting("constraint-dependencies")))


def _overridden(requested: Requested, overrides: Iterable[Requested]) -> list[Requested]:
    """An override takes the place of every requirement of its name."""
    same = (override for override in overrides if override.name == requested.name)
    return [
        replace(
            requested,
            extras=o.extras,
            specifier=o.specifier,
            marker=o.marker,
            location=o.location or requested.location,
        )
        for o in same
    ] or [requested]


def with_indexes(wanted: RequirementSet, project: Project) -> RequirementSet:
    """With the project's indexes, for later runs that no longer read its file."""
    indexes = _Reader(project).indexes.values()
    shared = [index for index in indexes if not index.get("explicit") and index.get("format") != "flat"]
    return replace(
        wanted,
        index=next((index["url"] for index in shared if index.get("default")), ""),
        extra_indexes=tuple(index["url"] for index in shared if not index.get("default")),
        links=tuple(index["url"] for index in indexes if index.get("format") == "flat"),
    )


class _Reader:
    def __init__(self, project: Project) -> None:
        self._root = project.root / "pyproject.toml"
        self.documents = {
            path: parse_toml(text, path) for path, text in project.texts.items() if path != project.lock_file
        }
        self.members = {
            normalise(data["project"]["name"]): path for path, data in self.documents.items() if "project" in data
        }
        self.indexes = {
            index.get("name", index["url"]): {**index, "url": _as_url(index["url"], path.parent)}
            for path in (project.file, self._root)
            for index in uv_table(self.documents[path]).get("index", ())
            if not str(index.get("name")).startswith(OWN_GROUP)
        }
        self._followed: set[tuple[str, str]] = set()

    def requirements(self, path: Path, selection: Selection, default_groups: bool) -> Iterator[Requested]:
        data = self.documents[path]
        refuse_unknown(path, "extra", selection.extras, _extras_of(data), "optional-dependencies" in _dynamic(data))
        refuse_unknown(path, "group", selection.groups, _groups_of(data))
        if "project" in data:
            yield from self.of_member(Requested(normalise(data["project"]["name"]), selection.extras))
        for group in dict.fromkeys((*selection.groups, *(_default_groups(data) if default_groups else ()))):
            yield from self._read(_group_lines(data, group), path, ("group", group))

    def of_member(self, requested: Requested) -> Iterator[Requested]:
        """A member, the project itself included, stands for its own requirements and never for an index's package."""
        path = self.members[requested.name]
        data = self.documents[path]
        for extra in ("", *requested.extras):
            if (requested.name, extra) not in self._followed:
                self._followed.add((requested.name, extra))
                lines = _extras_of(data).get(extra, ()) if extra else data["project"].get("dependencies", ())
                yield from (_only_where(found, requested.marker) for found in self._read(lines, path, ("extra", extra)))

    def _read(self, lines: Iterable[str], path: Path, scope: tuple[str, str]) -> Iterator[Requested]:
        for line in lines:
            requested = parse_requirement(line.replace("/${PROJECT_ROOT}", str(path.parent)), base=path.parent)
            if requested.name in self.members:
                yield from self.of_member(requested)
            else:
                yield replace(self._sourced(requested, path, scope), origin=str(path))

    def _sourced(self, requested: Requested, path: Path, scope: tuple[str, str]) -> Requested:
        for owner in (path, self._root):
            sources = {normalise(name): s for name, s in uv_table(self.documents[owner]).get("sources", {}).items()}
            if listed := sources.get(requested.name):
                source = next((s for s in _as_list(listed) if _applies(s, scope)), {})
                index = self.indexes.get(source.get("index"), {}).get("url", "")
                return replace(requested, index=index, **_place_in(source, owner.parent))
        return requested

    def setting(self, key: str) -> Iterator[Requested]:
        """The requirements that the root lists under this key. A table there holds for one package's needs alone."""
        for line in uv_table(self.documents[self._root]).get(key, ()):
            if not isinstance(line, dict):
                yield replace(parse_requirement(line), origin=str(self._root))

    def excluded(self) -> set[str]:
        return {requested.name for requested in self.setting("exclude-dependencies")}


def refuse_unknown(path: Path, kind: str, asked: Iterable[str], known: Iterable[str], dynamic: bool = False) -> None:
    """For the extras and groups that were asked for."""
    names = sorted(set(known) - {OWN_GROUP})
    if not dynamic and (unknown := [name for name in asked if name not in names]):
        raise Refusal(f"{path} has no {kind} {unknown[0]}", f"It has {', '.join(names) or 'none'}.")


def _dynamic(data: Table) -> list[str]:
    return list(data.get("project", {}).get("dynamic", ()))


def _extras_of(data: Table) -> dict[str, list[str]]:
    return {normalise(name): lines for name, lines in data.get("project", {}).get("optional-dependencies", {}).items()}


def _groups_of(data: Table) -> list[str]:
    older = ["dev"] if "dev-dependencies" in uv_table(data) else []
    return [*map(normalise, data.get("dependency-groups", {})), *older]


def _default_groups(data: Table) -> list[str]:
    chosen = uv_table(data).get("default-groups", ["dev"])
    return _groups_of(data) if chosen == "all" else [normalise(name) for name in chosen]


def _group_lines(data: Table, group: str) -> list[str]:
    groups = {**data.get("dependency-groups", {}), OWN_GROUP: []}
    lines = resolve_dependency_groups(groups, group) if group in map(normalise, groups) else ()
    return [*lines, *(uv_table(data).get("dev-dependencies", ()) if group == "dev" else ())]


def _as_list(value: Any) -> list[Table]:
    return value if isinstance(value, list) else [value]


def _applies(source: Table, scope: tuple[str, str]) -> bool:
    if any(kind in source and (kind, normalise(source[kind])) != scope for kind in ("extra", "group")):
        return False
    return "marker" not in source or Marker(source["marker"]).evaluate({"extra": ""})


def _place_in(source: Table, folder: Path) -> dict[str, Any]:
    """The fields of a requirement that a source other than an index sets."""
    if "path" in source:
        return {"location": (folder / source["path"]).resolve().as_uri(), "editable": bool(source.get("editable"))}
    url = source.get("url", "")
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch")
        url = f"git+{source['git']}" + (f"@{revision}" if revision else "")
    if url and "subdirectory" in source:
        url += f"#subdirectory={source['subdirectory']}"
    return {"location": url} if url else {}


def _only_where(requested: Requested, marker: str) -> Requested:
    if not marker:
        return requested
    return replace(requested, marker=f"({marker}) and ({requested.marker})" if requested.marker else marker)


def _as_url(place: str, folder: Path) -> str:
    return place if "://" in place else (folder / place).resolve().as_uri()
