"""Carry out a Plan. Everything is downloaded before anything is removed."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.apply.additions import stage_additions
from gpuenv.apply.archives import unpack
from gpuenv.apply.bundle_launchers import record_bundle, write_launchers
from gpuenv.apply.conda import Conda
from gpuenv.apply.creation import create_environment
from gpuenv.apply.settings import link_command, write_guard, write_settings
from gpuenv.apply.swapping import swap_wheels
from gpuenv.apply.toolkits import finish_toolchain, stage_private_prefixes
from gpuenv.apply.wheels import Staged, stage_wheels
from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.bundles import InstalledBundle, bundle_folder, read_bundles
from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.environment.facts import read_environment
from gpuenv.environment.prefix import has_python_headers, read_prefix
from gpuenv.errors import GpuenvError
from gpuenv.host.amd import node_order
from gpuenv.host.system import System
from gpuenv.journal.transaction import Transaction
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.plan.model import PackSource, Plan
from gpuenv.progress import Progress


@dataclass(frozen=True)
class Applied:
    incoming: Mapping[str, str]
    """The distributions that were installed, with their versions."""
    bundles: Mapping[str, InstalledBundle]
    warnings: tuple[str, ...]
    """What was learnt on the way."""


def apply_plan(changes: Transaction, plan: Plan, recipes: Recipes, system: System, progress: Progress) -> Applied:
    """Makes its changes in `changes`, which the caller ends."""
    virtual = backend_named(plan.state.backend).conda_virtuals(plan.runtime)
    conda = Conda(changes, plan.glibc, virtual, system.environ, progress, plan.pack)
    if plan.new_python:
        create_environment(changes, plan, conda, recipes.package_set["conda-python"].size_mb, system.environ, progress)
    prefix = read_prefix(plan.prefix.path)
    if prefix.site != plan.prefix.site:
        raise GpuenvError(
            f"the new Python keeps its packages in {prefix.site}", "Use a standard, not a free-threaded, CPython."
        )
    activated = plan.state.activation.applied_to(system.environ, node_order(system))
    if plan.packages.wanted or plan.packages.files:
        wheels: Staged | None = stage_additions(changes, plan, recipes, activated, progress)
    else:
        wheels = stage_wheels(changes, plan, recipes.names("gpu-stack"), system.environ, progress)
    private = stage_private_prefixes(plan, conda, recipes)

    if plan.packages.conda:
        conda.change_environment(install=plan.packages.conda)
    warnings = swap_wheels(changes, prefix, wheels, conda, progress) if wheels else []
    if plan.pack:
        _unpack_the_rest(changes, plan.pack, prefix, conda)
    if plan.pins:
        warnings += finish_toolchain(changes, prefix, plan.state, private, system, progress)
        write_settings(changes, plan, prefix)
        link_command(changes, prefix, system.environ)
        write_launchers(changes, prefix, plan.state, recipes)
        warnings += _shortcomings(prefix, plan.state)
    write_guard(changes, replace(read_environment(prefix.path), state=plan.state), recipes)
    bundles = {}
    for name in plan.bundles:
        from gpuenv.apply.bundles import install_bundle  # Its HTTP client is slow to import.

        bundles[name] = install_bundle(changes, plan, name, recipes, activated, progress)
    incoming = {name: dist.version for name, dist in wheels.incoming.items()} if wheels else {}
    return Applied(incoming, bundles, tuple(warnings))


def _shortcomings(prefix: Prefix, state: State) -> Iterator[str]:
    for name, bundle in read_bundles(prefix).items():
        if not bundle.covers(state.compile_archs):
            yield f"{name} has no code for the new targets; run `gpuenv add {name}` again"
    if state.build and state.toolchain and not has_python_headers(prefix):
        yield (
            "this Python has no Python.h, which extensions and Triton need; install its "
            "development package (python3-dev)"
        )


def _unpack_the_rest(changes: Transaction, pack: PackSource, prefix: Prefix, conda: Conda) -> None:
    assert prefix.site
    present = {f"{p.name} =={p.version} {p.data.get('build')}" for p in read_conda_packages(prefix.path).values()}
    if not present.issuperset(pack.conda.get("", ())):
        conda.change_environment(install=pack.conda[""])
    for name, target in pack.links.items():
        if os.path.isabs(name) or ".." in Path(name).parts:
            raise GpuenvError(f"the pack's link {name} leads outside the environment", "Make the pack again.")
        changes.link(prefix.site / name, target)
    for name, bundle in pack.bundles.items():
        if read_bundles(prefix).get(name) != bundle:
            unpack(pack.folder / "bundles" / f"{name}.tar", draft := changes.scratch(), name)
            changes.place(draft, bundle_folder(prefix, name) / "files")
            record_bundle(changes, prefix, name, bundle)
