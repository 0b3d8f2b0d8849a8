"""Judge what a change has just installed, before the change is allowed to stand."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpuenv.backends import GPU_BACKENDS
from gpuenv.backends.coverage import missing_code
from gpuenv.doctor.base_stack import clashes
from gpuenv.doctor.fit import misfits_here
from gpuenv.doctor.packages import extension_targets, overlaps
from gpuenv.environment.distributions import location_of
from gpuenv.facts.extensions import Extension, wheel_library_folders
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.wheels import facts_of_binaries
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.state import State
from gpuenv.model.vendors import CPU
from gpuenv.rules.fit import BACKEND, RUNTIME_DRIVER, first_about
from gpuenv.rules.lines import line_of


class Verdict(NamedTuple):
    errors: tuple[str, ...]
    """What cannot work here."""
    doubts: tuple[str, ...]
    """What only might not."""
    culprits: tuple[str, ...] = ()
    """The incoming packages that the errors are about."""


class _Objection(NamedTuple):
    subjects: tuple[str, ...]
    fatal: bool
    text: str


_CHECKS = (
    *FRAMEWORK.checks,
    overlaps,
    extension_targets,
    clashes,
    *(check for backend in GPU_BACKENDS for check in backend.package_checks),
)


def audit(inspection: Inspection, state: State, incoming: Collection[str], wanted: Collection[str]) -> Verdict:
    """Only the incoming packages are judged. What was wrong before is doctor's business."""
    if not incoming:
        return Verdict((), ())
    errors, doubts, culprits = set(), [], set[str]()
    for objection in (*_from_checks(inspection, incoming), *_from_binaries(inspection, state, incoming, wanted)):
        if objection.fatal:
            errors.add(objection.text)
            culprits.update(name for name in objection.subjects if name in incoming)
        elif not set(objection.subjects).isdisjoint(wanted or incoming):
            doubts.append(objection.text)
    if FRAMEWORK.name in incoming and (problem := _not_as_planned(inspection, state)):
        errors, culprits = {problem}, {FRAMEWORK.name}  # The rest would follow from it.
    return Verdict(tuple(sorted(errors)), tuple(doubts), tuple(sorted(culprits)))


def _from_checks(inspection: Inspection, incoming: Collection[str]) -> Iterator[_Objection]:
    for check in _CHECKS:
        for problem in check(inspection):
            if problem.severity != "info" and not set(problem.subjects).isdisjoint(incoming):
                yield _Objection(problem.subjects, problem.severity == "error", str(problem))


def _from_binaries(
    inspection: Inspection, state: State, incoming: Collection[str], wanted: Collection[str]
) -> Iterator[_Objection]:
    if state.backend == CPU:
        return
    for name, extension in inspection.extensions.items():
        if name in incoming and extension.runtimes and (text := _foreign(inspection, state, extension)):
            # What merely comes along may hold parts for other GPUs that are never loaded.
            yield _Objection((name,), name in wanted or bool(location_of(extension.dist)), text)


def _not_as_planned(inspection: Inspection, state: State) -> str | None:
    planned, installed = f"{FRAMEWORK.name} {state.build}", inspection.installed
    if not installed:
        return f"{planned} was installed, but {FRAMEWORK.version_file} is missing or unreadable"
    if state.build and state.build not in (installed.version, installed.release, installed.release.partition(".")[0]):
        return f"the plan is for {planned}, but the wheel that was served is {installed.version}"
    return missing_code(inspection, state)


def _foreign(inspection: Inspection, state: State, extension: Extension) -> str | None:
    """Why the runtime that this package links is not one that the environment can give it."""
    name, facts = f"{extension.dist.name} {extension.dist.version}", facts_of_binaries(extension)
    if first_about(misfits_here(facts, inspection), BACKEND):
        return f"{name} is built for {facts.backends[0]}, and this environment is for {state.backend}"
    own = [library for library, line in extension.runtimes.items() if line.backend == state.backend]
    absent = [library for library in own if not _is_present(inspection, state, extension, library)]
    if own and absent == own:
        return f"{name} needs {', '.join(own)}, which this environment does not have"
    if misfit := first_about(misfits_here(facts_of_binaries(extension, absent), inspection), RUNTIME_DRIVER):
        return f"{name} cannot run on this driver: {misfit.text}"
    return None


def _is_present(inspection: Inspection, state: State, extension: Extension, library: str) -> bool:
    line, recipes = extension.runtimes[library], inspection.recipes
    if line.major is None or library in extension.file_names:
        return True
    if state.toolchain and line == line_of(state.backend, state.toolchain.version, recipes):
        return True
    return any((folder / library).exists() for folder in wheel_library_folders(extension.dist.info.parent, recipes))
