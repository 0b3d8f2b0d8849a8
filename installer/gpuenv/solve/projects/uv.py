"""The edit of a uv project. Comments and layout stay, and what an earlier run wrote is replaced."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from gpuenv.environment.distributions import name_of, normalise
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.project import OWN_GROUP, Project
from gpuenv.model.requested import Requested
from gpuenv.rules.switches import own_variables
from gpuenv.solve.projects.documents import add_marked, open_documents, replace_own_indexes, texts_of
from gpuenv.solve.projects.pins import ProjectPin, elsewhere, index_names, narrowed, where_they_hold
from gpuenv.solve.solution import Solution
from gpuenv.solve.variants import VariantChoice
from gpuenv.tomledit import append_table, inline, table_at


def uv_texts(
    project: Project, solution: Solution, pins: Sequence[ProjectPin], overruled: Sequence[Requested]
) -> dict[Path, str]:
    """The project's files with gpuenv's part. `overruled` are its own requirements that must give way to a pin."""
    documents, workload = open_documents(project), solution.workload
    marker = where_they_hold(solution, str(documents[project.file].get("project", {}).get("requires-python", "")))
    write_group(project, documents, [f"{pin.requirement}; {marker}" for pin in pins])
    # uv reads these from the root of a workspace alone.
    uv = table_at(documents[project.root / "pyproject.toml"], "tool", "uv")
    _write_limits(uv, solution, pins, overruled, marker)
    _write_places(project, documents, pins, workload.sources.extra_indexes, marker)
    build_as_gpuenv_does(uv, solution)
    return texts_of(project, documents)


def _write_limits(
    uv: Any, solution: Solution, pins: Sequence[ProjectPin], overruled: Sequence[Requested], marker: str
) -> None:
    workload = solution.workload
    # The user's override takes the place of a pin too, and a constraint holds all the same.
    overridden = {name_of(line) for line in uv.get("override-dependencies", ()) if isinstance(line, str)}
    held = (f"{pin.name}{pin.requirement.specifier}" for pin in pins if pin.name in overridden)
    limits = (*workload.own_constraints, *solution.packages.constraints, *held)
    add_marked(uv, "constraint-dependencies", (f"{line}; {marker}" for line in limits))
    add_marked(uv, "exclude-dependencies", workload.excludes)
    add_marked(uv, "override-dependencies", _overrides(pins, overruled, marker))
    if release := (solution.build or "").partition("+")[0]:  # An extension must be built against this release.
        add_marked(uv, "build-constraint-dependencies", [f"{FRAMEWORK.name}=={release}; {marker}"])


def _write_places(
    project: Project, documents: Mapping[Path, Any], pins: Sequence[ProjectPin], shared: Sequence[str], marker: str
) -> None:
    """The indexes and the sources. `shared` indexes may serve any package."""
    root, names = documents[project.root / "pyproject.toml"], index_names([*(pin.index for pin in pins), *shared])
    for document in documents.values():
        _write_sources(document, pins, names, marker, is_root=document is root)
    indexes = [_index_table(url, name, url in shared) for url, name in names.items() if not url.endswith(".whl")]
    replace_own_indexes(table_at(root, "tool", "uv"), "index", indexes)
    _drop_own_indexes(document for document in documents.values() if document is not root)


def write_group(project: Project, documents: Mapping[Path, Any], lines: Sequence[str]) -> None:
    """The members of a workspace share one lock, so those that have the group all get the same."""
    for path, document in documents.items():
        if path != project.file and OWN_GROUP not in document.get("dependency-groups", {}):
            continue
        groups = table_at(document, "dependency-groups")
        groups[OWN_GROUP] = tomlkit.array().multiline(True)
        groups[OWN_GROUP].extend(lines)
        _sync_by_default(groups, document.get("tool", {}).get("uv", {}).get("default-groups"))


def _sync_by_default(groups: Any, chosen: Any) -> None:
    if isinstance(chosen, list) and OWN_GROUP not in chosen:
        chosen.append(OWN_GROUP)
    elif chosen is None and {"include-group": OWN_GROUP} not in groups.setdefault("dev", tomlkit.array()):
        append_table(groups, "dev", {"include-group": OWN_GROUP})


def _overrides(pins: Iterable[ProjectPin], overruled: Sequence[Requested], marker: str) -> Iterator[str]:
    """An override replaces every requirement of its name, so the user's is repeated for the other systems."""
    for pin in pins:
        if theirs := [requested for requested in overruled if requested.name == pin.name]:
            yield f"{pin.requirement}; {marker}"
            yield from (f"{requested}; {narrowed(requested.marker, elsewhere(marker))}" for requested in theirs)


def _index_table(url: str, name: str, is_shared: bool) -> dict[str, Any]:
    table: dict[str, Any] = {"name": name, "url": url}
    if not is_shared:
        table["explicit"] = True
    if url.endswith(".html"):
        table["format"] = "flat"
    return table


def _drop_own_indexes(members: Iterable[Any]) -> None:
    for document in members:
        replace_own_indexes(document.get("tool", {}).get("uv", {}), "index", [])


def _write_sources(
    document: Any, pins: Iterable[ProjectPin], names: Mapping[str, str], marker: str, is_root: bool
) -> None:
    """The user's own sources for these packages go on serving the systems and Pythons that gpuenv's do not."""
    table = document.get("tool", {}).get("uv", {}).get("sources", {})
    keys = {normalise(key): key for key in table}
    by_name = {pin.name: pin for pin in pins}
    for name in dict.fromkeys((*keys, *(by_name if is_root else ()))):  # A member without its own has the root's.
        listed = table[keys[name]].unwrap() if name in keys else []
        listed = listed if isinstance(listed, list) else [listed]
        if (sources := _sources_for(by_name.get(name), listed, names, marker)) != listed:
            _set_sources(table_at(document, "tool", "uv", "sources"), keys.get(name, name), sources)


def _sources_for(
    pin: ProjectPin | None, listed: list[dict[str, Any]], names: Mapping[str, str], marker: str
) -> list[dict[str, Any]]:
    url = pin.index if pin else None
    theirs = [source for source in listed if not _is_own(source, url)]
    if not pin or not (url or _is_pypis_build(pin)):
        return theirs
    theirs = [source | {"marker": narrowed(source.get("marker"), elsewhere(marker))} for source in theirs]
    if not url:
        return theirs
    return [*theirs, ({"url": url} if url.endswith(".whl") else {"index": names[url]}) | {"marker": marker}]


def _is_own(source: Mapping[str, Any], url: str | None) -> bool:
    return str(source.get("index")).startswith(OWN_GROUP) or source.get("url", "") == url


def _is_pypis_build(pin: ProjectPin) -> bool:
    """A tagged build with no index is one that the project's own source gave, and that stays."""
    return pin.name in FRAMEWORK.family and "+" not in str(pin.requirement.specifier)


def _set_sources(table: Any, name: str, sources: list[dict[str, Any]]) -> None:
    if not sources:
        del table[name]
    elif len(sources) == 1:
        table[name] = inline(**sources[0])
    else:
        table[name] = tomlkit.array().multiline(True)
        table[name].extend(inline(**source) for source in sources)


def build_as_gpuenv_does(uv: Any, solution: Solution) -> None:
    """Tell uv how to build each package that is compiled here."""
    for choice in (choice for choice in solution.workload.variants if choice.variant.compiled):
        if variables := own_variables(choice.variant, solution.compile_archs, {}):
            table_at(uv, "extra-build-variables")[choice.distribution] = inline(**variables)
        if choice.requirement.package.extends_framework:
            _build_against_the_framework(uv, choice)


def _build_against_the_framework(uv: Any, choice: VariantChoice) -> None:
    """Against the locked one, for which uv needs the package's metadata without building it."""
    name, variant = choice.distribution, choice.variant
    needs = tomlkit.array()
    needs.extend([inline(requirement=FRAMEWORK.name, **{"match-runtime": True}), *variant.build.requires])
    table_at(uv, "extra-build-dependencies")[name] = needs
    if all(entry.get("name") != name for entry in uv.get("dependency-metadata", ())):
        append_table(uv, "dependency-metadata", {"name": name, "requires-dist": [FRAMEWORK.name, *variant.requires]})
