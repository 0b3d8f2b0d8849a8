"""The backend and the target to build for, when the caller has named none."""

import os
from pathlib import Path

from gpuenv.api import machine
from gpuenv.api.targets import Target, chosen_target, variables_outside_scopes
from gpuenv.environment.state import read_state
from gpuenv.errors import Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.activation import ACTIVE, ACTIVE_BACKEND
from gpuenv.model.archs import oldest_first
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.model.vendors import VENDORS
from gpuenv.rules.evidence import BackendChoice, backend_from_evidence, backend_from_variables


def resolve_backend() -> BackendChoice:
    """The backend to build for, and why."""
    if target := chosen_target():
        return BackendChoice(target.backend, f"the target is {target}")
    # The command line looks past its own activation in order to plan anew. A library should follow it.
    environ = {name: value for name, value in variables_outside_scopes().items() if name != ACTIVE_BACKEND}
    if choice := backend_from_variables(environ):
        return choice
    host = machine.detect()
    default = BackendChoice(
        VENDORS[0].backend, f"the default: no variable, {FRAMEWORK.name} build, GPU or compiler is conclusive"
    )
    return backend_from_evidence({}, FRAMEWORK.in_this_process(), host.gpus, host.toolkits) or default


def active_state() -> State | None:
    """That of the environment whose activation is in force."""
    return read_state(Prefix(Path(os.environ[ACTIVE]))) if os.environ.get(ACTIVE) else None


def current_target() -> Target:
    """The innermost scope's, else the one set with `set_target`, else the activation's, else the GPUs'."""
    if target := chosen_target():
        return target
    if (state := active_state()) and state.compile_archs:
        return Target(state.compile_archs, ptx=state.ptx)
    backend = resolve_backend().backend
    gpus = machine.detect().gpus_for(backend)
    if not gpus or not all(gpu.arch for gpu in gpus):
        raise Refusal(
            f"there is no target: this machine has no usable {backend} GPU of a known architecture",
            'Use `with gpuenv.Target.parse("cuda -arch=sm_86"):`, `gpuenv.set_target`, or `gpuenv install --arch`.',
        )
    return Target(oldest_first(gpu.arch for gpu in gpus if gpu.arch))
