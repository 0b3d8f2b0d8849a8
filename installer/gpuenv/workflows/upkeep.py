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
from gpuenv.environment.bundles import read_bundles
from gpuenv.environment.distributions import Distribution, follow, matches
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.journal import history
from gpuenv.journal.transaction import transaction
from gpuenv.journal.trees import sync_tree
from gpuenv.plan.guard import stack_roots
from gpuenv.progress import Progress
from gpuenv.rules.pins import bracketed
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
        Waste(f"downloads and build logs, {own}", disk_use([own]), (own,)),
        Waste(
            f"GPU packages that nothing needs: {', '.join(dist.name for dist in unneeded)}",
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
    """Which extras were asked for is not recorded, so any counts. So does a library that some binary names."""
    environment, recipes, python = inspection.environment, inspection.recipes, inspection.prefix.python or ""
    installed = environment.distributions
    spare = {
        name
        for name in installed
        if matches(name, recipes.names("runtime-wheels")) and not environment.conda_owns(name)
        if not matches(name, recipes.names("c-consumers"))  # The user's own code may import those.
    }
    roots = [Requirement(text) for text in stack_roots(environment, recipes)]
    roots += (
        Requirement(f"{w.name}{bracketed(w.extras)}") for w in inspection.situation.intent.wanted.wishes if w.name
    )
    roots += (
        Requirement(text)
        for found in inspection.gpu_packages
        if found.variant
        for text in (*found.variant.requires, *found.variant.build.headers)
    )
    roots += (
        need for name, dist in installed.items() if name not in spare for need in dist.requirements(python, dist.extras)
    )
    linked = {
        name
        for extension in inspection.extensions.values()
        for library in extension.libraries
        for name in library.needed
    }
    roots += (Requirement(name) for name in spare if any(file.name in linked for file in libraries_of(installed[name])))
    needed = follow(roots, installed, python)[0]
    return [] if read_bundles(inspection.prefix) else [installed[name] for name in sorted(spare - needed)]


def free(waste: Sequence[Waste], inspection: Inspection) -> None:
    """Packages leave as any change does, so that an interruption loses nothing."""
    prefix = inspection.prefix
    if packages := [dist for item in waste for dist in item.packages]:
        with transaction(prefix.path, "clean") as changes:
            remove_distributions(changes, prefix, packages)
            if inspection.state:
                sync_tree(
                    changes,
                    prefix.own / inspection.state.backend,
                    backend_named(inspection.state.backend).toolchains.root(
                        prefix, inspection.state, inspection.system
                    ),
                )
    if history.changes_in(prefix.path):
        with history.locked(prefix.path):
            history.forget(history.changes_in(prefix.path))
        history.remove_empty_folders(prefix.path, created=1)
    for path in (path for item in waste for path in item.paths):
        if not _in_use(path):  # A build may have begun while the user read the question.
            shutil.rmtree(path, ignore_errors=True)
