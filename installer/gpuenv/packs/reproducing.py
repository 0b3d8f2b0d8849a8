"""Make an environment again as another was: whether this machine can take it, and its state here."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuenv.backends import backend_named
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.plan.model import Plan
from gpuenv.plan.variables import Pinned, plan_activation, with_opened_libraries
from gpuenv.records import decode
from gpuenv.rules.code import gpus_without_code
from gpuenv.solve.arch_flag import ArchList
from gpuenv.solve.placement import check_folder_name, planned_prefix
from gpuenv.versions import at_least, major_minor


class Original(NamedTuple):
    """The environment that a pack or a lock was made of."""

    state: State
    python: str
    machine: str
    glibc: str

    def in_words(self) -> str:
        state = self.state
        return f"{state.backend}, {', '.join(state.archs) or 'no GPU'}, {FRAMEWORK.name} {state.build or 'none'}"


def misfits_here(situation: Situation, original: Original) -> list[str]:
    """Why this machine or environment cannot take it."""
    state = original.state
    return [*_system_misfits(situation, original), *_gpu_misfits(situation, state), *_missing_tools(situation, state)]


def reproduction(situation: Situation, original: Original, notes: Notebook) -> Plan:
    """A plan with no packages yet. All is as it was, but for the paths and what depends on this machine."""
    conda = original.state.activation.kind == "conda"
    python = situation.goal.python or situation.python_at_hand
    if major_minor(python.version) != original.python or conda:
        python = Interpreter(original.python)
    situation = replace(situation, goal=replace(situation.goal, conda=conda))
    prefix = planned_prefix(situation, python)
    state = _state_here(situation, original.state, prefix, notes)
    return Plan(
        prefix,
        state,
        situation.host.glibc or "",
        notes=notes.closed(),
        new_python=None if situation.environment.prefix.python else python,
        runtime=state.toolchain.version if state.toolchain else "",
    )


def _state_here(situation: Situation, earlier: State, prefix: Prefix, notes: Notebook) -> State:
    host, recipes, backend = situation.host, situation.recipes, backend_named(earlier.backend)
    toolchain = earlier.toolchain and _moved(earlier.toolchain, earlier.activation.prefix, str(prefix.path))
    check_folder_name(prefix, backend, toolchain, notes)
    if present := {gpu.arch for gpu in host.gpus_for(backend.name)}:
        backend.note_host_faults(host, toolchain.version if toolchain else "", recipes, notes)
    recorded = {
        variable.value.strip("{}"): earlier.activation.values[name]
        for name, variable in {**backend.variables(recipes), **recipes.optional_variable}.items()
        if re.fullmatch(r"\{\w+\}", variable.value) and name in earlier.activation.values
    }
    fills = recorded | (toolchain.paths if toolchain else {})
    mask = backend.device_mask(host, earlier.archs, notes)
    activation = plan_activation(
        situation, prefix, Pinned(backend, ArchList(earlier.compile_archs, earlier.ptx), fills, mask, True)
    )
    libraries = {
        module: [path.partition("-packages/")[2] for path in paths]
        for module, paths in earlier.activation.preloads.items()
    }
    activation = with_opened_libraries(activation, prefix, libraries)
    # Where it is for exactly this machine's GPUs, a later change of them is to be followed.
    detected = bool(present) and present == set(earlier.archs)
    intent = earlier.intent
    if intent and earlier.detected and not detected:
        intent = replace(intent, arch=str(ArchList(earlier.archs, earlier.ptx)), driver=intent.driver or earlier.driver)
    return replace(earlier, toolchain=toolchain, activation=activation, detected=detected, intent=intent)


def _moved(toolchain: Toolchain, old: str, new: str) -> Toolchain:
    text = json.dumps(dataclasses.asdict(toolchain))
    return decode(Toolchain, json.loads(text.replace(json.dumps(f"{old}/")[:-1], json.dumps(f"{new}/")[:-1])))


def _system_misfits(situation: Situation, original: Original) -> Iterator[str]:
    host, prefix, named = situation.host, situation.environment.prefix, situation.goal.python
    if host.machine != original.machine:
        yield f"it is for {original.machine}, not {host.machine}"
    if original.glibc and not at_least(host.glibc or "", original.glibc):
        yield f"it needs glibc {original.glibc}, not {host.glibc}"
    python = prefix.python or (named.version if named else original.python)
    if major_minor(python) != original.python:
        yield f"it is for Python {original.python}, not {python}"
    if prefix.kind and prefix.kind != original.state.activation.kind:
        yield f"it is for a {original.state.activation.kind} environment, and {prefix.path} is not one"


def _gpu_misfits(situation: Situation, state: State) -> Iterator[str]:
    """A machine with no GPU, such as an image builder, takes any."""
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
