"""GPU libraries that a package links or opens by name, and that the loader will not find."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.loader import library_folders
from gpuenv.doctor.packages import framework_needs
from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import Extension, Library, libraries_of, loaded_at_import
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.packages import Present
from gpuenv.facts.reports import PIN
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.toolchain.loader import is_in_loaders_cache
from gpuenv.wording import some_of


def is_gpu_library(soname: str, recipes: Recipes) -> bool:
    """Of a runtime, and not of the driver."""
    return matches(soname, recipes.names("gpu-libraries")) and not matches(soname, recipes.names("not-gpu-libraries"))


def is_found(soname: str, inspection: Inspection, searches: bool = True) -> bool:
    """Most packages search the vendor's wheels and the toolkit. Importing the framework loads its own wheels."""
    folders = [*map(Path, inspection.entries(LIBRARY_PATH)), inspection.prefix.path / "lib"]
    if searches:
        toolkit = inspection.toolkit
        folders += library_folders(inspection)
        folders += [Path(inspection.system.locate(toolkit.parts["lib"]))] if toolkit and "lib" in toolkit.parts else []
    elif soname in _frameworks_libraries(inspection):
        return True
    return any((folder / soname).exists() for folder in folders) or is_in_loaders_cache(soname)


@functools.lru_cache(maxsize=1)
def _frameworks_libraries(inspection: Inspection) -> set[str]:
    return {
        file.name for name in framework_needs(inspection)[0] for file in libraries_of(inspection.distributions[name])
    }


def _unloadable(extension: Extension, inspection: Inspection, libraries: Iterable[Library]) -> list[str]:
    """What its GPU libraries lack, if not one of them can load. One that is never loaded is no fault."""
    recipes, own = inspection.recipes, extension.file_names
    needs = [
        [name for name in library.needed if is_gpu_library(name, recipes) and name not in own]
        for library in libraries
        if not matches(library.path.name, recipes.names("optional-libraries"))
    ]
    missing = [[name for name in names if not is_found(name, inspection)] for names in needs if names]
    return min(missing, key=len, default=[])


def known_packages(inspection: Inspection) -> Iterator[Problem]:
    """By the recipes' lists, and by the binaries."""
    for found in inspection.gpu_packages if inspection.targets else ():
        variant, extension = found.variant, inspection.extensions.get(found.dist.name)
        if variant and (variant.on_cpu or variant.backend != inspection.backend):
            continue
        missing = [
            name
            for name in (variant.libraries if variant else ())
            if not is_found(name, inspection, found.package.finds_wheels)
        ]
        if extension and not found.package.extends_framework:  # The framework's own checks cover those.
            missing += _unloadable(extension, inspection, extension.libraries)
        if missing := list(dict.fromkeys(missing)):
            yield _missing(inspection, found, missing)


def _missing(inspection: Inspection, found: Present, missing: list[str]) -> Problem:
    summary, evidence = f"{found} needs {some_of(missing)}", tuple(f"the loader finds no {name}" for name in missing)
    severity: Severity = "warning" if found.package.falls_back else "error"
    # A release that the variant's libraries cannot serve is replaced by a later one.
    brought = (
        not found.variant
        or any(os.path.basename(path) in missing for path in found.variant.opens)
        or found.variant.extras
    )
    repair = Repair(packages=(found.name + ("" if brought else f">{found.dist.version}"),))
    if found.variant and found.variant.opens and all(is_found(name, inspection) for name in missing):
        repair = PIN
    remedy = f"{BY_FIX} to install what it needs, and to make that findable."
    return Problem("library-missing", severity, summary, evidence, remedy, repair, (found.dist.name,), tuple(missing))


def system_libraries(inspection: Inspection) -> Iterator[Problem]:
    """Libraries that no wheel holds. Where the package came only as a dependency, it may never be imported."""
    for found in inspection.gpu_packages:
        extension = inspection.extensions.get(found.dist.name)
        linked = {name for library in (extension.libraries if extension else ()) for name in library.needed}
        for pattern, title in found.package.system_libraries.items():
            names = sorted(name for name in linked if matches(name, [pattern]))
            if not names or any(is_found(name, inspection, searches=False) for name in names):
                continue
            is_needed = any(f"Requires-Dist: {found.name}" in d.header for d in inspection.distributions.values())
            remedy = f"Install {title} with your distribution's or conda's packages."
            evidence = (f"the loader finds none of {some_of(names)}",)
            severity: Severity = "info" if is_needed else "warning"
            yield Problem(
                "library-missing", severity, f"{found} needs {title}", evidence, remedy, None, (found.name,), (*names,)
            )


def other_packages(inspection: Inspection) -> Iterator[Problem]:
    """By what importing them would load."""
    for name, extension in inspection.extensions.items() if inspection.gpus else ():
        if name in inspection.recipes.packages_by_name or extension.linking(FRAMEWORK.library_names):
            continue
        if missing := _unloadable(extension, inspection, loaded_at_import(extension)):
            summary, evidence = (
                f"{name} {extension.dist.version} needs {some_of(missing)}",
                (f"the loader finds no {missing[0]}",),
            )
            remedy = (
                f"Install a release of {name} for this environment's runtime, or the wheel that holds that library."
            )
            yield Problem(
                "library-missing", "warning", summary, evidence, remedy, subjects=(name,), clues=tuple(missing)
            )


def named_by_log(log: str, inspection: Inspection) -> Iterator[Problem]:
    """A GPU library that the log calls missing is a fault, however optional it would be without the log."""
    lines = (
        line
        for line in log.splitlines()
        if re.search(
            r"cannot open|not found|[Cc]ould not (load|find)|[Uu]nable to load|[Ff]ail\w+ (to load|finding)", line
        )
    )
    for soname in dict.fromkeys(name for line in lines for name in re.findall(r"lib[\w+-]+\.so(?:\.\d+)*", line)):
        if not (is_gpu_library(soname, inspection.recipes) or soname.startswith("libnv")):
            continue
        users = [name for name, extension in inspection.extensions.items() if extension.linking([soname])]
        lying = next((folder for folder in library_folders(inspection) if (folder / soname).exists()), None)
        if not lying and is_found(soname, inspection):
            continue
        evidence = (
            f"it lies in {lying}, where that program does not look" if lying else f"the loader finds no {soname}",
            *(f"{name} links it" for name in users),
        )
        remedy = "Install the wheel that holds it, or a release of the package that needs none, with `gpuenv add`."
        if lying:
            remedy = f"Put {lying} on {LIBRARY_PATH} for that program."
        yield Problem(
            "library-missing", "error", f"the log misses {soname}", evidence, remedy, None, tuple(users), (soname,)
        )


CHECKS = (known_packages, system_libraries, other_packages)
