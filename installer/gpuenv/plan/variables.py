"""Fill the consumers' variables from a plan."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import quote

from gpuenv.backends import GPU_BACKENDS
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.entries import Variable
from gpuenv.facts.packages import gpu_packages
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.activation import (
    ACTIVE,
    ACTIVE_BACKEND,
    CONSTRAINTS_FILE,
    GUARD_VARIABLES,
    LIBRARY_PATH,
    OTHER_PIP,
    Activation,
    DeviceMask,
)
from gpuenv.model.prefix import Prefix
from gpuenv.model.problem import Repair
from gpuenv.plan.arch_flag import ArchList, list_fault
from gpuenv.privacy import without_login
from gpuenv.rules.evidence import BACKEND_VARIABLE

_SEARCHED_ANYWAY = ("/usr", "/usr/bin")
_ABOUT_THE_GPU = ("{override}", "{dxg}")


class Pinned(NamedTuple):
    """What an activation is to pin."""

    backend: Backend
    targets: ArchList
    fills: Mapping[str, str]
    mask: DeviceMask | None
    guarded: bool


def _spell(arch: str, variable: Variable) -> str:
    if variable.spelling == "flag":
        return f"--offload-arch={arch}"
    if variable.spelling == "name" or not archs.is_sm(arch):
        return arch
    number = archs.sm_number(arch)
    word = f"{number // 10}.{number % 10}" if variable.spelling == "dotted" else str(number)
    return word + archs.suffix(arch) if archs.suffix(arch) in variable.suffixes else word


def fill_variables(table: Mapping[str, Variable], fills: Mapping[str, str], targets: ArchList) -> dict[str, str]:
    """Those of the table's variables whose placeholders can all be filled."""
    filled = {}
    for name, variable in table.items():
        words = (_spell(arch, variable) + (variable.ptx if arch in targets.ptx else "") for arch in targets.names)
        listed = (
            {"archs": variable.separator.join(dict.fromkeys(words)), "arch": targets.names[0]} if targets.names else {}
        )
        with contextlib.suppress(KeyError):
            filled[name] = variable.value.format_map({**fills, **listed})
    return {name: value for name, value in filled.items() if value}


def plan_activation(situation: Situation, prefix: Prefix, pinned: Pinned) -> Activation:
    """The backend's variables are set, and every other backend's are cleared."""
    assert prefix.kind
    recipes, backend = situation.recipes, pinned.backend
    table = {**backend.variables(recipes), **recipes.optional_variable}
    filled = fill_variables(table, pinned.fills, pinned.targets)
    values = {BACKEND_VARIABLE: backend.name, **{n: v for n, v in filled.items() if not table[n].prepend}}
    values |= {ACTIVE: str(prefix.path), ACTIVE_BACKEND: backend.name}
    values |= backend.toolchains.further_variables(situation, prefix, pinned.fills)
    managed = {name: variable for other in GPU_BACKENDS for name, variable in other.variables(recipes).items()}
    clears = [name for name, variable in managed.items() if not variable.prepend and name not in values]
    if situation.request.repair:
        values |= _users_good_lists(situation, pinned, values)
        clears = [name for name in clears if _repair_clears(situation, pinned, name)]
    prepends = _prepends(prefix, pinned, {n: v for n, v in filled.items() if table[n].prepend}, table)
    spaced = tuple(name for name in prepends if table[name].spaced)
    cures, prepends[LIBRARY_PATH] = _cures(situation)
    values = {name: value for name, value in cures.items() if value} | values
    clears += (name for name in cures if name not in values and name not in clears)
    if pinned.guarded:
        # Both lists split at spaces, which a URL has none of.
        url = "file://" + quote(str(prefix.own / CONSTRAINTS_FILE), errors="surrogateescape")
        theirs = tuple(url for url in situation.pip_constraints if without_login(url) == url)
        values[OTHER_PIP] = "posix"
        prepends |= dict.fromkeys(GUARD_VARIABLES, (url,)) | {"PIP_CONSTRAINT": (url, *theirs)}
        spaced += GUARD_VARIABLES
    activation = Activation(
        str(prefix.path),
        prefix.kind,
        values,
        prepends,
        spaced,
        tuple(clears),
        mask=pinned.mask,
        drops=_drops(situation),
        cures=cures,
        secret_constraints_in=situation.pip_files
        if any(without_login(u) != u for u in situation.pip_constraints)
        else (),
    )
    present = gpu_packages(situation.environment, recipes, backend.name)
    opened = {found.package.module_of(found.name): found.variant.opens for found in present if found.variant}
    if situation.installed and situation.environment.state:
        own = situation.environment.state.activation.preloads.get(situation.installed.package, ())
        opened[situation.installed.package] = tuple(path.removeprefix(f"{prefix.site}/") for path in own)
    return with_opened_libraries(activation._replace(stale=_stale(situation, activation)), prefix, opened)


def with_opened_libraries(activation: Activation, prefix: Prefix, opens: Mapping[str, Sequence[str]]) -> Activation:
    """Make what these modules open by name findable. The folders are the wheels' own, so they shadow no wheel."""
    opened = {module: tuple(f"{prefix.site}/{path}" for path in paths) for module, paths in opens.items()}
    preloads = {module: paths for module, paths in {**activation.preloads, **opened}.items() if paths}
    folders = tuple(dict.fromkeys(os.path.dirname(path) for _, paths in sorted(preloads.items()) for path in paths))
    inside = f"{prefix.site}/"
    others = tuple(entry for entry in activation.prepends.get(LIBRARY_PATH, ()) if not entry.startswith(inside))

    prepends = {**activation.prepends, LIBRARY_PATH: (*folders, *others)}
    return activation._replace(prepends={name: lst for name, lst in prepends.items() if lst}, preloads=preloads)


def _prepends(
    prefix: Prefix, pinned: Pinned, filled: Mapping[str, str], table: Mapping[str, Variable]
) -> dict[str, tuple[str, ...]]:
    prepends = {
        name: tuple(value.split()) if table[name].spaced else (value,)
        for name, value in filled.items()
        if value not in _SEARCHED_ANYWAY
    }
    if "cxx" in pinned.fills:
        prepends["PATH"] = (*prepends.get("PATH", ()), os.path.dirname(pinned.fills["cxx"]))
    if prefix.kind == "conda":
        # conda computes PATH before it runs the hooks, so an entry of ours would outlive deactivation.
        prepends.pop("PATH", None)
    return prepends


def _cures(situation: Situation) -> tuple[dict[str, str], tuple[str, ...]]:
    """The variables and the library folders of this repair or environment.yml, and of earlier ones."""
    state, repair = situation.environment.state, situation.request.repair or Repair()
    earlier = state.activation if state else Activation("", "venv")
    folders = dict.fromkeys((*earlier.prepends.get(LIBRARY_PATH, ()), *repair.library_folders))
    return {**earlier.cures, **situation.request.variables, **dict(repair.sets)}, tuple(folders)


def _drops(situation: Situation) -> dict[str, tuple[str, ...]]:
    state, repair = situation.environment.state, situation.request.repair or Repair()
    drops = dict(state.activation.drops) if state else {}
    for name, entry in repair.drops:
        drops[name] = tuple(dict.fromkeys((*drops.get(name, ()), entry)))
    return drops


def _users_good_lists(situation: Situation, pinned: Pinned, values: Mapping[str, str]) -> dict[str, str]:
    """A repair keeps the user's target lists that are right."""
    state, kept = situation.environment.state, {}
    for name, variable in pinned.backend.variables(situation.recipes).items():
        theirs = situation.environ.get(name) or (state.activation.values.get(name) if state else None)
        is_list = name in values and variable.value == "{archs}"
        if is_list and theirs and not list_fault(theirs, variable, pinned.targets.names, situation.recipes):
            kept[name] = theirs
    return kept


def _repair_clears(situation: Situation, pinned: Pinned, name: str) -> bool:
    """A repair leaves alone the user's settings that it has nothing better for."""
    own, state, repair = (
        pinned.backend.variables(situation.recipes),
        situation.environment.state,
        situation.request.repair,
    )
    if name not in own or (state and name in state.activation.clears):
        return True
    if own[name].value in _ABOUT_THE_GPU:
        return bool(pinned.targets.names)
    return bool(repair and repair.toolchain)


def _stale(situation: Situation, activation: Activation) -> dict[str, tuple[str, ...]]:
    """The wrong values in the user's shell now, and those seen by earlier runs."""
    state, environ = situation.environment.state, situation.environ
    earlier = state.activation if state else None
    stale = {}
    for name in (*activation.values, *activation.clears):
        seen = list(earlier.stale.get(name, ())) if earlier else []
        # What an activation set is gone once it is deactivated.
        active = environ.get(ACTIVE)
        by_gpuenv = active and (
            active != activation.prefix or (earlier and earlier.values.get(name) == environ.get(name))
        )
        if environ.get(name) and not by_gpuenv:
            seen.append(environ[name])
        if wrong := tuple(value for value in dict.fromkeys(seen) if value != activation.values.get(name)):
            stale[name] = wrong
    return stale
