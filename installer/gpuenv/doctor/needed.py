"""GPU libraries that a package links or opens by name, and that the loader will not find."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.loader import library_folders
from gpuenv.doctor.packages import framework_needs
from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import Extension, Library, is_built_here, libraries_of, loaded_at_import, run_path_of
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.packages import Present
from gpuenv.facts.reports import PIN
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.toolchain.loader import is_in_loaders_cache
from gpuenv.wording import some_of

_Finder = Callable[[str, Inspection], bool]


def is_gpu_library(soname: str, recipes: Recipes) -> bool:
    """Of a runtime, and not of the driver."""
    return matches(soname, recipes.names("gpu-libraries")) and not matches(soname, recipes.names("not-gpu-libraries"))


def _loader_finds(soname: str, inspection: Inspection) -> bool:
    folders = [*map(Path, inspection.entries(LIBRARY_PATH)), inspection.prefix.path / "lib"]
    return _lies_in(folders, soname) or is_in_loaders_cache(soname)


def _search_finds(soname: str, inspection: Inspection) -> bool:
    """Most packages also search the vendor's wheels and the toolkit."""
    toolkit = inspection.toolkit
    folders = [Path(inspection.system.locate(toolkit.parts["lib"]))] if toolkit and "lib" in toolkit.parts else []
    return _lies_in([*library_folders(inspection), *folders], soname) or _loader_finds(soname, inspection)


def _found_beside_framework(soname: str, inspection: Inspection) -> bool:
    """Importing the framework loads its own wheels."""
    return _loader_finds(soname, inspection) or soname in _frameworks_libraries(inspection)


def _lies_in(folders: Iterable[Path], soname: str) -> bool:
    return any((folder / soname).exists() for folder in folders)


@functools.lru_cache(maxsize=1)
def _frameworks_libraries(inspection: Inspection) -> dict[str, Path]:
    """With the folder of each."""
    return {
        file.name: file.parent
        for name in framework_needs(inspection)[0]
        for file in libraries_of(inspection.distributions[name])
    }


def _unloadable(
    extension: Extension, inspection: Inspection, libraries: Iterable[Library], finds: _Finder
) -> list[str]:
    """What its GPU libraries lack, if not one of them can load. One that is never loaded is no fault."""
    recipes, own = inspection.recipes, extension.file_names
    needs = {
        library.path: [name for name in library.needed if is_gpu_library(name, recipes) and name not in own]
        for library in libraries
        if not matches(library.path.name, recipes.names("optional-libraries"))
    }
    missing = [
        [name for name in names if not finds(name, inspection) and not _lies_in(run_path_of(path), name)]
        for path, names in needs.items()
        if names
    ]
    return min(missing, key=len, default=[])


def _wheel_folder_with(soname: str, inspection: Inspection) -> Path | None:
    return next((folder for folder in library_folders(inspection) if (folder / soname).exists()), None)


def known_packages(inspection: Inspection) -> Iterator[Problem]:
    """By the recipes' lists, and by the binaries."""
    for found in inspection.gpu_packages if inspection.targets else ():
        variant, extension = found.variant, inspection.extensions.get(found.dist.name)
        if variant and (variant.on_cpu or variant.backend != inspection.backend):
            continue
        searches = found.package.finds_wheels
        opens = _search_finds if searches else _found_beside_framework
        missing = [name for name in (variant.libraries if variant else ()) if not opens(name, inspection)]
        if extension and not found.package.extends_framework:  # The framework's own checks cover those.
            links = _search_finds if searches else _loader_finds
            missing += _unloadable(extension, inspection, extension.libraries, links)
        if not (missing := list(dict.fromkeys(missing))):
            continue
        if set(missing).issubset(_frameworks_libraries(inspection)) and not _is_asked_for(found, inspection):
            yield _only_after_framework(inspection, found, missing)
        else:
            yield _missing(inspection, found, missing)


def _is_asked_for(found: Present, inspection: Inspection) -> bool:
    """What gpuenv was told to install has to work on its own."""
    return any(wish.name in (found.name, found.dist.name) for wish in inspection.situation.intent.wanted.wishes)


def _only_after_framework(inspection: Inspection, found: Present, missing: list[str]) -> Problem:
    """It has no clues, so that a log which misses one of the libraries still makes an error of it."""
    first = f"`import {FRAMEWORK.name}`"
    evidence = tuple(f"the loader finds no {name}, but {first} loads it" for name in missing)
    libraries = _frameworks_libraries(inspection)
    folders = os.pathsep.join(dict.fromkeys(str(libraries[name]) for name in missing))
    remedy = f"Put {first} first, or put {folders} on {LIBRARY_PATH}."
    summary = f"{found} loads only after {first}"
    return Problem("library-missing", "info", summary, evidence, remedy, subjects=(found.dist.name,))


def _missing(inspection: Inspection, found: Present, missing: list[str]) -> Problem:
    summary, evidence = f"{found} needs {some_of(missing)}", tuple(f"the loader finds no {name}" for name in missing)
    severity: Severity = "warning" if found.package.cpu.falls_back else "error"
    # A release that the variant's libraries cannot serve is replaced by a later one.
    brought = (
        not found.variant
        or any(os.path.basename(path) in missing for path in found.variant.opens)
        or found.variant.extras
    )
    repair = Repair(packages=(found.name + ("" if brought else f">{found.dist.version}"),))
    if found.variant and found.variant.opens and all(_wheel_folder_with(name, inspection) for name in missing):
        repair = PIN
    remedy = f"{BY_FIX} to install what it needs, and to make that findable."
    return Problem("library-missing", severity, summary, evidence, remedy, repair, (found.dist.name,), tuple(missing))


def system_libraries(inspection: Inspection) -> Iterator[Problem]:
    """Libraries that no wheel holds. Where the package came only as a dependency, it may never be imported."""
    for found in inspection.gpu_packages:
        extension = inspection.extensions.get(found.dist.name)
        linked = {name for library in (extension.libraries if extension else ()) for name in library.needed}
        for pattern, title in found.package.system.libraries.items():
            names = sorted(name for name in linked if matches(name, [pattern]))
            if not names or any(_found_beside_framework(name, inspection) for name in names):
                continue
            is_needed = any(f"Requires-Dist: {found.name}" in d.header for d in inspection.distributions.values())
            remedy = f"Install {title} with your distribution's or conda's packages."
            evidence = (f"the loader finds none of {some_of(names)}",)
            severity: Severity = "info" if is_needed else "warning"
            yield Problem(
                "library-missing", severity, f"{found} needs {title}", evidence, remedy, None, (found.name,), (*names,)
            )


def other_packages(inspection: Inspection) -> Iterator[Problem]:
    """By what importing them would load. What was compiled here is not expected to search the wheels."""
    for name, extension in inspection.extensions.items() if inspection.gpus else ():
        if name in inspection.recipes.packages_by_name or extension.linking(FRAMEWORK.library_names):
            continue
        finds = _found_beside_framework if is_built_here(extension.dist) else _search_finds
        if missing := _unloadable(extension, inspection, loaded_at_import(extension), finds):
            yield _other_missing(inspection, extension, missing)


def _other_missing(inspection: Inspection, extension: Extension, missing: list[str]) -> Problem:
    name = extension.dist.name
    summary, evidence = f"{name} {extension.dist.version} needs {some_of(missing)}", f"the loader finds no {missing[0]}"
    remedy = f"Install a release of {name} for this environment's runtime, or the wheel that holds that library."
    if lying := _wheel_folder_with(missing[0], inspection):
        remedy = f"Put {lying} on {LIBRARY_PATH}."
    return Problem("library-missing", "warning", summary, (evidence,), remedy, subjects=(name,), clues=tuple(missing))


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
        lying = _wheel_folder_with(soname, inspection)
        if not lying and _search_finds(soname, inspection):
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
