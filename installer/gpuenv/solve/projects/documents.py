"""A project's files as documents to edit, and the way back to text with the layout that the user had."""

import re
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from gpuenv.environment.distributions import name_of, normalise
from gpuenv.model.project import OWN_GROUP, Project, ProjectEdit
from gpuenv.tomledit import append_table, remove_table


def open_documents(project: Project) -> dict[Path, Any]:
    """Each pyproject.toml of the workspace."""
    return {path: tomlkit.parse(text) for path, text in project.texts.items() if path != project.lock_file}


def texts_of(project: Project, documents: Mapping[Path, Any]) -> dict[Path, str]:
    """All of the project's files, with these documents in place of its own."""
    return {**project.texts, **{path: _tidied(tomlkit.dumps(d), project.texts[path]) for path, d in documents.items()}}


def _tidied(text: str, before: str) -> str:
    if "[tool.uv]" not in before:
        text = re.sub(r"(?m)^\[tool\.uv\]\n(?=\[|\Z)", "", text)
    return re.sub(rf'(?m)(?<=\S)\n(?=\[\[[\w.]+\]\]\nname = "{OWN_GROUP})', "\n\n", text)


def edits_for(project: Project, texts: Mapping[Path, str]) -> tuple[ProjectEdit, ...]:
    """The project's own file first, and of the others those that change. Line ends and a byte order mark stay."""
    edits = []
    for path in dict.fromkeys((project.file, *texts)):
        before, after = project.stored.get(path), texts[path]
        if before and "\r\n" in before:
            after = after.replace("\n", "\r\n")
        if before and before.startswith("\ufeff"):
            after = f"\ufeff{after}"
        if after != before or path == project.file:
            edits.append(ProjectEdit(path, before, after))
    return tuple(edits)


def add_marked(table: Any, key: str, lines: Iterable[str]) -> None:
    """Beside the user's own entries, each of gpuenv's has a line and a comment to itself."""
    for line in lines:
        entries = table.setdefault(key, tomlkit.array())
        if line not in entries:
            table[key].multiline(True).add_line(line, comment=OWN_GROUP)


def replace_own_indexes(table: Any, key: str, own: list[dict[str, Any]]) -> None:
    listed = table.get(key, [])
    positions = [n for n, index in enumerate(listed) if str(index.get("name")).startswith(OWN_GROUP)]
    if [dict(listed[position]) for position in positions] == own:
        return
    for position in reversed(positions):
        remove_table(table, key, position)
    for index in own:
        append_table(table, key, index)


def requirement_lists(document: Any) -> list[Any]:
    """Its dependencies, and those of each extra and group."""
    project = document.get("project", {})
    extras, groups = project.get("optional-dependencies", {}), document.get("dependency-groups", {})
    return [project.get("dependencies", []), *extras.values(), *groups.values()]


def drop_requirements(document: Any, names: Container[str]) -> None:
    """For a scratch copy in which gpuenv asks for these packages itself."""
    uv = document.get("tool", {}).get("uv", {})
    own_lists = (uv.get(f"{kind}-dependencies", []) for kind in ("dev", "constraint"))
    lists = [*requirement_lists(document), *own_lists]
    for listed in lists:
        for position in reversed(range(len(listed))):
            if isinstance(listed[position], str) and name_of(listed[position]) in names:
                del listed[position]
    for name in [name for name in uv.get("sources", {}) if normalise(name) in names]:
        del uv["sources"][name]
