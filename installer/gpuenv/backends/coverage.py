"""Whether the installed framework has code for the GPUs, as its backend presents them."""

from collections.abc import Mapping, Sequence

from gpuenv.backends import backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.frameworks.protocol import Gaps
from gpuenv.model.builds import Line
from gpuenv.model.needs import Driver, Misfit
from gpuenv.model.state import State
from gpuenv.rules.lines import line_of


def code_gaps(inspection: Inspection, backend: Backend, gpus: Sequence[str], variables: Mapping[str, str]) -> Gaps:
    """What the framework lacks for these GPUs: nothing, if `variables` present them as a relative that it serves."""
    presented = backend.presented_as(variables, gpus)
    if presented and not FRAMEWORK.gaps(inspection, [presented]).reasons:
        return Gaps({})
    return FRAMEWORK.gaps(inspection, gpus)


def missing_code(inspection: Inspection, state: State) -> str | None:
    """What the framework lacks for the GPUs that this state is for."""
    gaps = code_gaps(inspection, backend_named(state.backend), state.archs, state.activation.values).reasons
    if not gaps:
        return None
    return f"{inspection.installed} has no code for {', '.join(gaps)}: {'; '.join(dict.fromkeys(gaps.values()))}"


def drivers_that_count(inspection: Inspection, backend: Backend) -> list[Driver]:
    """This machine's driver if it has a GPU, and the drivers that the user named."""
    here = backend.drivers.of(inspection.host) if inspection.gpus else None
    if here and here.runtime and not here.jetson and backend.drivers.misfit(here.runtime, here, inspection.recipes):
        here = Driver(None, here.windows, here.runtime)  # Forward-compatibility libraries outrun the kernel module.
    intent = inspection.situation.intent
    named = backend.drivers.to_plan_for(inspection.situation, ()) if intent.driver or intent.machines else None
    return [*filter(None, [here]), *(named or ())]


def line_faults(backend: Backend, drivers: Sequence[Driver], recipes: Recipes) -> dict[Line, Misfit | None]:
    """Each line of the backend's runtime, with why one of these drivers cannot run it."""
    faults: dict[Line, Misfit | None] = {}
    if not drivers:
        return faults
    for runtime in backend.runtimes((), recipes):
        found = (backend.drivers.misfit(runtime.version, driver, recipes) for driver in drivers)
        faults[line_of(backend.name, runtime.version, recipes)] = next(filter(None, found), None)
    return faults
