"""What takes up disk, and what of it can go."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs
from filelock import FileLock, Timeout
from packaging.requirements import Requirement

from gpuenv.apply.wheels import remove_distributions
from gpuenv.backends import backend_named
from gpuenv.clients.uv import Uv
from gpuenv.environment.brought import read_brought
from gpuenv.environment.bundles import read_bundles
from gpuenv.environment.distributions import Distribution, follow, matches
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.journal import history
from gpuenv.journal.transaction import transaction
from gpuenv.journal.trees import sync_tree
from gpuenv.progress import Progress
from gpuenv.rules.pins import bracketed
from gpuenv.solve.holding import stack_roots
from gpuenv.wording import counted


class Waste(NamedTuple):
    title: str
    size: int
    paths: tuple[Path, ...] = ()
    packages: tuple[Distribution, ...] = ()


def disk_use(paths: Iterable[Path]) -> int:
    """In bytes, with each hard-linked file counted once."""
    files = (file for path in paths for file in ((path,) if not path.is_dir() or path.is_symlink() else _walk(path)))
    statuses = (os.lstat(file) for file in files if os.path.lexists(file))
    return sum({(status.st_dev, status.st_ino): status.st_size for status in statuses}.values())


def _walk(folder: Path) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names)


def find_waste(inspection: Inspection) -> list[Waste]:
    """uv's own cache is other programs' too, and is left to `uv cache clean`."""
    path, own = inspection.prefix.path, platformdirs.user_cache_path("gpuenv")
    builds = Uv(path, inspection.system.environ, Progress()).cache_folder() / "gpuenv-add"
    entries, unneeded = tuple(history.changes_in(path)), tuple(_unneeded(inspection))
    idle = tuple(folder for folder in builds.glob("*") if not _in_use(folder))
    found = [
        Waste(
            f"history of {counted(len(entries), 'change')}, which can then not be undone", disk_use(entries), entries
        ),
        Waste(f"cache of source builds, {builds}", disk_use(idle), idle),
        Waste(f"downloads, bytecode, readings of wheels and build logs, {own}", disk_use([own]), (own,)),
        Waste(
            f"GPU packages that gpuenv brought and nothing needs: {', '.join(dist.name for dist in unneeded)}",
            disk_use(file for dist in unneeded for file in dist.files()),
            packages=unneeded,
        ),
    ]
    return [waste for waste in found if waste.size]


def _in_use(cache: Path) -> bool:
    """uv locks a cache while it builds there. A lock that cannot be asked for counts as held."""
    try:
        with FileLock(cache / ".lock", timeout=0) if (cache / ".lock").exists() else contextlib.nullcontext():
            return False
    except (Timeout, OSError):
        return True


def _unneeded(inspection: Inspection) -> list[Distribution]:
    """The runtime wheels that gpuenv brought and that nothing needs. A bundle may load any of them."""
    if not inspection.state or read_bundles(inspection.prefix):
        return []
    installed, recipes = inspection.environment.distributions, inspection.recipes
    spare = {
        name
        for name in read_brought(inspection.prefix)
        # The user's own code may import a compiler such as Triton.
        if matches(name, recipes.names("runtime-wheels")) and not matches(name, recipes.names("c-consumers"))
    }
    roots = [*_asked_for(inspection), *_required_by_others(inspection, spare), *_linked(inspection, spare)]
    needed, _ = follow(roots, installed, inspection.prefix.python or "")
    return [installed[name] for name in sorted(spare - needed)]


def _asked_for(inspection: Inspection) -> Iterator[Requirement]:
    """The GPU stack, the user's packages, and what the recipes add to those."""
    yield from map(Requirement, stack_roots(inspection.environment, inspection.recipes))
    for requested in inspection.situation.intent.wanted.requirements:
        if requested.name:
            yield Requirement(f"{requested.name}{bracketed(requested.extras)}")
    for found in inspection.gpu_packages:
        if found.variant:
            yield from map(Requirement, (*found.variant.requires, *found.variant.build.headers))


def _required_by_others(inspection: Inspection, spare: set[str]) -> Iterator[Requirement]:
    """Which extras were asked for is not recorded, so any counts."""
    for name, dist in inspection.environment.distributions.items():
        if name not in spare:
            yield from dist.requirements(inspection.prefix.python or "", dist.extras)


def _linked(inspection: Inspection, spare: set[str]) -> Iterator[Requirement]:
    """Those with a library that some binary names."""
    linked: set[str] = set()
    for extension in inspection.extensions.values():
        for library in extension.libraries:
            linked.update(library.needed)
    for name in spare:
        if any(file.name in linked for file in libraries_of(inspection.environment.distributions[name])):
            yield Requirement(name)


def free(waste: Sequence[Waste], inspection: Inspection) -> None:
    """Packages leave last and as any change does, so that `undo` brings them back."""
    paths = [path for item in waste for path in item.paths]
    _forget(inspection.prefix.path, paths)
    for path in paths:
        if not _in_use(path):  # A build may have begun while the user read the question.
            shutil.rmtree(path, ignore_errors=True)
    if packages := [dist for item in waste for dist in item.packages]:
        _remove(packages, inspection)


def _forget(prefix: Path, listed: Sequence[Path]) -> None:
    """Only the changes that the user was shown: another may have been made since."""
    if entries := [entry for entry in history.changes_in(prefix) if entry in listed]:
        with history.locked(prefix):
            history.forget(entries)
        history.remove_empty_folders(prefix, created=1)


def _remove(packages: list[Distribution], inspection: Inspection) -> None:
    prefix, state = inspection.prefix, inspection.state
    assert state
    with transaction(prefix.path, "clean") as changes:
        remove_distributions(changes, prefix, packages)
        sync_tree(
            changes,
            prefix.own / state.backend,
            backend_named(state.backend).toolchains.root(prefix, state, inspection.system),
        )
