"""Packages that are removed from a project's environment leave its file too, as with `uv remove` or `poetry remove`."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import tomlkit

from gpuenv.environment.distributions import name_of, normalise
from gpuenv.model.project import OWN_GROUP, Project


def without_requirements(project: Project, names: Collection[str]) -> tuple[Project, set[str]]:
    """The project with none of these in its lists, and those of them that it had. Nothing is written yet.

    Their sources stay, so that no other index can serve one that another package still needs.
    """
    document, dropped = tomlkit.parse(project.texts[project.file]), set()
    for listed in _standard_lists(document):
        for position in reversed(range(len(listed))):
            if isinstance(listed[position], str) and name_of(listed[position]) in names:
                dropped.add(name_of(listed.pop(position)))
    for table in _poetry_tables(document):
        for key in [key for key in table if normalise(key) in names]:
            dropped.add(normalise(key))
            del table[key]
    return replace(project, texts={**project.texts, project.file: tomlkit.dumps(document)}), dropped


def _standard_lists(document: Any) -> Iterator[Any]:
    project = document.get("project", {})
    yield project.get("dependencies", [])
    yield from project.get("optional-dependencies", {}).values()
    yield from (listed for name, listed in document.get("dependency-groups", {}).items() if name != OWN_GROUP)
    yield document.get("tool", {}).get("uv", {}).get("dev-dependencies", [])


def _poetry_tables(document: Any) -> Iterator[Any]:
    poetry = document.get("tool", {}).get("poetry", {})
    yield from (poetry.get(key, {}) for key in ("dependencies", "dev-dependencies"))
    yield from (group.get("dependencies", {}) for name, group in poetry.get("group", {}).items() if name != OWN_GROUP)
