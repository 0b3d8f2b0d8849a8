"""The one answer to "does this package fit?", for the solver, the audit and doctor."""

from collections.abc import Iterable, Iterator

from gpuenv.model import archs
from gpuenv.model.builds import Line, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.model.vendors import VENDORS
from gpuenv.rules.code import PTX, gpus_without_code, runs_on
from gpuenv.rules.ranges import tag_fits, within
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.versions import at_least, major_of

# The constraints that a misfit can name, besides a GPU's target.
BACKEND = "backend"
RUNTIME_DRIVER = "runtime-driver"
"""The driver cannot run the runtime that the wheel loads. With no cure, it is unknown whether it can."""
DRIVER = "driver"
"""The wheel's own code needs a newer driver."""
PYTHON = "python"
GLIBC = "glibc"
RUNTIME = "runtime"
FRAMEWORK_RELEASE = "framework"


def misfits(facts: WheelFacts, machines: Needs | None, stack: Stack | None) -> list[Misfit]:
    """Why the wheel will not work on these machines beside this stack, with the deepest cause first.

    Pass None for the side that is not in question.
    """
    if stack and facts.backends and stack.runtime.backend not in facts.backends:
        text = f"it is built for {min(facts.backends)}, and this environment needs {stack.runtime.backend}"
        return [Misfit(BACKEND, text)]
    found: list[Misfit] = []
    if machines:
        found += _runtime_driver_misfits(facts, machines)
        for arch in machines.archs:
            found += _gpu_misfits(facts, archs.plain(arch), machines)
        found += _system_misfits(facts, machines)
    if stack:
        found += _runtime_misfits(facts, stack)
        found += _framework_misfits(facts, stack)
    return found


def first_about(found: Iterable[Misfit], *constraints: str) -> Misfit | None:
    """The first of these misfits that breaks one of the constraints."""
    return next((misfit for misfit in found if misfit.constraint in constraints), None)


def unserved_gpus(found: Iterable[Misfit]) -> list[str]:
    """The targets that, going by these misfits, the wheel has no code for."""
    return [misfit.constraint for misfit in found if archs.CANONICAL.fullmatch(misfit.constraint)]


def built_for(facts: WheelFacts) -> str:
    """The wheel's runtime in words, such as `CUDA 12` or `CUDA >=12.6`."""
    title = next((vendor.runtime_title for vendor in VENDORS if vendor.backend in facts.backends), "any backend")
    return f"{title} {facts.runtime.removeprefix('==').removesuffix('.*')}".strip()


def _runtime_driver_misfits(facts: WheelFacts, machines: Needs) -> list[Misfit]:
    """A wheel with libraries for several lines of runtime fits if the drivers run one of them."""
    limited = {line.backend for line in machines.line_faults}
    faults = []
    for line in facts.lines:
        if line.backend not in limited or not line.major:
            continue
        fault = machines.line_faults.get(line, _unknown_line(line))
        if not fault:
            return []
        faults.append(fault._replace(constraint=RUNTIME_DRIVER))
    return sorted(faults, key=lambda fault: bool(fault.cure))[:1]


def _unknown_line(line: Line) -> Misfit:
    return Misfit(RUNTIME_DRIVER, f"the recipes do not know which driver {line} needs")


def _gpu_misfits(facts: WheelFacts, gpu: str, machines: Needs) -> Iterator[Misfit]:
    if not _has_code(facts, gpu):
        yield Misfit(gpu, f"it has no code for {gpu}")
    elif _needs_ptx(facts, gpu) and (driver := _driver_below(facts.ptx_driver, machines)):
        text = f"it reaches {gpu} as PTX, which needs driver {facts.ptx_driver}, not {driver}"
        yield Misfit(DRIVER, text, f"driver {facts.ptx_driver} or newer")


def _has_code(facts: WheelFacts, gpu: str) -> bool:
    if facts.oldest and archs.oldest_first([gpu, facts.oldest])[0] != facts.oldest:
        return False
    return not _tells_targets(facts, gpu) or not gpus_without_code(facts.targets, [gpu])


def _tells_targets(facts: WheelFacts, gpu: str) -> bool:
    """A wheel for several backends may show the targets of some of them alone."""
    if len(facts.backends) < 2 or archs.backend_of(gpu) not in facts.backends:
        return bool(facts.targets)
    return any(archs.backend_of(code.replace(PTX, "sm_")) == archs.backend_of(gpu) for code in facts.targets)


def _needs_ptx(facts: WheelFacts, gpu: str) -> bool:
    if gpu in facts.ptx_only:
        return True
    return _tells_targets(facts, gpu) and not any(runs_on(code, gpu) for code in facts.targets)


def _driver_below(floor: str, machines: Needs) -> str | None:
    for driver in machines.drivers:
        if floor and driver.version and not at_least(driver.version, floor):
            return driver.version
    return None


def _system_misfits(facts: WheelFacts, machines: Needs) -> Iterator[Misfit]:
    if driver := _driver_below(facts.driver, machines):
        yield Misfit(DRIVER, f"it needs driver {facts.driver}, not {driver}", f"driver {facts.driver} or newer")
    if machines.python and not within(machines.python, facts.python):
        yield Misfit(PYTHON, f"it needs Python {facts.python}, not {machines.python}", "--python with a new --env")
    if facts.glibc and machines.glibc and not at_least(machines.glibc, facts.glibc):
        cure = f"glibc {facts.glibc} (a newer distribution or container)"
        yield Misfit(GLIBC, f"it needs glibc {facts.glibc}, not {machines.glibc}", cure)


def _runtime_misfits(facts: WheelFacts, stack: Stack) -> Iterator[Misfit]:
    runtime = stack.runtime
    own = [line for line in facts.lines if line.backend == runtime.backend and not facts.self_contained]
    if not within(runtime.version, facts.runtime):
        yield Misfit(RUNTIME, f"it is built for {built_for(facts)}, not {runtime}")
    elif own and all(line.major not in (None, major_of(runtime.version)) for line in own):
        yield Misfit(RUNTIME, f"it is built for {own[0]}, not {runtime}")
    elif facts.tag and not tag_fits(facts.tag, stack):
        yield Misfit(RUNTIME, f"+{facts.tag} is a build for another runtime or framework than {stack.label}")


def _framework_misfits(facts: WheelFacts, stack: Stack) -> Iterator[Misfit]:
    build = stack.build
    if build and not within(build.label, facts.framework):
        yield Misfit(FRAMEWORK_RELEASE, f"it needs {build.package}{facts.framework}, not {build.release}")
