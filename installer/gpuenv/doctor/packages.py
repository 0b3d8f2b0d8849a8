"""Faults among the installed distributions: overlaps, the framework's own GPU wheels, and code for other GPUs."""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import VENDOR_WHEELS
from gpuenv.doctor.fit import machines_of
from gpuenv.doctor.loader import entry_points, library_folders
from gpuenv.environment.distributions import Distribution, follow, matches, name_of, normalise
from gpuenv.facts.extensions import Extension, libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import has_source, is_published, rebuild_command, versions_of
from gpuenv.facts.wheels import facts_of_binaries
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model import archs
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import BACKEND_OF
from gpuenv.platform import PLATFORM
from gpuenv.rules.code import PTX
from gpuenv.rules.fit import misfits, unserved_gpus
from gpuenv.rules.lines import line_of
from gpuenv.rules.variants import collisions
from gpuenv.toolchain.loader import trace

_NAME = FRAMEWORK.name


def reinstalling(inspection: Inspection, requirement: Requirement | str) -> Repair | None:
    """The repair that installs this again. A vendor's own package comes from where the framework came."""
    text = str(requirement).partition(";")[0]
    if "+" not in text and not matches(name_of(text), inspection.recipes.names(VENDOR_WHEELS)):
        return Repair(pypi=(text,))
    return Repair(vendor=(text,)) if inspection.known_build else None


def _in_place_of(inspection: Inspection, dist: Distribution, replaced: tuple[str, ...]) -> Repair | None:
    again = reinstalling(inspection, f"{dist.name}=={dist.version}")
    return again and again | Repair(replace=replaced)


def in_its_own_place(inspection: Inspection, dist: Distribution) -> Repair | None:
    """The repair that installs the same release again."""
    return _in_place_of(inspection, dist, (dist.name,))


@functools.lru_cache(maxsize=1)
def framework_needs(inspection: Inspection) -> tuple[set[str], list[Requirement]]:
    roots = [Requirement(_NAME)] if _NAME in inspection.distributions else []
    return follow(roots, inspection.distributions, inspection.prefix.python or "")


def overlaps(inspection: Inspection) -> Iterator[Problem]:
    """GPU packages that own the same files."""
    for pair, paths in _clashes(_watched(inspection)).items():
        both = [inspection.distributions[name] for name in pair]
        keep = _one_to_keep(inspection, both)
        repair = _in_place_of(inspection, keep, pair) if keep else None
        pip = PLATFORM.join_command([str(inspection.prefix.interpreter), "-m", "pip"])
        remedy = f"Run `{pip} uninstall {' '.join(pair)}`, then install the one that you need."
        if keep and repair:
            remedy = f"{BY_FIX} to remove both and reinstall {keep.name}."
        more = f" and {len(paths) - 1} more files" if paths[1:] else ""
        summary, evidence = f"{pair[0]} and {pair[1]} overwrite each other's files", f"both list {paths[0]}{more}"
        yield Problem("packages-overlap", "error", summary, (*versions_of(both), evidence), remedy, repair, pair)


def _watched(inspection: Inspection) -> list[Distribution]:
    """The environment's own distributions that are known to come in builds which overwrite each other."""
    installed = inspection.distributions
    names = [dist.name for dist in (*inspection.named("gpu-stack"), *inspection.named("variants"))]
    names += (name for name in installed if name.startswith(_NAME))
    for group in collisions(installed, inspection.recipes):
        names += group
    return [installed[name] for name in dict.fromkeys(names) if name in inspection.environment.distributions]


def _clashes(distributions: Iterable[Distribution]) -> dict[tuple[str, str], list[str]]:
    first_seen: dict[str, tuple[str, str]] = {}
    clashes: dict[tuple[str, str], list[str]] = {}
    for dist in distributions:
        for line in dist.record:
            path, _, fingerprint = line.partition(",")
            owner, theirs = first_seen.setdefault(path, (dist.name, fingerprint))
            if owner != dist.name and (theirs != fingerprint or fingerprint == ",") and not _may_be_shared(path):
                clashes.setdefault((owner, dist.name), []).append(path)
    return clashes


def _may_be_shared(path: str) -> bool:
    if "/" not in path or "__pycache__" in path or path.startswith(("tests/", "test/", "docs/")):
        return True
    return path.startswith("nvidia/") and path.endswith("/__init__.py")  # Namespace packages share it by design.


def _one_to_keep(inspection: Inspection, pair: list[Distribution]) -> Distribution | None:
    """The first of these preferences that singles out one of the two decides."""
    for prefers in (_framework_needs_it, _is_on_the_frameworks_line, _is_this_backends, _is_no_backends):
        preferred = [dist for dist in pair if prefers(inspection, dist)]
        if len(preferred) == 1:
            return preferred[0]
    return None


def _framework_needs_it(inspection: Inspection, dist: Distribution) -> bool:
    return dist.name in framework_needs(inspection)[0]


def _is_this_backends(inspection: Inspection, dist: Distribution) -> bool:
    return inspection.backend in _backends_that_claim(inspection, dist)


def _is_no_backends(inspection: Inspection, dist: Distribution) -> bool:
    return bool(inspection.backend) and not _backends_that_claim(inspection, dist)


def _backends_that_claim(inspection: Inspection, dist: Distribution) -> list[str]:
    sets = inspection.recipes.package_set
    listing = [name for name in BACKEND_OF.values() if f"{name}-variants" in sets]
    return [name for name in listing if matches(dist.name, sets[f"{name}-variants"].names)]


def _is_on_the_frameworks_line(inspection: Inspection, dist: Distribution) -> bool:
    installed = inspection.installed
    line = line_of(installed.backend, installed.runtime, inspection.recipes) if installed else None
    return any(found.dist == dist and found.line and found.line == line for found in inspection.gpu_packages)


def moved_dependencies(inspection: Inspection) -> Iterator[Problem]:
    """GPU wheels of another version than the framework was built with."""
    installed = inspection.installed
    if not installed or installed.backend != inspection.backend or installed.conda_owned:
        return
    real = {dist.name for dist in inspection.named("gpu-stack") if dist not in inspection.placeholders}
    wrong = {name: need for need in framework_needs(inspection)[1] if (name := normalise(need.name)) in real}
    for name, need in wrong.items():
        repair = reinstalling(inspection, need)
        remedy = f"{BY_FIX} to put it back." if repair else "Run `gpuenv install`."
        evidence = (*versions_of([inspection.distributions[name]]), f"{installed} needs {need.name}{need.specifier}")
        summary = f"{name} is not the version that {_NAME} was built with"
        yield Problem(f"{_NAME}-dependency", "warning", summary, evidence, remedy, repair, (name,))


def lost_libraries(inspection: Inspection) -> Iterator[Problem]:
    """Uninstalling one of two overlapping wheels takes the other's files along."""
    installed = inspection.installed
    if installed and not installed.conda_owned and inspection.backend in (None, installed.backend):
        yield from _lost_files(inspection)
        yield from _lost_wheels(inspection) if inspection.host.platform == LINUX else ()


def _lost_files(inspection: Inspection) -> Iterator[Problem]:
    for name in sorted(framework_needs(inspection)[0]):
        if not matches(name, (_NAME, *inspection.recipes.names("gpu-stack"))):
            continue
        dist = inspection.distributions[name]
        if lost := [file for file in libraries_of(dist) if not file.exists()]:
            problem = _damaged(f"{name} has lost files", f"{lost[0]} is missing", in_its_own_place(inspection, dist))
            yield replace(problem, clues=tuple(file.name.lower() for file in lost if file.suffix == ".dll"))


def _lost_wheels(inspection: Inspection) -> Iterator[Problem]:
    """A wheel that is not installed matters only if the framework's libraries really lack something."""
    absent = absent_wheels(inspection)
    if absent and (unresolved := _unresolved(inspection)):
        summary = f"{_NAME} needs {absent[0].name}, which is not installed"
        yield _damaged(summary, f"the loader finds no {', '.join(unresolved)}", bringing_back(inspection, absent))


def absent_wheels(inspection: Inspection) -> list[Requirement]:
    """The GPU wheels that the framework requires, and that are not installed."""
    stack, unmet = inspection.recipes.names("gpu-stack"), framework_needs(inspection)[1]
    return [
        need for need in unmet if matches(name := normalise(need.name), stack) and name not in inspection.distributions
    ]


def bringing_back(inspection: Inspection, needs: list[Requirement]) -> Repair | None:
    repairs = [reinstalling(inspection, need) for need in needs]
    return functools.reduce(operator.or_, filter(None, repairs)) if repairs and all(repairs) else None


def _unresolved(inspection: Inspection) -> list[str]:
    drivers = {entry.driver for entry in inspection.recipes.libraries.values()}
    return sorted(trace(entry_points(inspection), library_folders(inspection)).not_found - drivers)


def _damaged(summary: str, evidence: str, repair: Repair | None) -> Problem:
    remedy = f"{BY_FIX} to reinstall it." if repair else "Run `gpuenv install`."
    return Problem(f"{_NAME}-damaged", "error", summary, (evidence,), remedy, repair, (_NAME,))


def extension_targets(inspection: Inspection) -> Iterator[Problem]:
    """Packages whose libraries hold code for other GPUs only."""
    if not inspection.backend or not inspection.targets:
        return
    presented = backend_named(inspection.backend).presented_as(inspection.variables, inspection.targets)
    for name, extension in inspection.extensions.items():
        # The framework's companions come with it, and leave with a build that does not fit.
        if name in FRAMEWORK.family or presented in extension.targets:
            continue
        lacking = unserved_gpus(misfits(facts_of_binaries(extension), machines_of(inspection), None))
        if lacking and _is_meant_for_these_gpus(inspection, extension):
            yield _wrong_gpu(inspection, extension, lacking)


def _is_meant_for_these_gpus(inspection: Inspection, extension: Extension) -> bool:
    """Another vendor's code may be a part that is never loaded, unless the package extends the framework."""
    backends = {archs.backend_of(code.replace(PTX, "sm_")) for code in extension.targets}
    return inspection.backend in backends or bool(extension.linking(FRAMEWORK.library_names))


def _wrong_gpu(inspection: Inspection, extension: Extension, lacking: list[str]) -> Problem:
    dist, built = extension.dist, ", ".join(extension.targets)
    summary = f"{dist.name} {dist.version} has no code for {', '.join(lacking)}"
    evidence = (f"its libraries, such as {extension.libraries[0].path.name}, hold code for {built}",)
    remedy = f"Install a release of {dist.name} that has code for it."
    if has_source(dist, inspection.recipes):
        pin = "Pin the targets with `gpuenv install --no-torch`, activate the environment"
        remedy = f"{pin}, and {rebuild_command(dist)}."
    severity = _severity(inspection, extension)
    return Problem("extension-wrong-gpu", severity, summary, evidence, remedy, subjects=(dist.name,))


def _severity(inspection: Inspection, extension: Extension) -> Severity:
    """A published wheel that does not extend the framework may well be used on the CPU alone."""
    if extension.dist in inspection.named("optional-kernels") or _is_for_other_cards(inspection, extension.dist):
        return "info"
    return "warning" if is_published(extension.dist) and not extension.linking(FRAMEWORK.library_names) else "error"


def _is_for_other_cards(inspection: Inspection, dist: Distribution) -> bool:
    """Metadata cannot make a requirement depend on the GPU. A known package that serves this one picks its kernels."""
    recipes, python = inspection.recipes, inspection.prefix.python or ""
    asked = {requested.name for requested in inspection.situation.intent.wanted.requirements}
    if dist.name in asked or dist.name in recipes.packages_by_name or not is_published(dist):
        return False
    needs = (need for found in inspection.gpu_packages if found.variant for need in found.dist.requirements(python))
    return any(normalise(need.name) == dist.name for need in needs)


CHECKS = (overlaps, moved_dependencies, lost_libraries, extension_targets)
