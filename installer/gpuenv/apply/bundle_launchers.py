"""Record a bundle, and keep its launchers in step with the environment's libraries."""

import os
import shlex
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.bundles import RECORD_FILE, bundle_folder, read_bundles
from gpuenv.errors import GpuenvError
from gpuenv.facts.extensions import wheel_library_folders
from gpuenv.journal.transaction import Transaction
from gpuenv.model.packs import InstalledBundle
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.records import encode
from gpuenv.toolchain.tree import WRAPPER_MARK, is_wrapper


def record_bundle(changes: Transaction, prefix: Prefix, name: str, bundle: InstalledBundle) -> None:
    changes.write(bundle_folder(prefix, name) / RECORD_FILE, encode(bundle))


def write_launchers(changes: Transaction, prefix: Prefix, state: State, recipes: Recipes) -> None:
    """One in the environment's bin for each program of each bundle."""
    for name, bundle in read_bundles(prefix).items():
        files = bundle_folder(prefix, name) / "files"
        libraries = library_folders_of(prefix, state, files, recipes)
        for program in bundle.programs:
            path = prefix.path / "bin" / Path(program).name
            if os.path.lexists(path) and not is_wrapper(path):
                raise GpuenvError(
                    f"{path} exists already, and is not gpuenv's",
                    f"Nothing was changed. Remove the other {name} first.",
                )
            changes.write(path, _launcher(files / program, libraries), 0o777)


def library_folders_of(prefix: Prefix, state: State, files: Path, recipes: Recipes) -> list[Path]:
    folders = sorted({library.parent for library in files.rglob("lib*.so*")})
    if state.toolchain and "lib" in state.toolchain.paths:
        folders.append(Path(state.toolchain.paths["lib"]))
    # Bundles leave the math libraries to the environment's wheels.
    return folders + (wheel_library_folders(prefix.site, recipes) if prefix.site else [])


def _launcher(program: Path, libraries: list[Path]) -> str:
    """The library path is set for this program alone, so that it shadows nothing of the framework's."""
    path = shlex.quote(":".join(map(str, libraries)))
    export = f'export LD_LIBRARY_PATH={path}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"\n' if libraries else ""
    return f'#!/bin/sh\n{WRAPPER_MARK}\n{export}exec {shlex.quote(str(program))} "$@"\n'
