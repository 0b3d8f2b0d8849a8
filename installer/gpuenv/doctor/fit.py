"""Ask whether an installed package fits the environment as it stands."""

import functools

from gpuenv.backends import backend_named
from gpuenv.backends.coverage import drivers_that_count, line_faults
from gpuenv.facts.inspection import Inspection
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.model.vendors import CPU
from gpuenv.rules.fit import RUNTIME_DRIVER, first_about, misfits
from gpuenv.rules.wheel_facts import WheelFacts


def misfits_here(facts: WheelFacts, inspection: Inspection) -> list[Misfit]:
    """Why a wheel does not fit this environment's GPUs, drivers, backend and framework."""
    return misfits(facts, machines_of(inspection), _stack_of(inspection))


def old_driver(found: list[Misfit]) -> Misfit | None:
    """The misfit among these that shows the driver to be too old for the wheel's runtime."""
    misfit = first_about(found, RUNTIME_DRIVER)
    return misfit if misfit and misfit.cure else None


@functools.lru_cache(maxsize=1)
def machines_of(inspection: Inspection) -> Needs:
    """The GPUs and drivers that the environment serves. The installer has judged Python and glibc already."""
    backend = backend_named(inspection.backend or CPU)
    drivers = tuple(drivers_that_count(inspection, backend))
    return Needs(
        archs=inspection.targets,
        machine=inspection.host.machine,
        glibc="",
        python=None,
        drivers=drivers,
        line_faults=line_faults(backend, drivers, inspection.recipes),
    )


def _stack_of(inspection: Inspection) -> Stack:
    backend, installed = inspection.backend or CPU, inspection.installed
    version = inspection.toolchain.version if inspection.toolchain else ""
    if installed and installed.backend == backend:
        version = installed.runtime
    runtime = Runtime(backend, version)
    if not installed:
        return Stack(runtime)
    return Stack(runtime, Build(installed.package, installed.release, installed.tag, runtime, installed=True))
