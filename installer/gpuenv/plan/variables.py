"""Fill the consumers' variables from a plan."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuenv.backends import GPU_BACKENDS
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.entries import Variable
from gpuenv.facts.packages import gpu_packages
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.activation import ACTIVE, ACTIVE_BACKEND, Activation, DeviceMask
from gpuenv.model.prefix import Prefix
from gpuenv.platform import PLATFORM
from gpuenv.rules.evidence import BACKEND_VARIABLE
from gpuenv.solve.arch_flag import ArchList, list_fault

_LIBRARY_PATH = PLATFORM.LAYOUT.library_variable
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
    table = {**pinned.backend.variables(situation.recipes), **situation.recipes.optional_variable}
    filled = fill_variables(table, pinned.fills, pinned.targets)
    listed = {name: value for name, value in filled.items() if table[name].prepend}
    values = _values(situation, prefix, pinned, {name: filled[name] for name in filled if name not in listed})
    prepends = _prepends(prefix, pinned, listed, table)
    spaced = tuple(name for name in prepends if table[name].spaced)
    activation = Activation(
        str(prefix.path),
        prefix.kind,
        values,
        prepends | {_LIBRARY_PATH: _library_folders(situation)},
        spaced,
        _clears(situation, pinned, values),
        mask=pinned.mask,
        drops=_drops(situation),
        guarded=pinned.guarded,
    )
    activation = _with_cures(_with_declared(activation, situation), situation)
    activation = activation._replace(stale=_stale(situation, activation))
    return with_opened_libraries(activation, prefix, _opened(situation, prefix, pinned.backend))


def _values(situation: Situation, prefix: Prefix, pinned: Pinned, filled: Mapping[str, str]) -> dict[str, str]:
    backend = pinned.backend
    values = {BACKEND_VARIABLE: backend.name, **filled, ACTIVE: str(prefix.path), ACTIVE_BACKEND: backend.name}
    values |= backend.toolchains.further_variables(situation, prefix, pinned.fills)
    if situation.goal.minimal:
        values |= _users_good_lists(situation, pinned, values)
    return values


def _clears(situation: Situation, pinned: Pinned, values: Mapping[str, str]) -> tuple[str, ...]:
    recipes = situation.recipes
    managed = {name: variable for other in GPU_BACKENDS for name, variable in other.variables(recipes).items()}
    unfilled = [name for name, variable in managed.items() if not variable.prepend and name not in values]
    if situation.goal.minimal:
        return tuple(name for name in unfilled if _has_nothing_to_keep(situation, pinned, name))
    return tuple(unfilled)


def _opened(situation: Situation, prefix: Prefix, backend: Backend) -> dict[str, Sequence[str]]:
    """By module, the libraries that the installed packages open by name."""
    present = gpu_packages(situation.environment, situation.recipes, backend.name)
    opened: dict[str, Sequence[str]] = {
        found.package.module_of(found.name): found.variant.opens for found in present if found.variant
    }
    return {**_opened_as_before(situation, prefix), **opened}


def _opened_as_before(situation: Situation, prefix: Prefix) -> dict[str, Sequence[str]]:
    """The framework's, and those of installed packages that no recipe describes."""
    state, described = situation.environment.state, situation.recipes.packages_by_name.values()
    earlier = state.activation.preloads if state and prefix.site else {}
    others = earlier.keys() - {package.module_of(name) for name, package in described}
    return {
        module: tuple(path.removeprefix(f"{prefix.site}{os.sep}") for path in earlier[module])
        for module in others
        if prefix.site and any(prefix.site.glob(f"{module}*"))
    }


def with_opened_libraries(activation: Activation, prefix: Prefix, opens: Mapping[str, Sequence[str]]) -> Activation:
    """Make what these modules open by name findable. The folders are the wheels' own, so they shadow no wheel."""
    opened = {module: tuple(str(Path(str(prefix.site), path)) for path in paths) for module, paths in opens.items()}
    preloads = {module: paths for module, paths in sorted({**activation.preloads, **opened}.items()) if paths}
    prepends = {**activation.prepends, _LIBRARY_PATH: _library_path(activation, prefix, preloads)}
    return activation._replace(prepends={name: lst for name, lst in prepends.items() if lst}, preloads=preloads)


def _library_path(activation: Activation, prefix: Prefix, preloads: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    folders = dict.fromkeys(os.path.dirname(path) for paths in preloads.values() for path in paths)
    listed = activation.prepends.get(_LIBRARY_PATH, ())
    return (*folders, *(entry for entry in listed if not Path(entry).is_relative_to(str(prefix.site))))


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
        # conda may compute the next PATH before it runs the hooks, so the compilers get launchers in its bin.
        prepends.pop("PATH", None)
    return prepends


def _earlier(situation: Situation) -> Activation:
    state = situation.environment.state
    return state.activation if state else Activation("", "venv")


def _with_declared(activation: Activation, situation: Situation) -> Activation:
    """An environment.yml's variables replace those of the one before. What the user gave conda directly stays."""
    earlier, given = _earlier(situation), situation.goal.variables
    declared, values, revision = earlier.declared, earlier.conda_values, earlier.revision
    if given is not None:
        declared = tuple(sorted(given))
        values = {name: value for name, value in values.items() if name not in earlier.declared} | given
        if values != earlier.conda_values:
            revision += 1
    clears = tuple(name for name in activation.clears if name not in declared)
    return activation._replace(declared=declared, conda_values=values, revision=revision, clears=clears)


def _with_cures(activation: Activation, situation: Situation) -> Activation:
    """Add what this repair and earlier ones set or clear. An environment.yml that sets the same variable wins."""
    given, sets = situation.goal.variables or {}, situation.goal.cures.sets
    cures = {name: value for name, value in _earlier(situation).cures.items() if name not in given} | dict(sets)
    values = {name: value for name, value in cures.items() if value} | dict(activation.values)
    clears = dict.fromkeys((*activation.clears, *(name for name in cures if name not in values)))
    return activation._replace(values=values, clears=tuple(clears), cures=cures)


def _library_folders(situation: Situation) -> tuple[str, ...]:
    """Those of this repair and of earlier ones."""
    earlier = _earlier(situation).prepends.get(_LIBRARY_PATH, ())
    return tuple(dict.fromkeys((*earlier, *situation.goal.cures.library_folders)))


def _drops(situation: Situation) -> dict[str, tuple[str, ...]]:
    drops = dict(_earlier(situation).drops)
    for name, entry in situation.goal.cures.drops:
        drops[name] = tuple(dict.fromkeys((*drops.get(name, ()), entry)))
    return drops


def _users_good_lists(situation: Situation, pinned: Pinned, values: Mapping[str, str]) -> dict[str, str]:
    """A minimal change keeps the user's target lists that are right."""
    state, kept = situation.environment.state, {}
    for name, variable in pinned.backend.variables(situation.recipes).items():
        theirs = situation.environ.get(name) or (state.activation.values.get(name) if state else None)
        is_list = name in values and variable.value == "{archs}"
        if is_list and theirs and not list_fault(theirs, variable, pinned.targets.names, situation.recipes):
            kept[name] = theirs
    return kept


def _has_nothing_to_keep(situation: Situation, pinned: Pinned, name: str) -> bool:
    """A minimal change leaves alone the user's settings that it has nothing better for."""
    own, state = pinned.backend.variables(situation.recipes), situation.environment.state
    if name not in own or (state and name in state.activation.clears):
        return True
    if own[name].value in _ABOUT_THE_GPU:
        return bool(pinned.targets.names)
    return situation.goal.toolchain == "provided"


def _stale(situation: Situation, activation: Activation) -> dict[str, tuple[str, ...]]:
    """The wrong values in the user's shell now, and those seen by earlier runs."""
    earlier, stale = _earlier(situation), {}
    for name in (*activation.values, *activation.clears):
        if name in activation.declared and name in activation.cures:
            continue  # The shell's value is conda's, and may be a secret.
        seen = dict.fromkeys((*earlier.stale.get(name, ()), _users_value(situation, activation, name)))
        if wrong := tuple(value for value in seen if value and value != activation.values.get(name)):
            stale[name] = wrong
    return stale


def _users_value(situation: Situation, activation: Activation, name: str) -> str:
    """The variable in the user's shell, unless an activation set it: that is gone once it is deactivated."""
    value, active = situation.environ.get(name, ""), situation.environ.get(ACTIVE)
    if active and (active != activation.prefix or _earlier(situation).values.get(name) == value):
        return ""
    return value
