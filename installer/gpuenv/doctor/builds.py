"""Whether the installed framework is the right build for the GPUs and the driver."""

from collections.abc import Iterator

from gpuenv.backends import backend_named
from gpuenv.backends.coverage import code_gaps
from gpuenv.backends.protocol import Backend
from gpuenv.doctor.fit import misfits_here, old_driver
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.wheels import facts_of_framework
from gpuenv.frameworks import FRAMEWORK
from gpuenv.frameworks.protocol import Gaps
from gpuenv.model.builds import InstalledBuild
from gpuenv.model.needs import Misfit
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import CPU
from gpuenv.rules.code import has_code_for
from gpuenv.rules.fit import BACKEND, first_about
from gpuenv.rules.known_bad import bad_build

_ANOTHER_BUILD = f"{BY_FIX} to install a build that fits."
_NAME = FRAMEWORK.name


def damaged(inspection: Inspection) -> Iterator[Problem]:
    """A framework whose files do not say which build it is."""
    if not inspection.installed and (dist := inspection.distributions.get(_NAME)):
        evidence = (f"{dist.info.name} is there, but {FRAMEWORK.version_file} is missing or unreadable",)
        yield Problem(f"{_NAME}-damaged", "error", f"{_NAME}'s files are damaged", evidence, "Run `gpuenv install`.")


def build(inspection: Inspection) -> Iterator[Problem]:
    """A build for another backend, another GPU or a newer driver."""
    installed = inspection.installed
    if not installed or inspection.backend is None or inspection.backend == CPU:
        return
    backend = backend_named(inspection.backend)
    misfits = misfits_here(facts_of_framework(installed, inspection.recipes), inspection)
    is_foreign = first_about(misfits, BACKEND)
    if unserved := unserved_targets(inspection, backend):
        if is_foreign or _gaps(inspection, backend).reasons:
            yield _unsupported(inspection, installed, unserved)
    elif is_foreign:
        yield _wrong_backend(inspection, installed)
    else:
        if misfit := old_driver(misfits):
            yield _old_driver(installed, misfit)
        yield from _no_code(inspection, backend, installed)
        yield from _known_bad(inspection, installed)


def _seen(installed: InstalledBuild) -> str:
    return f"{FRAMEWORK.version_file} says {installed.version}"


def _gaps(inspection: Inspection, backend: Backend) -> Gaps:
    return code_gaps(inspection, backend, inspection.targets, inspection.variables)


def unserved_targets(inspection: Inspection, backend: Backend) -> list[str]:
    """The GPUs that no known build has code for."""
    recipes = inspection.recipes
    builds = FRAMEWORK.builds(backend.name, inspection.host.machine, recipes)
    return [
        arch
        for arch in inspection.targets
        if not any(
            arch in b.runtime.overrides or has_code_for(b.targets, arch, b.runtime.version, recipes) for b in builds
        )
    ]


def _unsupported(inspection: Inspection, installed: InstalledBuild, unserved: list[str]) -> Problem:
    entry = inspection.recipes.arch(unserved[0])
    remedy = (entry.advice if entry else "") or "Use another GPU, or `gpuenv install --cpu`."
    summary = f"no known build of {_NAME} has code for {', '.join(unserved)}"
    return Problem(
        "gpu-unsupported", "info" if installed.backend == CPU else "error", summary, (_seen(installed),), remedy
    )


def _wrong_backend(inspection: Inspection, installed: InstalledBuild) -> Problem:
    state = inspection.state
    planned = [f"gpuenv installed {state.build}"] if state and state.build else []
    evidence = (_seen(installed), *planned, *(f"this machine has {gpu}" for gpu in inspection.gpus))
    is_a_choice = installed.backend == CPU and not state and inspection.has_only_display_gpus
    severity: Severity = "info" if is_a_choice else "error"
    summary = f"{_NAME} is a {installed.backend} build, and this environment needs {inspection.backend}"
    return Problem(f"{_NAME}-wrong-backend", severity, summary, evidence, _ANOTHER_BUILD, Repair(build=True), (_NAME,))


def _old_driver(installed: InstalledBuild, misfit: Misfit) -> Problem:
    summary, evidence = f"the NVIDIA driver is too old for this {_NAME}", (_seen(installed), misfit.text)
    remedy = f"{_ANOTHER_BUILD} Or upgrade to {misfit.cure}."
    return Problem("driver-too-old", "error", summary, evidence, remedy, Repair(build=True), (_NAME,))


def _no_code(inspection: Inspection, backend: Backend, installed: InstalledBuild) -> Iterator[Problem]:
    gaps = _gaps(inspection, backend)
    if gaps.reasons:
        summary, evidence = f"{_NAME} has no code for {', '.join(gaps.reasons)}", dict.fromkeys(gaps.reasons.values())
        repair = Repair(build=True, replace=gaps.damaged)
        yield Problem(
            f"{_NAME}-no-code", "error", summary, (_seen(installed), *evidence), _ANOTHER_BUILD, repair, (_NAME,)
        )


def _known_bad(inspection: Inspection, installed: InstalledBuild) -> Iterator[Problem]:
    for arch in inspection.targets:
        if bad := bad_build(installed.tag, arch, inspection.recipes):
            evidence = (f"{_NAME} is {installed.version}",)
            yield Problem(
                "known-bad", "error", f"{arch}: {bad.reason}", evidence, bad.advice, Repair(build=True), (_NAME,)
            )


CHECKS = (damaged, build)
