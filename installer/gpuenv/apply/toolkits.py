"""Finish a toolchain once its packages are in place."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.clients.conda import Conda
from gpuenv.environment.conda_records import owner_of, read_conda_packages
from gpuenv.host.system import System
from gpuenv.host.toolkits import TOOLKIT_KINDS
from gpuenv.journal.transaction import Transaction
from gpuenv.journal.trees import sync_tree
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.plan.model import Plan
from gpuenv.progress import Progress
from gpuenv.toolchain.host_cxx import host_cxx_wrappers
from gpuenv.toolchain.tree import is_wrapper, wrapper

PrivatePrefixes = Mapping[Path, Path | None]
"""Those that are wanted, each with its prepared replacement unless it is right as it is."""


def stage_private_prefixes(plan: Plan, conda: Conda, recipes: Recipes) -> PrivatePrefixes:
    """Download the compilers that come from conda-forge."""
    toolchain = plan.state.toolchain
    if not plan.pins or not toolchain:
        return {}
    wanted = {
        Path(toolchain.base): toolchain.conda_specs,
        plan.prefix.own / "conda-gcc": toolchain.host_cxx.conda_specs if toolchain.host_cxx else (),
    }
    return {
        folder: conda.stage_private(folder, specs, recipes.package_set[folder.name].size_mb, anew=bool(plan.moved_from))
        for folder, specs in wanted.items()
        if specs
    }


def finish_toolchain(
    changes: Transaction, prefix: Prefix, state: State, private: PrivatePrefixes, system: System, progress: Progress
) -> list[str]:
    """Put the private prefixes in place, and build the wrappers and the root. Returns warnings."""
    changes.remove(set(prefix.own.glob("conda-*")) - {*private, prefix.own / "conda-python"})
    for folder, draft in private.items():
        if draft:
            changes.place(draft, folder)
    backend, host_cxx = backend_named(state.backend), state.toolchain and state.toolchain.host_cxx
    backend.toolchains.prepare(changes, prefix, state, system, progress)
    sync_tree(changes, prefix.own / "cc", host_cxx_wrappers(host_cxx) if host_cxx else {})
    for other in GPU_BACKENDS:
        sync_tree(
            changes, prefix.own / other.name, backend.toolchains.root(prefix, state, system) if other is backend else {}
        )
    return list(_add_launchers(changes, prefix, state)) if prefix.kind == "conda" else []


def _add_launchers(changes: Transaction, prefix: Prefix, state: State) -> Iterator[str]:
    """conda's hooks cannot safely change PATH, so the compilers get launchers in the environment's bin."""
    folder = state.toolchain.paths.get("bin") if state.toolchain else None
    for name in (name for backend in GPU_BACKENDS for name in backend.programs):
        path, program = prefix.path / "bin" / name, Path(folder or os.devnull, name)
        ours = is_wrapper(path)
        if program.exists() and (ours or not os.path.lexists(path)):
            changes.write(path, wrapper(program).text, 0o777)
        elif ours:
            changes.remove([path])
        elif program.exists() and name == backend_named(state.backend).programs[0] and not path.samefile(program):
            owner = owner_of(path, prefix.path, read_conda_packages(prefix.path))
            whose = f"conda's {owner.name} {owner.version}" if owner else str(path)
            home = TOOLKIT_KINDS[state.backend].home_variables[0]
            yield f"`{name}` on PATH remains {whose}; build tools take {program} from {home}"
