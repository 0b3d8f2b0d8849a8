"""The `[tool.gpuenv]` table of a pylock.toml: the stack, the targets and the toolchain that go with its packages."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.environment.facts import Environment
from gpuenv.environment.state import relocated
from gpuenv.errors import Refusal
from gpuenv.model.activation import Activation
from gpuenv.model.intent import Intent
from gpuenv.model.prefix import Kind
from gpuenv.model.requested import Requested
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.platform import PLATFORM
from gpuenv.records import SCHEMA, STORED_AS, DataError, as_data, decode
from gpuenv.solve.arch_flag import ArchList
from gpuenv.versions import major_minor

TOOL = "gpuenv"
PLACE = "$ENV"
"""Stands for the environment's folder in the table's paths."""


@dataclass(frozen=True, kw_only=True)
class LockTable:
    backend: BackendName
    archs: tuple[str, ...] = ()
    compile_archs: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    build: str | None = field(default=None, metadata={STORED_AS: "torch"})
    python: str
    machine: str
    kind: Kind
    toolchain: Toolchain | None = None
    conda: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The exact conda packages of each private prefix, and under `environment` of a conda environment itself."""
    variables: Mapping[str, str] = field(default_factory=dict)
    preloads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    intent: Intent = field(default_factory=Intent)
    roots: tuple[Requested, ...] = ()
    """What gpuenv itself had asked for."""

    @property
    def state(self) -> State:
        activation = Activation(PLACE, self.kind, self.variables, preloads=self.preloads)
        return State(
            *(self.backend, self.archs, self.compile_archs, False, self.build, self.toolchain, activation),
            ptx=self.ptx,
            index_url=self.intent.index_url,
            intent=self.intent,
        )


def table_for(environment: Environment, variables: frozenset[str], roots: tuple[Requested, ...]) -> dict[str, Any]:
    """`variables` are the names of those that belong to the backend. The user's own have no place in a lock."""
    prefix, stored = environment.prefix, environment.state
    assert stored and prefix.python and prefix.kind
    state = relocated(stored, Path(PLACE))
    table = LockTable(
        backend=state.backend,
        archs=state.archs,
        compile_archs=state.compile_archs,
        ptx=state.ptx,
        build=state.build,
        python=major_minor(prefix.python),
        machine=PLATFORM.identity()[1],
        kind="conda" if prefix.kind == "conda" else "venv",
        toolchain=state.toolchain,
        conda=_conda_packages(environment),
        variables={name: value for name, value in state.activation.values.items() if name in variables},
        preloads=state.activation.preloads,
        intent=_portable(state),
        roots=roots,
    )
    return {"schema": SCHEMA, **_without_empty(as_data(table))}


def _conda_packages(environment: Environment) -> dict[str, tuple[str, ...]]:
    prefix = environment.prefix
    folders = {folder.name: folder for folder in sorted(prefix.own.glob("conda-*"))}
    folders |= {"environment": prefix.path} if prefix.kind == "conda" else {}
    return {
        name: tuple(f"{p.name} =={p.version} {p.data['build']}" for p in read_conda_packages(folder).values())
        for name, folder in folders.items()
    }


def _portable(state: State) -> Intent:
    """What was detected here is named, and no path of this machine's files stays."""
    intent = state.intent or Intent()

    def without_folder(listed: tuple[Requested, ...]) -> tuple[Requested, ...]:
        files = (replace(found, origin=os.path.basename(found.origin), included_by="") for found in listed)
        return tuple(found for found in files if not found.location.startswith("file:"))

    wanted = intent.wanted
    wanted = replace(
        wanted, requirements=without_folder(wanted.requirements), constraints=without_folder(wanted.constraints)
    )
    arch = str(ArchList(state.archs, state.ptx)) if state.archs else None
    return replace(intent, arch=arch, driver=intent.driver or state.driver, machines=(), project=None, wanted=wanted)


def _without_empty(data: Any) -> Any:
    """TOML has no null, and the rest would only lengthen the file."""
    if isinstance(data, dict):
        kept = ((key, _without_empty(value)) for key, value in data.items())
        return {key: value for key, value in kept if value}
    return list(map(_without_empty, data)) if isinstance(data, list) else data


def read_table(lock: Mapping[str, Any], path: Path) -> LockTable | None:
    """None for a lock that another tool wrote."""
    tools = lock.get("tool")
    if not isinstance(tools, dict) or not isinstance(data := tools.get(TOOL), dict) or "lock-version" not in lock:
        return None
    if data.get("schema") != SCHEMA:
        raise Refusal(
            f"{path} has schema {data.get('schema')}, and this gpuenv reads schema {SCHEMA}", "Upgrade gpuenv."
        )
    try:
        return decode(LockTable, data, f"tool.{TOOL}")
    except DataError as error:
        raise Refusal(f"{path} is damaged: {error}", "Write it again with `gpuenv lock`.") from None
