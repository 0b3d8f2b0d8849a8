"""Judge what a change has just installed, before the change is allowed to stand."""

from collections.abc import Collection
from typing import NamedTuple

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.backends.coverage import missing_code
from gpuenv.doctor.base_stack import clashes
from gpuenv.doctor.packages import extension_targets, overlaps
from gpuenv.environment.distributions import location_of
from gpuenv.facts.extensions import Extension, wheel_library_folders
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.state import State
from gpuenv.model.vendors import CPU
from gpuenv.rules.lines import line_of


class Verdict(NamedTuple):
    errors: tuple[str, ...]
    """What cannot work here."""
    doubts: tuple[str, ...]
    """What only might not."""


def audit(inspection: Inspection, state: State, incoming: Collection[str], wanted: Collection[str]) -> Verdict:
    """Only the incoming packages are judged. What was wrong before is doctor's business."""
    if not incoming:
        return Verdict((), ())
    checks = (
        *FRAMEWORK.checks,
        overlaps,
        extension_targets,
        clashes,
        *(c for b in GPU_BACKENDS for c in b.package_checks),
    )
    problems = [
        found
        for check in checks
        for found in check(inspection)
        if found.severity != "info" and not set(found.subjects).isdisjoint(incoming)
    ]
    findings = [(problem.subjects, problem.severity == "error", str(problem)) for problem in problems]
    for name in inspection.extensions.keys() & set(incoming):
        if text := _foreign(inspection, state, inspection.extensions[name]):
            # What merely comes along may hold parts for other GPUs that are never loaded.
            findings.append(((name,), name in wanted or bool(location_of(inspection.distributions[name])), text))
    errors = sorted({text for _, fatal, text in findings if fatal})
    if FRAMEWORK.name in incoming and (problem := _not_as_planned(inspection, state)):
        errors = [problem]  # The rest would follow from it.
    doubts = (
        text for subjects, fatal, text in findings if not fatal and not set(subjects).isdisjoint(wanted or incoming)
    )
    return Verdict(tuple(errors), tuple(doubts))


def _not_as_planned(inspection: Inspection, state: State) -> str | None:
    planned, installed = f"{FRAMEWORK.name} {state.build}", inspection.installed
    if not installed:
        return f"{planned} was installed, but {FRAMEWORK.version_file} is missing or unreadable"
    if state.build and state.build not in (installed.version, installed.release, installed.release.partition(".")[0]):
        return f"the plan is for {planned}, but the wheel that was served is {installed.version}"
    return missing_code(inspection, state)


def _foreign(inspection: Inspection, state: State, extension: Extension) -> str | None:
    name, backend = f"{extension.dist.name} {extension.dist.version}", backend_named(state.backend)
    if backend.name == CPU or not extension.runtimes:
        return None
    own = {library: line for library, line in extension.runtimes.items() if line.backend == backend.name}
    if not own:
        return (
            f"{name} is built for {next(iter(extension.runtimes.values())).backend}, and this "
            f"environment is for {backend.name}"
        )
    present = [line for library, line in own.items() if _is_present(inspection, state, extension, library)]
    if not present:
        return f"{name} needs {', '.join(own)}, which this environment does not have"
    if not (driver := backend.driver_of(inspection.host)):
        return None
    misfits = [m for line in present if (m := backend.driver_misfit(str(line.major), driver, inspection.recipes))]
    return f"{name} cannot run on this driver: {misfits[0].text}" if len(misfits) == len(present) else None


def _is_present(inspection: Inspection, state: State, extension: Extension, library: str) -> bool:
    line, recipes = extension.runtimes[library], inspection.recipes
    if line.major is None or library in extension.file_names:
        return True
    if state.toolchain and line == line_of(state.backend, state.toolchain.version, recipes):
        return True
    return any((folder / library).exists() for folder in wheel_library_folders(extension.dist.info.parent, recipes))
