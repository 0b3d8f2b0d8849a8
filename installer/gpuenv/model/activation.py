"""What activation does to the variables, and the same done to a mapping for `run`, `env` and `verify`."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuenv.model.prefix import Kind

ACTIVE = "GPUENV_ACTIVE"
"""Holds the environment's path wherever its variables are in force."""
ACTIVE_BACKEND = "GPUENV_ACTIVE_BACKEND"
"""Tells a backend variable that activation set from one that the user set."""
CONSTRAINTS_FILE = "constraints.txt"
GUARD_VARIABLES = ("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")
OTHER_PIP = "GPUENV_OTHER_PIP"
"""The guard's lines do not hold for a pip that sees this. The hook hides it from the environment's own pip."""
LIBRARY_PATH = "LD_LIBRARY_PATH"
MASK = "ROCR_VISIBLE_DEVICES"
OWN_MASK = "GPUENV_ACTIVE_MASK"
OTHER_MASKS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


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
    """What repairs or an environment.yml have set or, with an empty value, cleared. Later installs keep it."""
    secret_constraints_in: tuple[str, ...] = ()
    """pip's settings files, where they name constraints with credentials. The hook reads those from there."""

    def separator(self, name: str) -> str:
        return " " if name in self.spaced else ":"

    def lists(self) -> dict[str, tuple[str, ...]]:
        """`prepends`, with the bin folder that the environment's own activation puts on PATH."""
        return {**self.prepends, "PATH": (*self.prepends.get("PATH", ()), f"{self.prefix}/bin")}

    def pinned(self) -> dict[str, str]:
        """The variables as they are in an empty shell on the machine that the plan is for."""
        lists = {name: self.separator(name).join(entries) for name, entries in self.prepends.items()}
        return {**self.values, **lists, **({MASK: self.mask.value} if self.mask else {})}

    def changes(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str | None]:
        """What activation sets, given these variables and KFD nodes. None means unset."""
        changes: dict[str, str | None] = dict.fromkeys(("PYTHONHOME", *self.clears))
        if self.kind != "system":
            changes["VIRTUAL_ENV" if self.kind == "venv" else "CONDA_PREFIX"] = self.prefix
        if self.kind == "conda":
            changes["VIRTUAL_ENV"] = None
        changes |= self.values
        environ = {"PATH": os.defpath, **environ}
        for name, entries in self.lists().items():
            rest = environ[name].split(self.separator(name)) if environ.get(name) else []
            changes[name] = self.separator(name).join([*entries, *(entry for entry in rest if entry not in entries)])
        for name, entries in self.drops.items():
            if set(entries) & set(environ.get(name, "").split(":")):
                changes[name] = ":".join(entry for entry in environ[name].split(":") if entry not in entries) or None
        if self.mask and not any(name in environ for name in OTHER_MASKS):
            ours = environ.get(MASK) == environ.get(OWN_MASK)
            if MASK not in environ or ours:
                value = self.mask.value if tuple(node_order) == self.mask.node_order else None
                changes |= {MASK: value, OWN_MASK: value}
        return changes

    def applied_to(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str]:
        merged = {**environ, **self.changes(environ, node_order)}
        return {name: value for name, value in merged.items() if value is not None}

    def in_effect(self, environ: Mapping[str, str], node_order: Sequence[str]) -> dict[str, str]:
        """What the environment's Python sees: an activated shell as it stands, else what the hook makes of it."""
        if environ.get(ACTIVE) == self.prefix:
            return dict(environ)
        names = () if ACTIVE in environ else (*self.values, *self.clears)
        chosen = {
            name: environ[name] for name in names if environ.get(name) and environ[name] not in self.stale.get(name, ())
        }
        return self.applied_to(environ, node_order) | chosen
