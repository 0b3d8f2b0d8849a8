"""DLLs and functions that the framework or a GPU package needs, and will not find."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuenv.doctor.dlls.runtimes import vc_runtime_problem
from gpuenv.doctor.dlls.search import Gap, Search, search_in
from gpuenv.doctor.loader import entry_points, library_folders
from gpuenv.doctor.packages import absent_wheels, bringing_back, framework_needs, in_its_own_place
from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import Extension
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.packages import Present
from gpuenv.facts.reports import PIN
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.wording import some_of

_EVIDENCE = 3


def in_the_framework(inspection: Inspection) -> Iterator[Problem]:
    """Importing it loads every one of its DLLs. A file that a wheel has lost has a finding of its own."""
    if FRAMEWORK.name not in inspection.distributions:
        return
    search, own = search_in(inspection), framework_needs(inspection)[0]
    gaps = [
        gap
        for gap in _without_other_checks(search.gaps(entry_points(inspection)), inspection)
        if gap.functions or own.isdisjoint(search.owners[file] for file in search.listed(gap.dll))
    ]
    yield from _problems_of(FRAMEWORK.name, gaps, "error", inspection)


def in_packages(inspection: Inspection) -> Iterator[Problem]:
    """Any single module may be optional, so a package is at fault only if none of them can load."""
    search = search_in(inspection)
    for name, extension in inspection.extensions.items():
        by_module = [_gaps_of(module, search, inspection) for module in _modules_for_a_gpu(extension, inspection)]
        if by_module and all(by_module):
            is_sure = name in inspection.recipes.packages_by_name or extension.linking(FRAMEWORK.library_names)
            yield from _problems_of(name, min(by_module, key=len), "error" if is_sure else "warning", inspection)


def _modules_for_a_gpu(extension: Extension, inspection: Inspection) -> list[Path]:
    """Any other package is left to the load step."""
    wanted = (*inspection.recipes.names("gpu-libraries"), *FRAMEWORK.library_names)
    is_known = extension.dist.name in inspection.recipes.packages_by_name
    if not (is_known or extension.has_gpu_code or extension.linking(wanted)):
        return []
    return [library.path for library in extension.libraries if library.is_module]


def _gaps_of(module: Path, search: Search, inspection: Inspection) -> list[Gap]:
    """What the framework lacks, for itself or for its extensions, is told by its own checks."""
    gaps = _without_other_checks(search.gaps([module]), inspection)
    return [
        gap
        for gap in gaps
        if search.owners.get(gap.importer) != FRAMEWORK.name and not matches(gap.dll, FRAMEWORK.library_names)
    ]


def _without_other_checks(gaps: Iterable[Gap], inspection: Inspection) -> list[Gap]:
    """The driver's DLLs and the VC++ runtime have checks of their own."""
    others = (*inspection.recipes.names("not-gpu-libraries"), *inspection.recipes.names("vc-runtime"))
    return [gap for gap in gaps if not matches(gap.dll, others)]


def problem_behind(gaps: list[Gap], name: str, inspection: Inspection) -> Problem:
    """The finding for an import of this distribution that has failed over these gaps."""
    if of_the_runtime := [gap for gap in gaps if matches(gap.dll, inspection.recipes.names("vc-runtime"))]:
        return vc_runtime_problem(of_the_runtime, inspection)
    return next(_problems_of(name, gaps, "error", inspection))


def _problems_of(name: str, gaps: list[Gap], severity: Severity, inspection: Inspection) -> Iterator[Problem]:
    """One for the DLLs that this distribution does not find, and one for the functions."""
    label = f"{name} {inspection.distributions[name].version}"
    if absent := [gap for gap in gaps if not gap.functions]:
        dlls = tuple(dict.fromkeys(gap.dll for gap in absent))
        repair, remedy = _providing(name, absent[0], inspection)
        summary = f"{label} needs {some_of(dlls)}"
        yield Problem("library-missing", severity, summary, _told(absent), remedy, repair, (name,), dlls)
    if lacking := [gap for gap in gaps if gap.functions]:
        first = lacking[0]
        repair, remedy = _matching(name, first, inspection)
        summary, clues = f"{label} needs another version of {first.dll}", first.functions[:1]
        yield Problem("function-missing", severity, summary, _told(lacking), remedy, repair, (name,), clues)


def _told(gaps: list[Gap]) -> tuple[str, ...]:
    return tuple(map(str, gaps[:_EVIDENCE]))


def _providing(name: str, gap: Gap, inspection: Inspection) -> tuple[Repair | None, str]:
    search, recipes = search_in(inspection), inspection.recipes
    if gap.found:
        return Repair(library_folders=(str(gap.found.parent),)), f"{BY_FIX} to make that folder findable."
    if lost := search.listed(gap.dll):
        owner = inspection.distributions[search.owners[lost[0]]]
        return _by_fix(in_its_own_place(inspection, owner), f"install {owner.name} again, which has lost it")
    if known := recipes.system_library.get(gap.dll):
        return None, known.advice
    if name == FRAMEWORK.name and (absent := absent_wheels(inspection)):
        return _by_fix(bringing_back(inspection, absent), f"install {some_of([need.name for need in absent])}")
    if name in recipes.packages_by_name and inspection.targets and matches(gap.dll, recipes.names("gpu-libraries")):
        return _by_fix(Repair(packages=(recipes.packages_by_name[name][0],)), "install what it needs")
    return None, f"Install what provides {gap.dll}, or a release of {name} that does not need it."


def _matching(name: str, gap: Gap, inspection: Inspection) -> tuple[Repair | None, str]:
    """Two files of one wheel that do not go together were mixed by an install that went wrong."""
    assert gap.found
    owners = search_in(inspection).owners
    owner, importer = owners.get(gap.found), owners.get(gap.importer)
    if owner and owner == importer:
        return _by_fix(in_its_own_place(inspection, inspection.distributions[owner]), f"install {owner} again")
    if owner:
        return None, f"Install the releases of {importer or name} and {owner} that go together, in one command."
    return None, f"No package of this environment owns {gap.found}. Update it, or move it out of the way."


def _by_fix(repair: Repair | None, step: str) -> tuple[Repair | None, str]:
    return repair, f"{BY_FIX} to {step}." if repair else f"{step[0].upper()}{step[1:]}."


def opened_by_name(inspection: Inspection) -> Iterator[Problem]:
    """The DLLs that a package loads only when it first computes, as the recipes list them."""
    for found in inspection.gpu_packages if inspection.targets else ():
        variant = found.variant
        if not variant or variant.backend != inspection.backend:
            continue
        if missing := tuple(dll for dll in variant.libraries if not _is_found_by(found, dll, inspection)):
            yield _unopened(found, missing, inspection)


def _is_found_by(found: Present, dll: str, inspection: Inspection) -> bool:
    """The framework's own copy serves once that has been imported."""
    search = search_in(inspection)
    copies = search.copies(dll)
    if found.package.finds_wheels:
        return bool(copies)
    on_path = search.lying_in([*search.added_folders, *map(Path, inspection.entries("PATH"))], dll)
    return bool(on_path) or any(search.owners.get(copy) in (None, found.dist.name, FRAMEWORK.name) for copy in copies)


def _unopened(found: Present, missing: tuple[str, ...], inspection: Inspection) -> Problem:
    search = search_in(inspection)
    lying = [search.lying_in(library_folders(inspection), dll) for dll in missing]
    evidence = tuple(
        f"{dll} lies in {files[0].parent}, where it does not look" if files else f"the loader finds no {dll}"
        for dll, files in zip(missing, lying, strict=True)
    )
    repair = PIN if all(lying) else Repair(packages=(found.name,))
    severity: Severity = "warning" if found.package.cpu.falls_back else "error"
    summary, remedy = (
        f"{found} needs {some_of(missing)}",
        f"{BY_FIX} to install what it needs, and to make that findable.",
    )
    return Problem("library-missing", severity, summary, evidence, remedy, repair, (found.dist.name,), missing)


CHECKS = (in_the_framework, in_packages, opened_by_name)
