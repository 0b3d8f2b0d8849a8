"""The plan that reproduces a pack here, or the reason why this machine cannot take it."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuenv.backends import backend_named
from gpuenv.environment.conda_variables import separated
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Notebook
from gpuenv.model.packs import PackSource
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.packs.manifest import Manifest, variables_advice
from gpuenv.plan.model import Plan
from gpuenv.plan.variables import Pinned, plan_activation
from gpuenv.records import decode
from gpuenv.rules.arch_flag import ArchList
from gpuenv.rules.code import gpus_without_code
from gpuenv.solve.placement import check_folder_name, planned_prefix
from gpuenv.solve.solution import Packages
from gpuenv.versions import at_least, major_minor


def plan_from_pack(situation: Situation, pack: Manifest, folder: Path) -> Plan:
    """Everything is as the pack's state says, but for the paths and what depends on this machine."""
    environment, notes = situation.environment, Notebook()
    if problems := [
        *_system_misfits(situation, pack),
        *_gpu_misfits(situation, pack.state),
        *_missing_tools(situation, pack.state),
    ]:
        raise Refusal(
            "\n  ".join(["the pack does not fit this machine:", *problems]),
            "Make a pack for it: profile it with `gpuenv detect --json`, then `gpuenv install "
            "--host FILE` and `gpuenv pack`.",
        )
    conda = pack.state.activation.kind == "conda"
    python = situation.goal.python or situation.python_at_hand
    if major_minor(python.version) != pack.python or conda:
        python = Interpreter(pack.python)
    situation = replace(situation, goal=replace(situation.goal, conda=conda))
    prefix = planned_prefix(situation, python)
    targets = ", ".join(pack.state.archs) or "no GPU"
    notes.reasons.append(
        f"the pack {folder}: {pack.state.backend}, {targets}, {FRAMEWORK.name} {pack.state.build or 'none'}"
    )
    state = _state_here(situation, pack.state, prefix, notes)
    notes.warnings += _unset_variables(pack, state)
    packages = _packages(situation, pack, folder)
    return Plan(
        prefix,
        state,
        situation.host.glibc or "",
        packages,
        notes.closed(),
        new_python=None if environment.prefix.python else python,
        runtime=state.toolchain.version if state.toolchain else "",
        pack=PackSource(folder, pack.conda, pack.links, pack.bundles),
    )


def _packages(situation: Situation, pack: Manifest, folder: Path) -> Packages:
    build, installed = pack.state.build, situation.environment.distributions
    other_build = situation.installed and build and situation.installed.version != build
    return Packages(
        pypi=pack.requirements,
        replace=tuple(name for name in FRAMEWORK.family if other_build and name in installed),
        size_mb=sum(file.stat().st_size for file in (folder / "wheels").glob("*")) >> 20,
    )


def _unset_variables(pack: Manifest, state: State) -> list[str]:
    """A warning, if the packed environment had variables of conda's that this one lacks."""
    names = {*pack.variables, *separated(pack.state.activation).conda_values} - state.activation.conda_values.keys()
    return [variables_advice(sorted(names))] if names else []


def _state_here(situation: Situation, packed: State, prefix: Prefix, notes: Notebook) -> State:
    host, recipes, backend = situation.host, situation.recipes, backend_named(packed.backend)
    toolchain = packed.toolchain and _moved(packed.toolchain, packed.activation.prefix, str(prefix.path))
    check_folder_name(prefix, backend, toolchain, notes)
    if present := {gpu.arch for gpu in host.gpus_for(backend.name)}:
        backend.note_host_faults(host, toolchain.version if toolchain else "", recipes, notes)
    recorded = {
        variable.value.strip("{}"): packed.activation.values[name]
        for name, variable in {**backend.variables(recipes), **recipes.optional_variable}.items()
        if re.fullmatch(r"\{\w+\}", variable.value) and name in packed.activation.values
    }
    fills = recorded | (toolchain.paths if toolchain else {})
    mask = backend.device_mask(host, packed.archs, notes)
    activation = plan_activation(
        situation, prefix, Pinned(backend, ArchList(packed.compile_archs, packed.ptx), fills, mask, True)
    )
    # Where the pack is for exactly this machine's GPUs, a later change of them is to be followed.
    detected = bool(present) and present == set(packed.archs)
    intent = packed.intent
    if intent and packed.detected and not detected:
        intent = replace(intent, arch=str(ArchList(packed.archs, packed.ptx)), driver=intent.driver or packed.driver)
    return replace(packed, toolchain=toolchain, activation=activation, detected=detected, intent=intent)


def _moved(toolchain: Toolchain, old: str, new: str) -> Toolchain:
    text = json.dumps(dataclasses.asdict(toolchain))
    return decode(Toolchain, json.loads(text.replace(json.dumps(f"{old}/")[:-1], json.dumps(f"{new}/")[:-1])))


def _system_misfits(situation: Situation, pack: Manifest) -> Iterator[str]:
    host, prefix, named = situation.host, situation.environment.prefix, situation.goal.python
    if host.machine != pack.machine:
        yield f"it is for {pack.machine}, not {host.machine}"
    if not at_least(host.glibc or "", pack.glibc):
        yield f"it needs glibc {pack.glibc}, not {host.glibc}"
    python = prefix.python or (named.version if named else pack.python)
    if major_minor(python) != pack.python:
        yield f"it is for Python {pack.python}, not {python}"
    if prefix.kind and prefix.kind != pack.state.activation.kind:
        yield f"it is for a {pack.state.activation.kind} environment, and {prefix.path} is not one"


def _gpu_misfits(situation: Situation, state: State) -> Iterator[str]:
    """A machine with no GPU, such as an image builder, takes any pack."""
    host, backend = situation.host, backend_named(state.backend)
    gpus = host.gpus_for(state.backend) or [gpu for gpu in host.gpus if gpu.usable and not gpu.integrated]
    codes = (*state.archs, *state.compile_archs)
    if codes and gpus and all(gpu.arch and gpus_without_code(codes, [gpu.arch]) for gpu in gpus):
        yield f"it has code for {', '.join(state.archs)}, not for {gpus[0]}"
    driver = backend.drivers.of(host)
    if (
        state.toolchain
        and driver
        and (misfit := backend.drivers.misfit(state.toolchain.version, driver, situation.recipes))
    ):
        yield misfit.text


def _missing_tools(situation: Situation, state: State) -> Iterator[str]:
    if not (toolchain := state.toolchain):
        return
    for path in (toolchain.base, *([toolchain.host_cxx.path] if toolchain.host_cxx else [])):
        if not path.startswith(f"{state.activation.prefix}/") and not os.path.exists(path):
            yield f"it builds with {path}, which is not here"
    problem = backend_named(state.backend).toolchains.host_compiler_problem(
        situation.host, toolchain, situation.recipes
    )
    if problem and toolchain.root and not toolchain.host_cxx:
        yield f"it has no host compiler of its own, and {problem}"
