"""Carry out a Plan. Everything is downloaded before anything is removed."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.apply.archives import unpack
from gpuenv.apply.bundle_launchers import record_bundle, write_launchers
from gpuenv.apply.creation import create_environment
from gpuenv.apply.locked import stage_lock, users_uv
from gpuenv.apply.projects import sync_project, write_project
from gpuenv.apply.relocation import relocate_scripts
from gpuenv.apply.restaging import staged_whole
from gpuenv.apply.settings import link_command, write_activation, write_guard, write_settings
from gpuenv.apply.solution_file import record_solution
from gpuenv.apply.sources import has_sources, stage_sources
from gpuenv.apply.swapping import swap_wheels
from gpuenv.apply.toolkits import PrivatePrefixes, finish_toolchain, stage_private_prefixes
from gpuenv.apply.wheels import Stage, Staged, stage_pack
from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.clients.conda import Conda
from gpuenv.clients.uv import Uv
from gpuenv.environment.bundles import bundle_folder, read_bundles
from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.environment.distributions import matches
from gpuenv.environment.facts import read_environment
from gpuenv.environment.prefix import has_python_headers, read_prefix
from gpuenv.environment.state import read_state
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.amd import node_order
from gpuenv.host.system import System
from gpuenv.journal.transaction import Transaction
from gpuenv.journal.trees import sync_tree
from gpuenv.model.packs import InstalledBundle, PackSource
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.plan.model import Plan
from gpuenv.progress import SILENT, Progress
from gpuenv.solve.solution import Packages


@dataclass(frozen=True)
class Applied:
    incoming: Mapping[str, str]
    """The distributions that were installed, with their versions."""
    bundles: Mapping[str, InstalledBundle]
    warnings: tuple[str, ...]
    """What was learnt on the way."""


def apply_plan(changes: Transaction, plan: Plan, recipes: Recipes, system: System, progress: Progress) -> Applied:
    """Makes its changes in `changes`, which the caller ends."""
    conda = _conda_for(changes, plan, system, progress)
    prefix = _make_environment(changes, plan, conda, recipes, system, progress)
    activated = plan.state.activation.applied_to(system.environ, node_order(system))
    builds_late = has_sources(plan) and _changes_the_stack(plan, recipes)
    environ = activated if plan.has_users_packages else system.environ
    uv = Uv(prefix.path, environ, progress)
    wheels = staged_whole(lambda: _stage(changes, plan, recipes, environ, progress, builds_late), plan, uv)
    private = stage_private_prefixes(plan, conda, recipes)
    warnings = swap_wheels(changes, prefix, wheels, conda, progress) if wheels else []
    incoming = dict(wheels.incoming) if wheels else {}
    _install_conda_packages(plan, conda)
    if plan.pack:
        _unpack_the_rest(changes, plan.pack, prefix)
    warnings += _pin(changes, plan, private, recipes, system, progress)
    if builds_late:
        stage = Stage(changes, prefix, ())
        stage_sources(stage, plan, recipes, activated, progress)
        built = stage.finish(Packages(), ())
        warnings += swap_wheels(changes, prefix, built, conda, progress)
        incoming |= built.incoming
    write_project(changes, plan)
    if plan.is_synced_by_uv and plan.lock:
        incoming |= sync_project(changes, plan, activated, progress)
    _record(changes, plan, recipes, bool(wheels and wheels.outgoing) or bool(incoming), environ)
    bundles = _install_bundles(changes, plan, recipes, activated, progress)
    return Applied({name: dist.version for name, dist in incoming.items()}, bundles, tuple(warnings))


def _install_conda_packages(plan: Plan, conda: Conda) -> None:
    """Those that come after the wheels."""
    present = read_conda_packages(plan.prefix.path)
    exact = plan.exact_conda.get("", ())
    if not {f"{p.name} =={p.version} {p.data.get('build')}" for p in present.values()}.issuperset(exact):
        conda.change_environment(install=exact, channels=() if plan.pack else plan.channels)
    if not plan.packages.conda:
        return
    if stale := [name for name in plan.packages.replace if name in present]:
        conda.change_environment(remove=stale)  # conda would take its record's word that a package is there.
    conda.change_environment(install=plan.packages.conda)


def _record(
    changes: Transaction, plan: Plan, recipes: Recipes, packages_changed: bool, environ: Mapping[str, str]
) -> None:
    """The guard, and the solution where the environment is gpuenv's."""
    environment = read_environment(plan.prefix.path)
    write_guard(changes, replace(environment, state=plan.state), recipes)
    if packages_changed and environment.state:
        record_solution(changes, plan, "" if plan.project else users_uv(plan, environ, SILENT).only_index())


def _install_bundles(
    changes: Transaction, plan: Plan, recipes: Recipes, environ: Mapping[str, str], progress: Progress
) -> dict[str, InstalledBundle]:
    if not plan.bundles:
        return {}
    from gpuenv.apply.bundles import install_bundle  # Its HTTP client is slow to import.

    return {name: install_bundle(changes, plan, name, recipes, environ, progress) for name in plan.bundles}


def _conda_for(changes: Transaction, plan: Plan, system: System, progress: Progress) -> Conda:
    virtual = backend_named(plan.state.backend).toolchains.conda_virtuals(plan.runtime, plan.state.archs)
    return Conda(changes, plan.glibc, virtual, system.environ, progress, plan.pack, plan.exact_conda)


def install_conda_first(changes: Transaction, plan: Plan, system: System, progress: Progress) -> None:
    """The conda packages that the user named, in one solve with a new environment's Python."""
    conda = _conda_for(changes, plan, system, progress)
    python = [f"python={plan.new_python.version}", "pip"] if plan.new_python else [f"python={plan.prefix.python}"]
    conda.change_environment(install=list(dict.fromkeys((*python, *plan.conda_first))), channels=plan.channels)


def _make_environment(
    changes: Transaction, plan: Plan, conda: Conda, recipes: Recipes, system: System, progress: Progress
) -> Prefix:
    if plan.new_python:
        create_environment(changes, plan, conda, recipes.package_set["conda-python"].size_mb, system.environ, progress)
    prefix = read_prefix(plan.prefix.path)
    if prefix.site != plan.prefix.site:
        raise GpuenvError(
            f"the new Python keeps its packages in {prefix.site}", "Use a standard, not a free-threaded, CPython."
        )
    if plan.moved_from:
        relocate_scripts(changes, prefix, plan.moved_from)
    return prefix


def _changes_the_stack(plan: Plan, recipes: Recipes) -> bool:
    """Source packages must then wait until the compiler, the framework and their headers are in place."""
    stack = (FRAMEWORK.name, *recipes.names("gpu-stack"))
    earlier = read_state(plan.prefix)
    if not earlier or (earlier.toolchain, earlier.compile_archs) != (plan.state.toolchain, plan.state.compile_archs):
        return True
    moving = (*plan.packages.replace, *(package.name for package in (plan.lock.incoming if plan.lock else ())))
    return any(matches(name, stack) for name in moving)


def _stage(
    changes: Transaction,
    plan: Plan,
    recipes: Recipes,
    environ: Mapping[str, str],
    progress: Progress,
    builds_late: bool,
) -> Staged | None:
    if plan.pack:
        return stage_pack(changes, plan, recipes.names("gpu-stack"), environ, progress)
    if not plan.lock:
        return None
    stage = Stage(changes, read_prefix(plan.prefix.path), (), plan.packages.replace)
    stage_lock(stage, plan, environ, progress)
    if has_sources(plan) and not builds_late:
        stage_sources(stage, plan, recipes, environ, progress)
    needed = replace(plan.packages, pypi=(*plan.packages.pypi, *plan.lock.packages))
    return stage.finish(needed, recipes.names("gpu-stack"))


def _pin(
    changes: Transaction, plan: Plan, private: PrivatePrefixes, recipes: Recipes, system: System, progress: Progress
) -> list[str]:
    """Finish the toolchain, and write the activation and the state. Returns warnings."""
    prefix, state = read_prefix(plan.prefix.path), plan.state
    if plan.pins:
        warnings = finish_toolchain(changes, prefix, state, private, system, progress)
        write_settings(changes, plan, prefix)
        link_command(changes, prefix, system.environ)
        write_launchers(changes, prefix, state, recipes)
        return [*warnings, *_shortcomings(prefix, state)]
    earlier = read_state(prefix)
    if earlier and not plan.moved_from and (changes.changed or _forgets(earlier, state)):
        if _changes_the_stack(plan, recipes):  # The root links the wheels' libraries and headers.
            root = backend_named(state.backend).toolchains.root(prefix, state, system)
            sync_tree(changes, prefix.own / state.backend, root)
        write_activation(changes, state, prefix)
    return []


def _forgets(earlier: State, state: State) -> bool:
    """Whether a package is no longer wanted, which counts as a change though it stays."""
    before, after = (
        {found.name for found in s.intent.wanted.requirements} if s.intent else set() for s in (earlier, state)
    )
    return bool(before - after)


def _shortcomings(prefix: Prefix, state: State) -> Iterator[str]:
    for name, bundle in read_bundles(prefix).items():
        if not bundle.covers(state.compile_archs):
            yield f"{name} has no code for the new targets; run `gpuenv add {name}` again"
    if state.build and state.toolchain and not has_python_headers(prefix):
        yield (
            "this Python has no Python.h, which extensions and Triton need; install its "
            "development package (python3-dev)"
        )


def _unpack_the_rest(changes: Transaction, pack: PackSource, prefix: Prefix) -> None:
    assert prefix.site
    for name, target in pack.links.items():
        _refuse_if_outside(prefix, name, (prefix.site / name).parent)
        changes.link(prefix.site / name, target)
    for name in pack.links:  # A later link can change where an earlier one leads.
        _refuse_if_outside(prefix, name, prefix.site / name)
    for name, bundle in pack.bundles.items():
        if read_bundles(prefix).get(name) != bundle:
            unpack(pack.folder / "bundles" / f"{name}.tar", draft := changes.scratch(), name)
            changes.place(draft, bundle_folder(prefix, name) / "files")
            record_bundle(changes, prefix, name, bundle)


def _refuse_if_outside(prefix: Prefix, name: str, path: Path) -> None:
    assert prefix.site
    if not any(Path(os.path.realpath(path)).is_relative_to(root.resolve()) for root in (prefix.path, prefix.site)):
        raise GpuenvError(
            f"the pack's link {name} leads outside the environment", "Nothing was changed. Make the pack again."
        )
