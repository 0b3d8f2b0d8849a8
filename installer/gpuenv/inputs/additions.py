"""Packages that are added to a project become its own dependencies, as with `uv add` or `poetry add`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from gpuenv.clients.index_settings import pips_indexes
from gpuenv.clients.workspace import with_requirements
from gpuenv.environment.distributions import name_of, normalise
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.model.project import Project
from gpuenv.model.requested import DEFAULT_INDEX, Requested, RequirementSet
from gpuenv.platform import PLATFORM
from gpuenv.privacy import admitted, with_addresses_revealed
from gpuenv.tomledit import append_table, inline, table_at


def with_additions(project: Project, wanted: RequirementSet, prefix: Path, environ: Mapping[str, str]) -> Project:
    """The project with these packages and the indexes that they come from. Nothing is written yet."""
    wanted = wanted.with_addresses(admitted)
    if project.tool == "poetry":
        return _edited(project, _for_poetry(project, wanted)) if wanted else project
    if _is_new_to_uv(project):
        wanted = pips_indexes(prefix, environ).with_addresses(admitted).then(wanted)
    if wanted.requirements:
        project = _edited(project, _through_uv(project, wanted, prefix, environ))
    document = tomlkit.parse(project.texts[project.file])
    _add_uv_settings(document, wanted)
    return _edited(project, tomlkit.dumps(document))


def _edited(project: Project, text: str) -> Project:
    return replace(project, texts={**project.texts, project.file: text})


def _is_new_to_uv(project: Project) -> bool:
    """Its packages have so far come through pip, whose indexes uv would not know."""
    return project.lock_file not in project.stored and "[tool.uv" not in "".join(project.stored.values())


def _line(requested: Requested) -> str:
    return f"{requested} ; {requested.marker}" if requested.marker else str(requested)


def _through_uv(project: Project, wanted: RequirementSet, prefix: Path, environ: Mapping[str, str]) -> str:
    lines = [with_addresses_revealed(_line(requested)) for requested in wanted.requirements]
    options = [] if "project" in tomlkit.parse(project.texts[project.file]) else ["--dev"]
    try:
        return with_requirements(project, lines, prefix, environ, options)
    except GpuenvError:
        if all(requested.name for requested in wanted.requirements):
            raise
    # A setup script that imports the framework tells its name only beside it, and can be built only there.
    document = tomlkit.parse(with_requirements(project, lines, prefix, environ, [*options, "--no-build-isolation"]))
    known = tomlkit.parse(project.texts[project.file]).get("tool", {}).get("uv", {}).get("sources", {})
    uv = table_at(document, "tool", "uv")
    new = [name for name in uv.get("sources", ()) if name not in known]
    uv.setdefault("no-build-isolation-package", tomlkit.array()).extend(new)
    return tomlkit.dumps(document)


def _add_uv_settings(document: Any, wanted: RequirementSet) -> None:
    if wanted.index:
        _uv_index(document, wanted.index, default=True)
    for url in wanted.extra_indexes:
        _uv_index(document, url)
    for url in wanted.links:
        _uv_index(document, url, format="flat")
    for requested in wanted.requirements:
        _bind(document, requested)
    for line in map(_line, wanted.constraints):
        listed = table_at(document, "tool", "uv").setdefault("constraint-dependencies", tomlkit.array())
        listed.extend([] if line in listed else [line])


def _bind(document: Any, requested: Requested) -> None:
    """A source that held for one group or extra must hold for the new requirement too, or any index could serve it."""
    if requested.index not in ("", DEFAULT_INDEX):
        name = _uv_index(document, requested.index, explicit=True)
        table_at(document, "tool", "uv", "sources")[requested.name] = inline(index=name)
        return
    for name, listed in document.get("tool", {}).get("uv", {}).get("sources", {}).items():
        sources = listed if isinstance(listed, list) else [listed]
        if normalise(name) == requested.name and len(sources) == 1:
            sources[0].pop("group", None)
            sources[0].pop("extra", None)


def _uv_index(document: Any, url: str, **settings: object) -> str:
    """The name of the index with this URL, which is added if the project lacks it."""
    uv = table_at(document, "tool", "uv")
    for index in uv.get("index", ()):
        if admitted(index["url"]).rstrip("/") == url.rstrip("/") and "name" in index:
            return str(index["name"])
    name = _unused_name(url, uv.get("index", ()))
    append_table(uv, "index", {"name": name, "url": url, **settings})
    return name


def _unused_name(url: str, listed: Any) -> str:
    name = normalise(urlsplit(url).hostname or "local").strip("-")
    while any(index.get("name") == name for index in listed):
        name += "-2"
    return name


def _for_poetry(project: Project, wanted: RequirementSet) -> str:
    document = tomlkit.parse(project.texts[project.file])
    for url in filter(None, (wanted.index, *wanted.extra_indexes)):
        _poetry_source(document, url, "primary" if url == wanted.index else "supplemental")
    for requested in wanted.requirements:
        if not requested.name:
            raise Refusal(f"Poetry needs the name of the package in {requested.location}", "Write `NAME @ URL`.")
        _add_poetry_dependency(document, requested, project.folder)
    return tomlkit.dumps(document)


def _poetry_source(document: Any, url: str, priority: str) -> str:
    poetry = table_at(document, "tool", "poetry")
    for source in poetry.get("source", ()):
        if admitted(source.get("url", "")).rstrip("/") == url.rstrip("/"):
            return str(source["name"])
    name = _unused_name(url, poetry.get("source", ()))
    append_table(poetry, "source", {"name": name, "url": url, "priority": priority})
    return name


def _add_poetry_dependency(document: Any, requested: Requested, folder: Path) -> None:
    """A package that the project lists already keeps its source, and its range unless another is given."""
    details: dict[str, object] = {"develop": True} if requested.editable else {}
    if requested.index not in ("", DEFAULT_INDEX):
        details["source"] = _poetry_source(document, requested.index, "explicit")
    declared = document.get("project", {}).get("dependencies")
    if declared is None:
        details |= _as_poetry_table(requested, folder)
    else:
        _set_line(declared, replace(requested, editable=False))
    if details or declared is None:
        _update_entry(table_at(document, "tool", "poetry", "dependencies"), requested.name, details)


def _set_line(declared: Any, requested: Requested) -> None:
    position = next((n for n, line in enumerate(declared) if name_of(line) == requested.name and ";" not in line), None)
    if position is None:
        declared.append(_line(requested))
    elif _line(requested) != requested.name:
        declared[position] = _line(requested)


def _as_poetry_table(requested: Requested, folder: Path) -> dict[str, object]:
    table: dict[str, object] = {
        "version": requested.specifier,
        "extras": list(requested.extras),
        "markers": requested.marker,
    }
    if requested.location.startswith("file:"):
        table = {**table, "version": "", "path": os.path.relpath(PLATFORM.path_of_url(requested.location), folder)}
    elif requested.location.startswith("git+"):
        parts = urlsplit(requested.location.removeprefix("git+"))
        path, _, revision = parts.path.partition("@")
        inside = parts.fragment.partition("subdirectory=")[2].partition("&")[0]
        table |= {"git": f"{parts.scheme}://{parts.netloc}{path}", "rev": revision, "subdirectory": inside}
    elif requested.location:
        table |= {"version": "", "url": requested.location}
    return {key: value for key, value in table.items() if value}


def _update_entry(dependencies: Any, name: str, details: Mapping[str, object]) -> None:
    key = next((key for key in dependencies if normalise(key) == name), name)
    entry = dependencies.get(key)
    if entry is not None and not details:
        return
    if isinstance(entry, dict) and details.keys().isdisjoint(("path", "git", "url")):
        entry.update(details)
    elif details.keys() <= {"version"}:
        dependencies[key] = details.get("version", "*")
    else:
        has_place = not details.keys().isdisjoint(("path", "git", "url", "version", "develop"))
        dependencies[key] = inline(**({} if has_place else {"version": entry or "*"}), **details)
