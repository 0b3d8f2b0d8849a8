"""Variables and leftovers that send a build to the wrong backend, toolkit or target."""

import os
from collections.abc import Iterator

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import PIN, versions_of
from gpuenv.host.toolkits import TOOLKIT_KINDS
from gpuenv.model.problem import BY_FIX, Problem, Severity
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.plan.arch_flag import list_fault


def stray_toolkits(inspection: Inspection) -> Iterator[Problem]:
    """Another backend's toolkits and variables."""
    if inspection.backend not in TOOLKIT_KINDS:
        return
    for other in GPU_BACKENDS:
        if other.name != inspection.backend and other.name in TOOLKIT_KINDS:
            yield from _leftovers(inspection, backend_named(inspection.backend), other)


def _leftovers(inspection: Inspection, own: Backend, other: Backend) -> Iterator[Problem]:
    recipes, kind, quirk = inspection.recipes, TOOLKIT_KINDS[other.name], f"misled-by-{other.name}"
    layouts = ("system", "distribution", "stray", "conda")
    strays = [kit for kit in inspection.host.toolkits if kit.backend == other.name and kit.layout in layouts]
    pointers = [name for name in (*kind.home_variables, *kind.other_variables) if inspection.variables.get(name)]
    switch = recipes.quirk[quirk].variable
    setting = inspection.variables.get(switch, "").lower()
    contradicts, pinned = (setting == backend.variables(recipes)[switch].value for backend in (other, own))
    if not strays and not pointers and not contradicts:
        return
    evidence = [f"{kit.path} holds {os.path.basename(kit.compiler or 'no compiler')} ({kit.layout})" for kit in strays]
    evidence += map(inspection.setting, [*pointers, *([switch] if setting else [])])
    victim = inspection.distributions.get(recipes.quirk[quirk].package) if contradicts else None
    if not contradicts and not pinned and other.toolchains.tempts(inspection, strays):
        victim = inspection.affected_by(quirk)
    title = f"a {RUNTIME_TITLES[other.name]} toolkit or setting is present, and the backend is {own.name}"
    if victim:
        summary, remedy = f"{title}; it misleads {victim.name}", f"{BY_FIX} to pin the backend. Nothing is deleted."
        yield Problem("stray-toolkit", "error", summary, (*evidence, *versions_of([victim])), remedy, PIN)
    else:
        why = "the backend is pinned" if pinned else "nothing installed is known to be misled by it"
        yield Problem("stray-toolkit", "info", title, tuple(evidence), f"Nothing to do: {why}.")


def arch_lists(inspection: Inspection) -> Iterator[Problem]:
    """A target list of the user's that is malformed, or leaves out a GPU."""
    if not inspection.targets or not inspection.backend:
        return
    backend, state = backend_named(inspection.backend), inspection.state
    # Under an override, the list may rightly name the target that the GPU is presented as.
    wanted = () if backend.presented_as(inspection.variables, inspection.targets) else inspection.compile_targets
    severity: Severity = "error" if inspection.consumers else "warning"
    for name, variable in backend.variables(inspection.recipes).items():
        value = inspection.variables.get(name)
        if (
            variable.value != "{archs}"
            or variable.prepend
            or not value
            or (state and value == state.activation.values.get(name))
        ):
            continue
        if fault := list_fault(value, variable, wanted, inspection.recipes):
            remedy = f"{BY_FIX} to set it at activation."
            yield Problem("arch-list-wrong", severity, f"{name} {fault}", (inspection.setting(name),), remedy, PIN)


CHECKS = (stray_toolkits, arch_lists)
