"""Install a prebuilt bundle, and put its programs on the environment's PATH."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs

from gpuenv import processes
from gpuenv.apply.archives import unpack
from gpuenv.apply.bundle_launchers import library_folders_of, record_bundle, write_launchers
from gpuenv.apply.releases import Release, read_release
from gpuenv.catalog.recipes import Recipes
from gpuenv.clients.downloads import Downloader
from gpuenv.environment.bundles import bundle_folder, read_bundles
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.journal.transaction import Transaction
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.packs import InstalledBundle
from gpuenv.model.state import State
from gpuenv.plan.bundles import choose_artifact
from gpuenv.plan.model import Plan
from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
from gpuenv.progress import Progress
from gpuenv.toolchain.loader import trace
from gpuenv.toolchain.tree import is_wrapper

_LIMIT_MB = 8192
_START_DEADLINE_S = 60


def install_bundle(
    changes: Transaction, plan: Plan, name: str, recipes: Recipes, environ: Mapping[str, str], progress: Progress
) -> InstalledBundle:
    """`environ` holds the activation's variables."""
    prefix, recipe = plan.prefix, recipes.bundle[name]
    release = read_release(recipe, plan.bundle_url, Downloader(prefix.path, environ, Progress()))
    artifact = choose_artifact(name, release.artifacts, plan.state, PLATFORM.identity()[1])
    files, earlier = bundle_folder(prefix, name) / "files", read_bundles(prefix).get(name)
    asset, sha256 = artifact.asset_name, release.checksum(artifact.asset_name)
    if not earlier or earlier.sha256 != sha256 or not files.is_dir():
        progress.step(f"Downloading {name}")
        changes.place(_fetch(changes, release, asset, Downloader(prefix.path, environ, progress), progress), files)
    first, programs = _programs(files, recipe.programs, asset)
    installed = InstalledBundle(asset, sha256, without_credentials(release.url), artifact.targets, programs)
    outdated = set(map(os.path.basename, earlier.programs if earlier else ())) - set(map(os.path.basename, programs))
    changes.remove(filter(is_wrapper, (prefix.path / "bin" / program for program in sorted(outdated))))
    record_bundle(changes, prefix, name, installed)
    write_launchers(changes, prefix, plan.state, recipes)
    _confirm_start(prefix.path / "bin" / first, plan.state, recipes, environ, progress)
    return installed


def _fetch(changes: Transaction, release: Release, asset: str, downloader: Downloader, progress: Progress) -> Path:
    # It is kept outside the environment, so that a download that was cut off can be resumed.
    cache, sha256 = platformdirs.user_cache_path("gpuenv") / "downloads", release.checksum(asset)
    cache.mkdir(parents=True, exist_ok=True)
    archive, draft = cache / f"{sha256[:16]}@{Path(asset).name}", changes.scratch()
    downloader.checked(release.address(asset), archive, sha256, _LIMIT_MB)
    progress.step(f"Unpacking {asset}")
    try:
        unpack(archive, draft, asset)
    finally:
        archive.unlink(missing_ok=True)
    return draft


def _programs(files: Path, expected: Sequence[str], asset: str) -> tuple[str, tuple[str, ...]]:
    """The first of the expected programs that is there, and every program beside it."""
    first = next((path for name in expected for path in sorted(files.rglob(name)) if path.is_file()), None)
    if not first:
        raise GpuenvError(f"{asset} holds none of {', '.join(expected)}", "Nothing was installed. Try another release.")
    beside = [
        p for p in sorted(first.parent.iterdir()) if p.is_file() and os.access(p, os.X_OK) and ".so" not in p.name
    ]
    return first.name, tuple(str(program.relative_to(files)) for program in beside)


def _confirm_backend(launcher: Path, state: State, recipes: Recipes, environ: Mapping[str, str]) -> None:
    """The programs skip a GPU backend that does not load, and start all the same."""

    prefix = read_prefix(launcher.parent.parent)
    drivers = {entry.driver for entry in recipes.libraries.values()}
    for name in read_bundles(prefix):
        files = bundle_folder(prefix, name) / "files"
        folders = [
            *map(str, library_folders_of(prefix, state, files, recipes)),
            *environ.get(LIBRARY_PATH, "").split(":"),
        ]
        if missing := sorted(trace(files.rglob("libggml-*.so"), filter(None, folders)).not_found - drivers):
            raise GpuenvError(
                f"{name} would run on the CPU: its GPU backend needs {', '.join(missing)}",
                "Nothing was installed. The GPU's math libraries come with "
                f"{FRAMEWORK.name}; install without --no-torch.",
            )


def _confirm_start(
    launcher: Path, state: State, recipes: Recipes, environ: Mapping[str, str], progress: Progress
) -> None:
    outcome = processes.run([launcher, "--version"], timeout=_START_DEADLINE_S, environ=environ)
    missing = re.search(r"(\S+): cannot open shared object", outcome.stderr)
    if outcome.ok:
        _confirm_backend(launcher, state, recipes, environ)
        progress.step(f"{launcher.name} starts")
        return
    if missing and not state.detected and any(missing[1] == entry.driver for entry in recipes.libraries.values()):
        progress.step(f"{launcher.name} was not started: this machine has no GPU driver")
        return
    advice = "Try another release."
    if missing and not state.build:
        advice = f"The GPU's math libraries come with {FRAMEWORK.name}; install without --no-torch."
    raise GpuenvError(f"{launcher.name} does not start: {outcome.complaint()}", f"Nothing was installed. {advice}")
