"""Variables and leftovers that send a build to the wrong backend, toolkit or target."""

import os
from collections.abc import Iterator

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.entries import Variable
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import PIN, versions_of
from gpuenv.host.toolkits import TOOLKIT_KINDS
from gpuenv.model.host import Toolkit
from gpuenv.model.problem import BY_FIX, Problem, Severity
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.solve.arch_flag import list_fault


def stray_toolkits(inspection: Inspection) -> Iterator[Problem]:
    """Another backend's toolkits and variables."""
    if inspection.backend not in TOOLKIT_KINDS:
        return
    for other in GPU_BACKENDS:
        if other.name != inspection.backend and other.name in TOOLKIT_KINDS:
            yield from _leftovers(inspection, backend_named(inspection.backend), other)


def _leftovers(inspection: Inspection, own: Backend, other: Backend) -> Iterator[Problem]:
    recipes, quirk = inspection.recipes, f"misled-by-{other.name}"
    strays, pointers = _strays(inspection, other), _pointers(inspection, other)
    switch = recipes.quirk[quirk].variable
    context = inspection.variables.get(switch, "").lower()
    contradicts = context == other.variables(recipes)[switch].value
    pinned = context == own.variables(recipes)[switch].value
    if not strays and not pointers and not contradicts:
        return
    evidence = [*map(_what_it_holds, strays), *map(inspection.setting, pointers)]
    if context:
        evidence.append(inspection.setting(switch))
    victim = None
    if contradicts:
        victim = inspection.distributions.get(recipes.quirk[quirk].package)
    elif not pinned and other.toolchains.tempts(inspection, strays):
        victim = inspection.affected_by(quirk)
    title = f"a {RUNTIME_TITLES[other.name]} toolkit or setting is present, and the backend is {own.name}"
    if victim:
        summary, remedy = f"{title}; it misleads {victim.name}", f"{BY_FIX} to pin the backend. Nothing is deleted."
        yield Problem("stray-toolkit", "error", summary, (*evidence, *versions_of([victim])), remedy, PIN)
    else:
        why = "the backend is pinned" if pinned else "nothing installed is known to be misled by it"
        yield Problem("stray-toolkit", "info", title, tuple(evidence), f"Nothing to do: {why}.")


def _strays(inspection: Inspection, other: Backend) -> list[Toolkit]:
    layouts = ("system", "distribution", "stray", "conda")
    return [kit for kit in inspection.host.toolkits if kit.backend == other.name and kit.layout in layouts]


def _pointers(inspection: Inspection, other: Backend) -> list[str]:
    kind = TOOLKIT_KINDS[other.name]
    return [name for name in (*kind.home_variables, *kind.other_variables) if inspection.variables.get(name)]


def _what_it_holds(toolkit: Toolkit) -> str:
    return f"{toolkit.path} holds {os.path.basename(toolkit.compiler or 'no compiler')} ({toolkit.layout})"


def arch_lists(inspection: Inspection) -> Iterator[Problem]:
    """A target list of the user's that is malformed, or leaves out a GPU."""
    if not inspection.targets or not inspection.backend:
        return
    backend = backend_named(inspection.backend)
    # Under an override, the list may rightly name the target that the GPU is presented as.
    wanted = () if backend.presented_as(inspection.variables, inspection.targets) else inspection.compile_targets
    severity: Severity = "error" if inspection.consumers else "warning"
    for name, variable in backend.variables(inspection.recipes).items():
        if not (value := _users_own_list(inspection, name, variable)):
            continue
        if fault := list_fault(value, variable, wanted, inspection.recipes):
            remedy = f"{BY_FIX} to set it at activation."
            yield Problem("arch-list-wrong", severity, f"{name} {fault}", (inspection.setting(name),), remedy, PIN)


def _users_own_list(inspection: Inspection, name: str, variable: Variable) -> str | None:
    """The variable's value, if it is a list of targets that gpuenv did not set."""
    value, state = inspection.variables.get(name), inspection.state
    if variable.value != "{archs}" or variable.prepend:
        return None
    if state and value == state.activation.values.get(name):
        return None
    return value


CHECKS = (stray_toolkits, arch_lists)
