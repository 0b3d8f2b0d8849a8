"""Write an environment's exact packages as a pylock.toml (PEP 751)."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import default_environment
from packaging.pylock import Pylock

from gpuenv.backends import backend_named
from gpuenv.environment.bundles import read_bundles
from gpuenv.environment.distributions import Distribution
from gpuenv.environment.solution_file import read_solution
from gpuenv.facts.situation import Situation
from gpuenv.model.solved import SolvedPackage
from gpuenv.packs.lock_table import TOOL, table_for
from gpuenv.packs.lookup import Lookup
from gpuenv.platform import PLATFORM
from gpuenv.privacy import admitted, concealed, needed_variables
from gpuenv.progress import Progress
from gpuenv.tomledit import inline
from gpuenv.urls import file_name
from gpuenv.versions import major_minor
from gpuenv.wording import some_of


def lock_text(situation: Situation, folder: Path, progress: Progress) -> tuple[str, list[str]]:
    """The text of a lock that is to lie in `folder`, and warnings. Only what gpuenv did not install needs an index."""
    environment = situation.environment
    stored, state = read_solution(environment.prefix), environment.state
    assert state and environment.prefix.python
    wheels = [dist for name, dist in sorted(environment.distributions.items()) if not environment.conda_owns(name)]
    files = {name: package for name, package in stored.packages.items() if package.url and package.hashes}
    with tempfile.TemporaryDirectory(prefix="gpuenv-lock-") as scratch:
        lookup = Lookup(situation, Path(scratch), progress)
        files |= lookup.published(files)
        files |= lookup.files_of([dist for dist in wheels if dist.name not in files and _is_a_file(dist)])
    variables = frozenset(
        {*backend_named(state.backend).variables(situation.recipes), *situation.recipes.optional_variable}
    )
    entries = [_entry(dist, files.get(dist.name), folder) for dist in wheels]
    lock = {
        "lock-version": "1.0",
        "environments": [
            "sys_platform == '{sys_platform}' and platform_machine == '{platform_machine}'".format_map(
                default_environment()
            )
        ],
        "requires-python": f"=={major_minor(environment.prefix.python)}.*",
        "created-by": TOOL,
        "packages": entries,
        "tool": {TOOL: table_for(environment, variables, tuple(replace(root, line=0) for root in stored.roots))},
    }
    Pylock.from_dict(lock)
    text = concealed(tomlkit.dumps(lock))
    return text, _warnings(situation, entries, text)


def _origin_of(dist: Distribution) -> dict[str, Any]:
    """Its direct_url.json. Empty for a package from an index."""
    file = dist.info / "direct_url.json"
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _is_a_file(dist: Distribution) -> bool:
    return _origin_of(dist).keys().isdisjoint(("dir_info", "vcs_info"))


def _entry(dist: Distribution, file: SolvedPackage | None, folder: Path) -> dict[str, Any]:
    origin = _origin_of(dist)
    inside = {"subdirectory": origin["subdirectory"]} if "subdirectory" in origin else {}
    if "dir_info" in origin:
        editable = bool(origin["dir_info"].get("editable"))
        return {"name": dist.name, "directory": inline(**_place(origin["url"], folder), editable=editable, **inside)}
    if vcs := origin.get("vcs_info"):
        commit = {"type": vcs["vcs"], "url": admitted(origin["url"]), "commit-id": vcs["commit_id"]}
        return {"name": dist.name, "vcs": inline(**commit, **inside)}
    assert file
    return {"name": dist.name, "version": dist.version, **_file_keys(file, folder, inside)}


def _file_keys(file: SolvedPackage, folder: Path, inside: Mapping[str, str]) -> dict[str, Any]:
    url, size = file.url.partition("#")[0], {"size": file.size} if file.size else {}
    table = inline(**_place(url, folder), **size, hashes=inline(**dict(digest.split(":", 1) for digest in file.hashes)))
    if file.is_direct:
        table.update(inside)
        return {"archive": table}
    listing = file.index or file.usual_index
    index = {"index": listing} if listing.startswith("http") else {}
    if not file_name(url).endswith(".whl"):
        return {**index, "sdist": table}
    wheels = tomlkit.array()
    wheels.append(table)
    return {**index, "wheels": wheels}


def _place(url: str, folder: Path) -> dict[str, str]:
    """A path inside the lock's folder counts from there, so that the two can be handed over together."""
    if not url.startswith("file:"):
        return {"url": admitted(url)}
    path = Path(PLATFORM.path_of_url(url))
    return {"path": (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()}


def _warnings(situation: Situation, entries: Sequence[Any], text: str) -> list[str]:
    bundles = read_bundles(situation.environment.prefix)
    warnings = [
        f"{name} is no Python package, and is not in the lock; `gpuenv add {name}` brings it" for name in bundles
    ]
    warnings += (
        f"an address in it needs the variable {name}, which gpuenv fills in" for name in sorted(needed_variables(text))
    )
    if local := [entry["name"] for entry in entries if _is_elsewhere_on_disk(entry)]:
        warnings.append(f"{some_of(local)}: from this machine's disk, so another machine needs the same paths")
    return warnings


def _is_elsewhere_on_disk(entry: Mapping[str, Any]) -> bool:
    files = (*entry.get("wheels", ()), *(entry.get(key, {}) for key in ("sdist", "archive", "directory")))
    return any(os.path.isabs(file.get("path", "")) for file in files)
