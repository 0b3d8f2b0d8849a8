"""The files that a uv.lock names for the packages which uv has selected from it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuenv.model.lock import Locked
from gpuenv.model.project import Project
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.textfiles import parse_toml

Table = Mapping[str, Any]


def selected_packages(
    text: str, project: Project, versions: Mapping[str, str], target: WheelTarget
) -> dict[str, Locked]:
    """One that is not `exact` is left for `uv sync` to install. A folder's version may be empty."""
    entries: dict[str, list[Table]] = {name: [] for name in versions}
    for entry in parse_toml(text, project.lock_file).get("package", ()):
        if entry["name"] in versions and versions[entry["name"]] in ("", entry.get("version")):
            entries[entry["name"]].append(entry)
    requirers = _requirers(entry for own in entries.values() for entry in own)
    return {
        name: replace(_locked(name, versions[name], _for(target, own), project, target), required_by=requirers[name])
        for name, own in entries.items()
    }


def _requirers(entries: Iterable[Table]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for entry in entries:
        further = (*entry.get("optional-dependencies", {}).values(), *entry.get("dev-dependencies", {}).values())
        for name in {need["name"] for needs in (entry.get("dependencies", ()), *further) for need in needs}:
            found[name] += (entry["name"],)
    return found


def _for(target: WheelTarget, entries: list[Table]) -> Table | None:
    """One version can be locked from several indexes, each for other systems."""
    if len(entries) > 1:
        entries = [entry for entry in entries if any(map(target.meets, entry.get("resolution-markers", ())))]
    return entries[0] if len(entries) == 1 else None


def _locked(name: str, version: str, entry: Table | None, project: Project, target: WheelTarget) -> Locked:
    if not entry:
        return Locked(name, version)
    source = entry.get("source", {})
    if "registry" not in source:
        place = _as_url(str(next(iter(source.values()))), project.root)
        is_source = not place.endswith(".whl")
        version = entry.get("version", "")
        return Locked(name, version, place, from_source=is_source, direct=True, editable="editable" in source)
    index = _as_url(source["registry"], project.root)
    wheels = {_file_url(file, source["registry"], project.root): file for file in entry.get("wheels", ())}
    url = target.best_wheel(wheels)
    file = wheels[url] if url else entry.get("sdist", {})
    return Locked(
        name,
        version,
        url or _file_url(file, source["registry"], project.root),
        file.get("size"),
        from_source=not url,
        hashes=(file["hash"],) if "hash" in file else (),
        index=index,
        exact=bool(file),
    )


def _file_url(file: Table, registry: str, root: Path) -> str:
    return str(file.get("url") or _as_url(file.get("path", ""), root / registry.removeprefix("file://")))


def _as_url(place: str, folder: Path) -> str:
    return place if "://" in place else (folder / place).resolve().as_uri()
