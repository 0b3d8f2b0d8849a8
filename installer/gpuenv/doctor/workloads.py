"""Every GPU package that the recipes know, by the rules that `install` and `add` ask."""

import itertools
import re
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement

from gpuenv.backends import backend_named
from gpuenv.backends.coverage import drivers_that_count
from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution, allows, matches, name_of, normalise, source_folder
from gpuenv.facts.extensions import Extension, is_built_here, libraries_of, loaded_at_import
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.packages import Present
from gpuenv.facts.reports import versions_of
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model import archs
from gpuenv.model.builds import Line, Runtime
from gpuenv.model.needs import Needs
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import CPU
from gpuenv.plan.guard import is_met_or_absent
from gpuenv.rules.ranges import within
from gpuenv.rules.variants import machine_misfits
from gpuenv.versions import at_least, major_minor, major_of, numbers

_OTHER_VARIANT = f"{BY_FIX} to install the variant that fits."


def _refit(found: Present, specifier: str = "") -> Repair:
    return Repair(packages=(f"{found.name}{specifier}",))


def _problem(name: str, found: Present, summary: str, evidence: Iterable[str], repair: Repair) -> Problem:
    """A package that says so and goes on with the CPU is worth a warning; the others fail."""
    severity: Severity = "warning" if found.package.falls_back or found.package.optional_kernels else "error"
    return Problem(name, severity, summary, tuple(evidence), _OTHER_VARIANT, repair, (found.dist.name,))


def _on_gpus(inspection: Inspection) -> list[Present]:
    return inspection.gpu_packages if inspection.backend not in (None, CPU) and inspection.targets else []


def cpu_builds(inspection: Inspection) -> Iterator[Problem]:
    """A CPU build beside a GPU that it could use."""
    wishes = inspection.situation.intent.wanted.wishes
    if all((entry := inspection.recipes.arch(arch)) and entry.display_only for arch in inspection.targets):
        return
    for found in _on_gpus(inspection):
        chosen = any(wish.name == found.name and set(wish.extras) & set(found.package.cpu_extras) for wish in wishes)
        signs = [variant.sign for variant in found.package.variants if variant.backend == inspection.backend]
        if found.lacks_gpu_part and signs and not chosen:
            evidence = (f"{found} is installed, with no {signs[-1].removeprefix('*/').rstrip('*')}",)
            summary = f"{found.name} is a CPU build, and will not use the GPU"
            yield Problem(
                "package-cpu-build", "warning", summary, evidence, _OTHER_VARIANT, _refit(found), (found.dist.name,)
            )


def variants(inspection: Inspection) -> Iterator[Problem]:
    """A variant for another vendor, a newer driver, other cards or another framework."""
    for found in _on_gpus(inspection):
        variant, lines = found.variant, _lines_of(found, inspection)
        stated = {variant.backend} if variant and not variant.on_cpu else set()
        backends = {str(line.backend) for line in lines} or stated
        if backends and backends.isdisjoint((inspection.backend, ANY_BACKEND)) and not (variant and variant.on_cpu):
            summary = f"{found} is built for {min(backends)}, and this environment needs {inspection.backend}"
            yield _problem(
                "package-wrong-backend",
                found,
                summary,
                versions_of([found.dist]),
                _refit(found) | Repair(replace=(found.dist.name,)),
            )
        elif text := too_new_for_the_driver(inspection, lines):
            yield _problem("driver-too-old", found, f"the driver is too old for {found}", [text], _refit(found))
        elif variant:
            yield from _misfits(inspection, found, variant)


def _lines_of(found: Present, inspection: Inspection) -> list[Line]:
    extension = inspection.extensions.get(found.dist.name)
    return [found.line] if found.line else list(extension.runtimes.values() if extension else ())


def too_new_for_the_driver(inspection: Inspection, lines: Iterable[Line]) -> str | None:
    """Why the driver runs none of these lines of runtime."""
    backend = backend_named(inspection.backend or CPU)
    majors = [str(line.major) for line in lines if line.backend == backend.name and line.major]
    for driver in drivers_that_count(inspection, backend) if majors else ():
        faults = [backend.driver_misfit(major, driver, inspection.recipes) for major in majors]
        if all(misfit and misfit.cure for misfit in faults):
            return next(misfit.text for misfit in faults if misfit)
    return None


def _misfits(inspection: Inspection, found: Present, variant: Variant) -> Iterator[Problem]:
    backend, installed = backend_named(inspection.backend or CPU), inspection.installed
    needs = Needs(inspection.targets, inspection.host.machine, "", None, tuple(drivers_that_count(inspection, backend)))
    built_here = found.dist.name in inspection.extensions and is_built_here(found.dist)
    # A release that is newer than the recipes, or was compiled here, is judged by its binaries alone.
    if built_here or is_newer_than_known(found):
        return
    for misfit in itertools.islice(machine_misfits(variant, needs), 1):
        name = "driver-too-old" if misfit.constraint == "driver" else "package-no-code"
        yield _problem(name, found, f"{found} cannot run on this machine", [misfit.text], _refit(found))
    if installed and not variant.compiled and not within(installed.release, variant.framework):
        evidence = [f"it goes with {installed.package}{variant.framework}"]
        yield _problem("companion-mismatch", found, f"{found} does not match {installed}", evidence, _refit(found))


def is_newer_than_known(found: Present) -> bool:
    """Whether the recipes were written before this release."""
    return found.package.predates(found.dist.version)


def parts(inspection: Inspection) -> Iterator[Problem]:
    """Parts of a package that differ in version, and GPU libraries that are too old for it."""
    for found in _on_gpus(inspection):
        own = [
            dist
            for name, dist in inspection.distributions.items()
            if matches(name, (*found.package.parts, *found.signs))
        ]
        evidence = [text for dist in (found.dist, *own) for text in _unmet(inspection, found, dist)]
        strays = [
            dist
            for dist in own
            if numbers(dist.version)[:3] != numbers(found.dist.version)[:3]
            and not _is_required_by(found.dist, dist, own)
        ]
        evidence += (f"{dist.name} is {dist.version}" for dist in strays)
        evidence += _against_the_recipes(inspection, found)
        if evidence and found.variant:
            summary = f"{found} does not go with the parts and libraries beside it"
            repair = _refit(found) | Repair(replace=tuple(dist.name for dist in strays))
            yield _problem("package-dependency", found, summary, dict.fromkeys(evidence), repair)


def _against_the_recipes(inspection: Inspection, found: Present) -> Iterator[str]:
    """What its own metadata does not say: a part that is an empty release, or a sibling of another release."""
    needs = found.variant.requires if found.variant else ()
    for text in (text for text in needs if found.variant and name_of(text) in found.variant.from_index):
        there = inspection.distributions.get(name_of(text))
        if not there or not allows(Requirement(text), there.version):
            yield f"it needs {text}, and {there.version if there else 'none'} is installed"


def unusable_releases(inspection: Inspection) -> Iterator[Problem]:
    """An empty release that holds the name, and one that the recipes exclude."""
    for found in _on_gpus(inspection):
        excluded = (
            text for text in (found.variant.constraints if found.variant else ()) if name_of(text) == found.name
        )
        if numbers(found.dist.version)[:3] == (0, 0, 0) and found.package.floor and not source_folder(found.dist):
            summary, repair = f"{found} is an empty placeholder", _refit(found, f">={found.package.floor}")
            yield _problem("placeholder-package", found, summary, versions_of([found.dist]), repair)
        elif text := next((text for text in excluded if not is_met_or_absent(text, inspection.distributions)), None):
            summary = f"{found} is known not to work on a GPU"
            yield _problem("known-bad", found, summary, [f"the recipes ask for {text}"], Repair(packages=(text,)))


def sent_to_the_cpu(inspection: Inspection) -> Iterator[Problem]:
    """A package's own variable that keeps it off the GPU."""
    for found in _on_gpus(inspection):
        for name, value in found.package.cpu_variables.items():
            if found.variant and inspection.variables.get(name, "").strip().lower() == value:
                summary, remedy = f"{name} keeps {found.name} on the CPU", "Unset it, unless that is meant."
                yield Problem("mask-hides-gpus", "warning", summary, (inspection.setting(name),), remedy)


def _is_required_by(main: Distribution, part: Distribution, others: list[Distribution]) -> bool:
    """Then the requirement, not the version, says whether it fits."""
    return any(f"Requires-Dist: {part.name}" in dist.header for dist in (main, *others))


def _unmet(inspection: Inspection, found: Present, dist: Distribution) -> Iterator[str]:
    recipes, variant = inspection.recipes, found.variant
    extras = (
        (variant.extras if variant else ())
        if dist is found.dist
        else re.findall(r"""extra == ["']([\w.-]+)""", dist.header)
    )
    for need in dist.requirements(inspection.prefix.python or "", extras):
        there = inspection.distributions.get(normalise(need.name))
        if not there or allows(need, there.version):
            continue
        is_sibling = recipes.packages_by_name.get(there.name, ("", None))[1] is found.package
        is_part = is_sibling or matches(there.name, (*found.package.parts, *found.signs))
        if is_part or (matches(there.name, recipes.names("guarded")) and _is_too_old(there, need, recipes)):
            yield f"{dist.name} {dist.version} needs {need.name}{need.specifier}, and {there.version} is installed"


def _is_too_old(library: Distribution, need: Requirement, recipes: Recipes) -> bool:
    """An exact pin of a math library is what was tested, not what is needed. A dispatcher checks its version."""
    checks = any(
        stem.removeprefix("lib") in library.name for entry in recipes.libraries.values() for stem in entry.dispatchers
    )
    floors = (
        part.version for part in need.specifier if part.operator in ((">=", "~=", "==") if checks else (">=", "~="))
    )
    return any(numbers(library.version)[:2] < numbers(floor)[:2] for floor in floors)


def libraries_without_code(inspection: Inspection) -> Iterator[Problem]:
    """A runtime library that has dropped these cards."""
    for limit in inspection.recipes.limit.values():
        if limit.backend != inspection.backend or not limit.below or not inspection.targets:
            continue
        oldest = archs.oldest_first([*inspection.targets, limit.below])[0]
        for text in limit.constraints if oldest != limit.below else ():
            if not is_met_or_absent(text, inspection.distributions):
                dist = inspection.distributions[name_of(text)]
                summary, remedy = f"{dist.name} {dist.version} has no code for {oldest}", f"{BY_FIX} to install {text}."
                yield Problem(
                    "package-no-code", "error", summary, versions_of([dist]), remedy, Repair(pypi=(text,)), (dist.name,)
                )


def libraries_per_runtime(inspection: Inspection) -> Iterator[Problem]:
    """A package that picks its library by the framework's runtime, and has none for it."""
    installed = inspection.installed
    for found in _on_gpus(inspection):
        template = found.package.library_per_runtime
        if not template or not installed or installed.backend != inspection.backend:
            continue
        names = [file.name for file in libraries_of(found.dist)]
        for variable in (name for name in found.package.runtime_variables if inspection.variables.get(name)):
            if template.format(
                backend=installed.backend, digits=inspection.variables[variable]
            ) not in names or not inspection.variables[variable].startswith(str(major_of(installed.runtime))):
                summary, remedy = (
                    f"{variable} sends {found.name} to a library that does not fit",
                    f"{BY_FIX} to clear it at activation.",
                )
                yield Problem(
                    "library-missing",
                    "error",
                    summary,
                    (inspection.setting(variable),),
                    remedy,
                    Repair(sets=((variable, ""),)),
                    (found.name,),
                )
        nearest = at_least(found.dist.version, found.package.nearest_from)
        digits = f"{major_of(installed.runtime)}*" if nearest else major_minor(installed.runtime).replace(".", "")
        wanted = template.format(
            backend=installed.backend,
            digits="*" if nearest and not inspection.recipes.libraries[installed.backend].named_by_major else digits,
        )
        if names and not any(matches(name, [wanted]) for name in names):
            summary = f"{found} has no library for {Runtime(installed.backend, installed.runtime)}"
            yield _problem(
                "library-missing", found, summary, [f"it would load {wanted}"], _refit(found, f">{found.dist.version}")
            )


def unknown_packages(inspection: Inspection) -> Iterator[Problem]:
    """What the binaries of any other package show about vendor and driver."""
    if inspection.backend in (None, CPU) or not inspection.gpus:
        return
    for name, extension in inspection.extensions.items():
        if (
            name in inspection.recipes.packages_by_name
            or name in FRAMEWORK.family
            or not _loads_runtime_at_import(extension)
        ):
            continue
        lines, label = list(extension.runtimes.values()), f"{name} {extension.dist.version}"
        evidence = (f"it links {', '.join(extension.runtimes)}",)
        remedy = f"Install a release of {name} that is built for this machine."
        if text := too_new_for_the_driver(inspection, lines):
            yield Problem(
                "driver-too-old",
                "warning",
                f"the driver is too old for {label}",
                (*evidence, text),
                remedy,
                subjects=(name,),
            )
        elif all(line.backend != inspection.backend for line in lines):
            summary = f"{label} is built for {lines[0].backend}, and this environment needs {inspection.backend}"
            yield Problem("package-wrong-backend", "warning", summary, evidence, remedy, subjects=(name,))


def _loads_runtime_at_import(extension: Extension) -> bool:
    return any(set(library.needed) & extension.runtimes.keys() for library in loaded_at_import(extension))


CHECKS = (
    cpu_builds,
    variants,
    unusable_releases,
    sent_to_the_cpu,
    parts,
    libraries_without_code,
    libraries_per_runtime,
    unknown_packages,
)
