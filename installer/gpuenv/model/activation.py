"""What activation does to the variables, and the same done to a mapping for `run`, `env` and `verify`."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuenv.model.prefix import OWN_FOLDER, Kind
from gpuenv.platform import PLATFORM

ACTIVE = "GPUENV_ACTIVE"
"""Holds the environment's path wherever its variables are in force."""
ACTIVE_BACKEND = "GPUENV_ACTIVE_BACKEND"
"""Tells a backend variable that activation set from one that the user set."""
CONSTRAINTS_FILE = "constraints.txt"
GUARD_SCRIPT = "guard.py"
LAUNCHERS = "bin"
"""The folder of the uv launcher, within gpuenv's own."""
GUARD_VARIABLES = ("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")
"""Where the activations that earlier releases stored name the guard."""
CONDA_STATE = "conda-meta/state"
CONDA_UNSET = "***unset***"
"""The value with which `conda env config vars unset` may mark a variable in that file."""
CONDA_TABLES = ("gpuenv_env_vars", "env_vars")
"""In that file, the variables that conda would garble, and those that it sets itself. The second table wins."""
LIBRARY_PATH = "LD_LIBRARY_PATH"
MASK = "ROCR_VISIBLE_DEVICES"
OWN_MASK = "GPUENV_ACTIVE_MASK"
OTHER_MASKS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def conda_garbles(name: str, value: str) -> bool:
    """conda and mamba turn names to upper case, and put values between quotes without escaping them."""
    return name != name.upper() or any(character in value for character in "'\"$\\")


class DeviceMask(NamedTuple):
    value: str
    node_order: tuple[str, ...]
    """The KFD nodes for which `value` means the discrete GPUs."""


class Activation(NamedTuple):
    prefix: str
    kind: Kind
    values: Mapping[str, str] = {}
    prepends: Mapping[str, tuple[str, ...]] = {}
    """Entries put in front of lists."""
    spaced: tuple[str, ...] = ()
    """The lists that spaces separate, not colons."""
    clears: tuple[str, ...] = ()
    stale: Mapping[str, tuple[str, ...]] = {}
    """Wrong values seen at install time, which the start-up hook may replace."""
    mask: DeviceMask | None = None
    drops: Mapping[str, tuple[str, ...]] = {}
    """Entries taken out of colon-separated lists."""

    preloads: Mapping[str, tuple[str, ...]] = {}
    """By module, the libraries that it opens by name. Without activation, the hook loads them just before it."""

    cures: Mapping[str, str] = {}
    """What repairs have set or, with an empty value, cleared. Later installs keep it."""
    guarded: bool = False
    """The hook gives the guard to pip, and a launcher on PATH gives it to uv."""

    declared: tuple[str, ...] = ()
    """The names of an environment.yml's variables."""
    revision: int = 0
    """Counts the changes to those variables, so that `undo` can tell which to reverse."""
    conda_values: Mapping[str, str] = {}
    """What conda sets before gpuenv's activation runs. These may be secrets, and only conda's file stores them."""

    def storable(self) -> "Activation":
        """As it may be written to a state or a pack."""
        return self._replace(conda_values={})

    def garbled_by_conda(self) -> list[str]:
        """The declared variables that gpuenv's script must set in conda's place."""
        free = self.conda_values.keys() - {*self.values, *self.clears}
        return [name for name in self.declared if name in free and conda_garbles(name, self.conda_values[name])]

    def separator(self, name: str) -> str:
        return " " if name in self.spaced else PLATFORM.LAYOUT.list_separator

    def folders(self) -> tuple[str, ...]:
        """What gpuenv puts on PATH, before the environment's bin folder."""
        launchers = (os.path.join(self.prefix, *OWN_FOLDER.split("/"), LAUNCHERS),) if self.guarded else ()
        return (*launchers, *self.prepends.get("PATH", ()))

    def programs(self) -> tuple[str, ...]:
        """The environment's own folders of programs. Outside a venv, Windows keeps python.exe above the others."""
        scripts = os.path.join(self.prefix, PLATFORM.LAYOUT.scripts)
        return (scripts,) if self.kind == "venv" or PLATFORM.LAYOUT.home_depth else (self.prefix, scripts)

    def lists(self) -> dict[str, tuple[str, ...]]:
        """`prepends`, with all that an activation puts on PATH."""
        return {**self.prepends, "PATH": (*self.folders(), *self.programs())}

    def pinned(self) -> dict[str, str]:
        """The variables as they are in an empty shell on the machine that the plan is for, with no secret."""
        prepends = {**self.prepends, "PATH": self.folders()}
        lists = {name: self.separator(name).join(entries) for name, entries in prepends.items() if entries}
        hidden = dict.fromkeys(self.declared, "****")
        return {**hidden, **self.values, **lists, **({MASK: self.mask.value} if self.mask else {})}

    def with_own_guard(self) -> "Activation":
        """The same, where a guard that was stored as variables for the whole shell is this environment's alone."""
        if GUARD_VARIABLES[0] not in self.prepends:
            return self
        return self._replace(
            values={name: value for name, value in self.values.items() if name != "GPUENV_OTHER_PIP"},
            prepends={name: entries for name, entries in self.prepends.items() if name not in GUARD_VARIABLES},
            spaced=tuple(name for name in self.spaced if name not in GUARD_VARIABLES),
            guarded=True,
        )

    def changes(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str | None]:
        """What activation sets, given these variables and KFD nodes. None means unset."""
        changes: dict[str, str | None] = {**self.conda_values, **dict.fromkeys(("PYTHONHOME", *self.clears))}
        if self.kind != "system":
            changes["VIRTUAL_ENV" if self.kind == "venv" else "CONDA_PREFIX"] = self.prefix
        if self.kind == "conda":
            changes["VIRTUAL_ENV"] = None
        changes |= self.values
        environ = {"PATH": os.defpath, **environ, **self.conda_values}
        for name, entries in self.lists().items():
            rest = environ[name].split(self.separator(name)) if environ.get(name) else []
            changes[name] = self.separator(name).join([*entries, *(entry for entry in rest if entry not in entries)])
        return (
            changes | self._after_drops({**environ, "PATH": changes["PATH"] or ""}) | self._masking(environ, node_order)
        )

    def _after_drops(self, environ: Mapping[str, str]) -> dict[str, str | None]:
        changes = {}
        for name, entries in self.drops.items():
            listed = environ.get(name, "").split(gap := self.separator(name))
            if set(entries) & set(listed):
                changes[name] = gap.join(entry for entry in listed if entry not in entries) or None
        return changes

    def _masking(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str | None]:
        if not self.mask or any(name in environ for name in OTHER_MASKS):
            return {}
        if MASK in environ and environ[MASK] != environ.get(OWN_MASK):
            return {}
        value = self.mask.value if tuple(node_order) == self.mask.node_order else None
        return {MASK: value, OWN_MASK: value}

    def applied_to(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str]:
        merged = {**environ, **self.changes(environ, node_order)}
        return {name: value for name, value in merged.items() if value is not None}

    def in_effect(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str]:
        """What the environment's Python sees: an activated shell as it stands, else what the hook makes of it."""
        if environ.get(ACTIVE) == self.prefix:
            return dict(environ)
        names = (
            () if ACTIVE in environ else (*self.values, *self.clears, *(self.conda_values.keys() - self.lists().keys()))
        )
        chosen = {
            name: environ[name] for name in names if environ.get(name) and environ[name] not in self.stale.get(name, ())
        }
        return self.applied_to(environ, node_order) | chosen
