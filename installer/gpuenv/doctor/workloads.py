"""Every GPU package that the recipes know, by the rules that `install` and `add` ask."""

import re
from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement

from gpuenv.catalog.package_entries import Variant
from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.fit import misfits_here, old_driver
from gpuenv.environment.distributions import Distribution, allows, matches, name_of, normalise, source_folder
from gpuenv.facts.extensions import Extension, libraries_of, loaded_at_import
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.packages import Present
from gpuenv.facts.reports import versions_of
from gpuenv.facts.wheels import facts_of_binaries, facts_of_package
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model import archs
from gpuenv.model.builds import InstalledBuild, Runtime
from gpuenv.model.needs import Misfit
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import CPU
from gpuenv.rules.fit import BACKEND, DRIVER, FRAMEWORK_RELEASE, first_about, unserved_gpus
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.solve.holding import is_met_or_absent
from gpuenv.versions import at_least, major_minor, major_of, numbers

_OTHER_VARIANT = f"{BY_FIX} to install the variant that fits."


def _refit(found: Present, specifier: str = "") -> Repair:
    return Repair(packages=(f"{found.name}{specifier}",))


def _problem(name: str, found: Present, summary: str, evidence: Iterable[str], repair: Repair) -> Problem:
    """A package that says so and goes on with the CPU is worth a warning; the others fail."""
    severity: Severity = "warning" if found.package.cpu.falls_back or found.package.cpu.optional_kernels else "error"
    return Problem(name, severity, summary, tuple(evidence), _OTHER_VARIANT, repair, (found.dist.name,))


def _on_gpus(inspection: Inspection) -> list[Present]:
    return inspection.gpu_packages if inspection.backend not in (None, CPU) and inspection.targets else []


def cpu_builds(inspection: Inspection) -> Iterator[Problem]:
    """A CPU build beside a GPU that it could use."""
    if inspection.has_only_display_gpus:
        return
    for found in _on_gpus(inspection):
        signs = [variant.sign for variant in found.package.variants if variant.backend == inspection.backend]
        if (
            found.lacks_gpu_part
            and signs
            and not found.package.unavailable
            and not _was_asked_for_the_cpu(found, inspection)
        ):
            evidence = (f"{found} is installed, with no {signs[-1].removeprefix('*/').rstrip('*')}",)
            summary = f"{found.name} is a CPU build, and will not use the GPU"
            yield Problem(
                "package-cpu-build", "warning", summary, evidence, _OTHER_VARIANT, _refit(found), (found.dist.name,)
            )


def without_gpu_builds(inspection: Inspection) -> Iterator[Problem]:
    """A package whose GPU builds are for another system. Nothing here can change that."""
    traits = inspection.host.traits
    for found in _on_gpus(inspection):
        is_recent = at_least(found.dist.version, found.package.floor or "0")
        has_no_gpu_code = not (extension := inspection.extensions.get(found.dist.name)) or not extension.has_gpu_code
        if (
            found.package.unavailable
            and is_recent
            and has_no_gpu_code
            and not _was_asked_for_the_cpu(found, inspection)
        ):
            summary, remedy = f"{found} will not use the GPU on {traits.title}", f"For the GPU, use {traits.way_out}."
            yield Problem(
                "package-cpu-build",
                "warning",
                summary,
                (found.package.unavailable,),
                remedy,
                subjects=(found.dist.name,),
            )


def _was_asked_for_the_cpu(found: Present, inspection: Inspection) -> bool:
    requirements = inspection.situation.intent.wanted.requirements
    return any(
        requested.name == found.name and set(requested.extras) & set(found.package.cpu.extras)
        for requested in requirements
    )


def variants(inspection: Inspection) -> Iterator[Problem]:
    """A variant for another vendor, a newer driver, other cards or another framework."""
    for found in _on_gpus(inspection):
        facts = facts_of_package(found, inspection.extensions.get(found.dist.name))
        misfits = misfits_here(facts, inspection)
        if first_about(misfits, BACKEND):
            summary = f"{found} is built for {min(facts.backends)}, and this environment needs {inspection.backend}"
            repair = _refit(found) | Repair(replace=(found.dist.name,))
            yield _problem("package-wrong-backend", found, summary, versions_of([found.dist]), repair)
        elif misfit := old_driver(misfits):
            yield _problem("driver-too-old", found, f"the driver is too old for {found}", [misfit.text], _refit(found))
        else:
            yield from _beyond_its_limits(inspection, found, facts, misfits)


def _beyond_its_limits(
    inspection: Inspection, found: Present, facts: WheelFacts, misfits: list[Misfit]
) -> Iterator[Problem]:
    """Another release of the runtime is no fault in itself, since its libraries can lie beside the framework's."""
    if misfit := first_about(misfits, DRIVER, *unserved_gpus(misfits)):
        name = "driver-too-old" if misfit.constraint == DRIVER else "package-no-code"
        yield _problem(name, found, f"{found} cannot run on this machine", [misfit.text], _refit(found))
    if first_about(misfits, FRAMEWORK_RELEASE):
        summary = f"{found} does not match {inspection.installed}"
        evidence = [f"it goes with {FRAMEWORK.name}{facts.framework}"]
        yield _problem("companion-mismatch", found, summary, evidence, _refit(found))


def parts(inspection: Inspection) -> Iterator[Problem]:
    """Parts of a package that differ in version, and GPU libraries that are too old for it."""
    for found in _on_gpus(inspection):
        if not found.variant:
            continue
        own = [dist for dist in inspection.distributions.values() if _is_part(dist, found)]
        evidence: list[str] = []
        for dist in (found.dist, *own):
            evidence += _unmet(inspection, found, found.variant, dist)
        strays = _of_another_release(found.dist, own)
        evidence += (f"{dist.name} is {dist.version}" for dist in strays)
        evidence += _against_the_recipes(inspection, found.variant)
        if evidence:
            summary = f"{found} does not go with the parts and libraries beside it"
            repair = _refit(found) | Repair(replace=tuple(dist.name for dist in strays))
            yield _problem("package-dependency", found, summary, dict.fromkeys(evidence), repair)


def _is_part(dist: Distribution, found: Present) -> bool:
    return matches(dist.name, (*found.package.parts, *found.signs))


def _of_another_release(main: Distribution, own: list[Distribution]) -> list[Distribution]:
    """The parts whose version is not the package's. Where one is required, the requirement says whether it fits."""
    headers = "\n".join(dist.header for dist in (main, *own))
    unrequired = [dist for dist in own if f"Requires-Dist: {dist.name}" not in headers]
    return [dist for dist in unrequired if numbers(dist.version)[:3] != numbers(main.version)[:3]]


def _against_the_recipes(inspection: Inspection, variant: Variant) -> Iterator[str]:
    """A part from another index that is absent or an empty release, which the package's metadata does not show."""
    for text in variant.requires:
        if name_of(text) not in variant.from_index:
            continue
        there = inspection.distributions.get(name_of(text))
        if not there or not allows(Requirement(text), there.version):
            yield f"it needs {text}, and {there.version if there else 'none'} is installed"


def unusable_releases(inspection: Inspection) -> Iterator[Problem]:
    """An empty release that holds the name, and one that the recipes exclude."""
    for found in _on_gpus(inspection):
        if _is_placeholder(found):
            summary, repair = f"{found} is an empty placeholder", _refit(found, f">={found.package.floor}")
            yield _problem("placeholder-package", found, summary, versions_of([found.dist]), repair)
        elif text := _constraint_that_excludes(found, inspection):
            summary = f"{found} is known not to work on a GPU"
            yield _problem("known-bad", found, summary, [f"the recipes ask for {text}"], Repair(packages=(text,)))


def _is_placeholder(found: Present) -> bool:
    return numbers(found.dist.version)[:3] == (0, 0, 0) and bool(found.package.floor) and not source_folder(found.dist)


def _constraint_that_excludes(found: Present, inspection: Inspection) -> str | None:
    for text in found.variant.constraints if found.variant else ():
        if name_of(text) == found.name and not is_met_or_absent(text, inspection.distributions):
            return text
    return None


def sent_to_the_cpu(inspection: Inspection) -> Iterator[Problem]:
    """A package's own variable that keeps it off the GPU."""
    for found in _on_gpus(inspection):
        for name, value in found.package.cpu.variables.items():
            if found.variant and inspection.variables.get(name, "").strip().lower() == value:
                summary, remedy = f"{name} keeps {found.name} on the CPU", "Unset it, unless that is meant."
                yield Problem("mask-hides-gpus", "warning", summary, (inspection.setting(name),), remedy)


def _unmet(inspection: Inspection, found: Present, variant: Variant, dist: Distribution) -> Iterator[str]:
    """The package is judged with its variant's extras, and a part of it with all of its own."""
    extras: Sequence[str] = variant.extras
    if dist is not found.dist:
        extras = re.findall(r"""extra == ["']([\w.-]+)""", dist.header)
    for need in dist.requirements(inspection.prefix.python or "", extras):
        there = inspection.distributions.get(normalise(need.name))
        if there and not allows(need, there.version) and _breaks(found, there, need, inspection.recipes):
            yield f"{dist.name} {dist.version} needs {need.name}{need.specifier}, and {there.version} is installed"


def _breaks(found: Present, there: Distribution, need: Requirement, recipes: Recipes) -> bool:
    """An unmet requirement matters if it is on a part or a sibling of the package, or on a library that is too old."""
    is_sibling = recipes.packages_by_name.get(there.name, ("", None))[1] is found.package
    if is_sibling or _is_part(there, found):
        return True
    return matches(there.name, recipes.names("guarded")) and _is_too_old(there, need, recipes)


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
    if not installed or installed.backend != inspection.backend:
        return
    for found in _on_gpus(inspection):
        if not found.package.picks_library.name:
            continue
        names = [file.name for file in libraries_of(found.dist)]
        yield from _misleading_variables(inspection, found, installed, names)
        wanted = _picked_library(found, installed, inspection.recipes)
        if names and not any(matches(name, [wanted]) for name in names):
            summary = f"{found} has no library for {Runtime(installed.backend, installed.runtime)}"
            repair = _refit(found, f">{found.dist.version}")
            yield _problem("library-missing", found, summary, [f"it would load {wanted}"], repair)


def _picked_library(found: Present, installed: InstalledBuild, recipes: Recipes) -> str:
    """A pattern for the libraries that the package would accept beside this framework."""
    picked = found.package.picks_library
    if not at_least(found.dist.version, picked.nearest_from):
        digits = major_minor(installed.runtime).replace(".", "")
    elif recipes.libraries[installed.backend].named_by_major:
        digits = f"{major_of(installed.runtime)}*"
    else:
        digits = "*"
    return picked.name.format(backend=installed.backend, digits=digits)


def _misleading_variables(
    inspection: Inspection, found: Present, installed: InstalledBuild, names: list[str]
) -> Iterator[Problem]:
    picked = found.package.picks_library
    for variable in picked.variables:
        if not (digits := inspection.variables.get(variable)):
            continue
        exists = picked.name.format(backend=installed.backend, digits=digits) in names
        if not exists or not digits.startswith(str(major_of(installed.runtime))):
            summary = f"{variable} sends {found.name} to a library that does not fit"
            remedy, repair = f"{BY_FIX} to clear it at activation.", Repair(sets=((variable, ""),))
            evidence = (inspection.setting(variable),)
            yield Problem("library-missing", "error", summary, evidence, remedy, repair, (found.name,))


def unknown_packages(inspection: Inspection) -> Iterator[Problem]:
    """What the binaries of any other package show about vendor and driver."""
    if inspection.backend in (None, CPU) or not inspection.gpus:
        return
    for name, extension in inspection.extensions.items():
        is_known = name in inspection.recipes.packages_by_name or name in FRAMEWORK.family
        if not is_known and _loads_runtime_at_import(extension):
            yield from _unknown_package(inspection, extension)


def _unknown_package(inspection: Inspection, extension: Extension) -> Iterator[Problem]:
    name, label = extension.dist.name, f"{extension.dist.name} {extension.dist.version}"
    facts = facts_of_binaries(extension)
    misfits, links = misfits_here(facts, inspection), f"it links {', '.join(facts.libraries)}"
    remedy = f"Install a release of {name} that is built for this machine."
    if first_about(misfits, BACKEND):
        summary = f"{label} is built for {facts.backends[0]}, and this environment needs {inspection.backend}"
        yield Problem("package-wrong-backend", "warning", summary, (links,), remedy, subjects=(name,))
    elif misfit := old_driver(misfits):
        summary = f"the driver is too old for {label}"
        yield Problem("driver-too-old", "warning", summary, (links, misfit.text), remedy, subjects=(name,))


def _loads_runtime_at_import(extension: Extension) -> bool:
    return any(set(library.needed) & extension.runtimes.keys() for library in loaded_at_import(extension))


CHECKS = (
    cpu_builds,
    without_gpu_builds,
    variants,
    unusable_releases,
    sent_to_the_cpu,
    parts,
    libraries_without_code,
    libraries_per_runtime,
    unknown_packages,
)
