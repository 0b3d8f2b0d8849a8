"""GPU libraries that a package links or opens by name, and that the loader will not find."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.loader import library_folders
from gpuenv.doctor.packages import framework_needs
from gpuenv.environment.distributions import Distribution, follow, matches
from gpuenv.facts.extensions import Extension, Library, is_built_here, libraries_of, loaded_at_import, run_path_of
from gpuenv.facts.inspection import Inspection, only_on
from gpuenv.facts.packages import Present
from gpuenv.facts.reports import PIN
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.toolchain.loader import is_in_loaders_cache
from gpuenv.wording import some_of

_Finder = Callable[[str, Inspection], bool]
_COMPLAINT = re.compile(
    r"cannot open|not found|[Cc]ould not (load|find)|[Uu]nable to load|[Ff]ail\w+ (to load|finding)"
)


def is_gpu_library(soname: str, recipes: Recipes) -> bool:
    """Whether this library belongs to a GPU runtime, and not to the driver."""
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
    """The libraries that come with the framework, each with its folder."""
    return {
        file.name: file.parent
        for name in framework_needs(inspection)[0]
        for file in libraries_of(inspection.distributions[name])
    }


def _unloadable(
    extension: Extension, inspection: Inspection, libraries: Iterable[Library], finds: _Finder
) -> list[str]:
    """What its GPU libraries lack, if not one of them can load. One that is never loaded is no fault."""
    missing = []
    for library in libraries:
        if needs := _gpu_needs(library, extension, inspection.recipes):
            unfound = [name for name in needs if not finds(name, inspection)]
            missing.append([name for name in unfound if not _lies_in(run_path_of(library.path), name)])
    fewest = min(missing, key=len, default=[])
    return [name for name in fewest if not _is_in_its_own_wheels(name, extension.dist, inspection)]


def _is_in_its_own_wheels(soname: str, dist: Distribution, inspection: Inspection) -> bool:
    """A project that keeps its library in a wheel apart, as cuDF does, loads it from there itself."""
    installed, stack = inspection.distributions, inspection.recipes.names("gpu-stack")
    required = follow([Requirement(dist.name)], installed, inspection.prefix.python or "")[0]
    files = (file for name in required if not matches(name, stack) for file in installed[name].files(f"/{soname}"))
    return any(file.name == soname and os.path.exists(file) for file in files)


def _gpu_needs(library: Library, extension: Extension, recipes: Recipes) -> list[str]:
    """The GPU libraries of other packages that this one links. An optional library needs none."""
    if matches(library.path.name, recipes.names("optional-libraries")):
        return []
    own = extension.file_names
    return [name for name in library.needed if is_gpu_library(name, recipes) and name not in own]


def _wheel_folder_with(soname: str, inspection: Inspection) -> Path | None:
    return next((folder for folder in library_folders(inspection) if (folder / soname).exists()), None)


def known_packages(inspection: Inspection) -> Iterator[Problem]:
    """Libraries that a package in the recipes needs, going by the recipes' lists and by its binaries."""
    if not inspection.targets:
        return
    for found in inspection.gpu_packages:
        if not _uses_this_backend(found, inspection) or not (missing := _unfound(found, inspection)):
            continue
        if set(missing).issubset(_frameworks_libraries(inspection)) and not _is_asked_for(found, inspection):
            yield _only_after_framework(inspection, found, missing)
        else:
            yield _missing(inspection, found, missing)


def _uses_this_backend(found: Present, inspection: Inspection) -> bool:
    """A build that the recipes do not describe is taken to use it."""
    variant = found.variant
    return not variant or (variant.backend == inspection.backend and not variant.on_cpu)


def _unfound(found: Present, inspection: Inspection) -> list[str]:
    opens, links = _found_beside_framework, _loader_finds
    if found.package.finds_wheels:
        opens = links = _search_finds
    listed = found.variant.libraries if found.variant else ()
    missing = [name for name in listed if not opens(name, inspection)]
    extension = inspection.extensions.get(found.dist.name)
    if extension and not found.package.extends_framework:  # The framework's own checks cover those.
        missing += _unloadable(extension, inspection, extension.libraries, links)
    return list(dict.fromkeys(missing))


def _is_asked_for(found: Present, inspection: Inspection) -> bool:
    """What gpuenv was told to install has to work on its own."""
    return any(
        requested.name in (found.name, found.dist.name) for requested in inspection.situation.intent.wanted.requirements
    )


def _only_after_framework(inspection: Inspection, found: Present, missing: list[str]) -> Problem:
    """The finding has no clues, so that a log which misses one of the libraries still makes an error of it."""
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
    remedy = f"{BY_FIX} to install what it needs, and to make that findable."
    repair = _providing(inspection, found, missing)
    return Problem("library-missing", severity, summary, evidence, remedy, repair, (found.dist.name,), tuple(missing))


def _providing(inspection: Inspection, found: Present, missing: list[str]) -> Repair:
    variant = found.variant
    if variant and variant.opens and all(_wheel_folder_with(name, inspection) for name in missing):
        return PIN  # The libraries are there, and need only be made findable.
    if not variant or variant.extras or any(os.path.basename(path) in missing for path in variant.opens):
        return Repair(packages=(found.name,))
    # A release that the variant's libraries cannot serve is replaced by a later one.
    return Repair(packages=(f"{found.name}>{found.dist.version}",))


def repair_for(name: str, soname: str, inspection: Inspection) -> Repair | None:
    """What gives a distribution a library that its import has missed, if gpuenv can."""
    found = next((found for found in inspection.gpu_packages if found.dist.name == name), None)
    if found and inspection.targets and is_gpu_library(soname, inspection.recipes):
        return _providing(inspection, found, [soname])
    lying = _wheel_folder_with(soname, inspection)
    return Repair(library_folders=(str(lying),)) if lying else None


def system_libraries(inspection: Inspection) -> Iterator[Problem]:
    """Libraries that a package links and that no wheel holds."""
    for found in inspection.gpu_packages:
        if not (extension := inspection.extensions.get(found.dist.name)):
            continue
        for pattern, title in found.package.system.libraries.items():
            names = _linked(extension, pattern)
            if names and not any(_found_beside_framework(name, inspection) for name in names):
                yield _system_library_missing(inspection, found, title, names)


def _linked(extension: Extension, pattern: str) -> list[str]:
    return sorted({name for library in extension.libraries for name in library.needed if matches(name, [pattern])})


def _system_library_missing(inspection: Inspection, found: Present, title: str, names: list[str]) -> Problem:
    """A package that came only as a dependency may never be imported."""
    is_dependency = any(f"Requires-Dist: {found.name}" in dist.header for dist in inspection.distributions.values())
    severity: Severity = "info" if is_dependency else "warning"
    summary, evidence = f"{found} needs {title}", (f"the loader finds none of {some_of(names)}",)
    remedy = f"Install {title} with your distribution's or conda's packages."
    return Problem("library-missing", severity, summary, evidence, remedy, None, (found.name,), tuple(names))


def other_packages(inspection: Inspection) -> Iterator[Problem]:
    """Libraries that importing any other package would load. One that was compiled here searches no wheels."""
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
    for soname in _called_missing(log):
        if not is_gpu_library(soname, inspection.recipes) and not soname.startswith("libnv"):
            continue
        lying = _wheel_folder_with(soname, inspection)
        if lying or not _search_finds(soname, inspection):
            yield _missed_by_log(inspection, soname, lying)


def _called_missing(log: str) -> list[str]:
    lines = filter(_COMPLAINT.search, log.splitlines())
    return list(dict.fromkeys(name for line in lines for name in re.findall(r"lib[\w+-]+\.so(?:\.\d+)*", line)))


def _missed_by_log(inspection: Inspection, soname: str, lying: Path | None) -> Problem:
    users = tuple(name for name, extension in inspection.extensions.items() if extension.linking([soname]))
    seen = f"the loader finds no {soname}"
    remedy = "Install the wheel that holds it, or a release of the package that needs none, with `gpuenv add`."
    if lying:
        seen = f"it lies in {lying}, where that program does not look"
        remedy = f"Put {lying} on {LIBRARY_PATH} for that program."
    evidence = (seen, *(f"{name} links it" for name in users))
    return Problem("library-missing", "error", f"the log misses {soname}", evidence, remedy, None, users, (soname,))


CHECKS = only_on(LINUX, known_packages, system_libraries, other_packages)
