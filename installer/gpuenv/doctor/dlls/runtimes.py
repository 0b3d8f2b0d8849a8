"""What the wheels for Windows share without declaring it: the VC++ runtime, OpenMP and Python's own headers."""

from collections.abc import Iterator
from pathlib import Path

from gpuenv.doctor.dlls.search import Gap, search_in
from gpuenv.doctor.loader import entry_points
from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import loaded_at_import
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import versions_of
from gpuenv.model.problem import Problem, Severity
from gpuenv.model.vendors import CPU
from gpuenv.toolchain.pe import open_pe
from gpuenv.versions import major_minor, numbers
from gpuenv.wording import some_of

_INSTALL = "Install Microsoft's current Visual C++ Redistributable for x64: https://aka.ms/vc14/vc_redist.x64.exe"
_DUPLICATES_ALLOWED = "KMP_DUPLICATE_LIB_OK"


def _loaded_for_a_gpu(inspection: Inspection) -> list[Path]:
    """The framework's DLLs, and those that importing a GPU package loads."""
    known = (inspection.extensions.get(found.dist.name) for found in inspection.gpu_packages)
    theirs = (library.path for extension in known if extension for library in loaded_at_import(extension))
    return [*entry_points(inspection), *theirs]


def vc_runtime(inspection: Inspection) -> Iterator[Problem]:
    """The wheels do not bundle it, and need one that is at least as new as their compiler."""
    libraries, names = _loaded_for_a_gpu(inspection), inspection.recipes.names("vc-runtime")
    if gaps := [gap for gap in search_in(inspection).gaps(libraries) if matches(gap.dll, names)]:
        yield vc_runtime_problem(gaps, inspection)
    else:
        yield from _outgrown(libraries, inspection)


def vc_runtime_problem(gaps: list[Gap], inspection: Inspection) -> Problem:
    firsts = list({gap.dll: gap for gap in reversed(gaps)}.values())
    is_absent = not all(gap.functions for gap in firsts)
    summary = f"the Visual C++ runtime is {'missing' if is_absent else 'too old'}"
    clues = tuple(gap.cause for gap in firsts)
    remedy = _remedy(None if is_absent else firsts[0].found, inspection)
    return Problem("vc-runtime", "error", summary, tuple(map(str, firsts)), remedy, clues=clues)


def _outgrown(libraries: list[Path], inspection: Inspection) -> Iterator[Problem]:
    """Most of what a newer compiler builds works all the same. The recipes know the step at which it does not."""
    search, quirk = search_in(inspection), inspection.recipes.runtime_break["vc-runtime"]
    for library in libraries:
        called = search.imports(library).get(quirk.library, ())
        if quirk.function not in called or quirk.unless in called:
            continue
        copy = next(iter(search.copies(quirk.library, library)), None)
        with open_pe(library) as built, open_pe(copy or library) as runtime:
            linker, version = built.linker if built else (0, 0), runtime.version() if copy and runtime else ()
        if version and version < numbers(quirk.first) <= linker:
            evidence = (
                f"{copy} is version {'.'.join(map(str, version[:3]))}",
                f"{library} was built with {linker[0]}.{linker[1]}, and {quirk.reason}",
            )
            summary, remedy = "the Visual C++ runtime is too old", _remedy(copy, inspection)
            yield Problem("vc-runtime", "error", summary, evidence, remedy, clues=("WinError 1114",))
            return


def _remedy(copy: Path | None, inspection: Inspection) -> str:
    if copy and copy.parent not in inspection.system.library_folders():
        return f"{_INSTALL} Then rename {copy}, which is loaded in place of Windows' own."
    return _INSTALL


def two_openmps(inspection: Inspection) -> Iterator[Problem]:
    """Intel's ends a process in which a second copy of it starts. Whether one program imports both is unknown."""
    if inspection.variables.get(_DUPLICATES_ALLOWED, "").lower() in ("true", "1", "on", "yes"):
        return
    copies = _openmps_in_use(inspection)
    if len(copies) > 1:
        summary = f"{some_of(list(copies))} each load an OpenMP runtime, which ends a program that uses two of them"
        remedy = (
            "If a program stops with `OMP: Error #15`, use these packages in separate processes. "
            f"Setting {_DUPLICATES_ALLOWED}=TRUE lets it go on, which Intel calls unsafe."
        )
        evidence = tuple(f"{name} has {copy}" for name, copy in copies.items())
        yield Problem("openmp-twice", "warning", summary, evidence, remedy, clues=("OMP: Error #15",))


def _openmps_in_use(inspection: Inspection) -> dict[str, Path]:
    """By distribution, the copy that it holds for its own libraries."""
    search, copies = search_in(inspection), {}
    for name in inspection.recipes.names("openmp-runtimes"):
        for copy in filter(Path.exists, search.listed(name)):
            owner = search.owners[copy]
            siblings = (file for file, theirs in search.owners.items() if theirs == owner and file != copy)
            if copy.is_relative_to(str(inspection.site)) and any(name in search.imports(file) for file in siblings):
                copies[owner] = copy
    return copies


def python_headers(inspection: Inspection) -> Iterator[Problem]:
    """Triton builds its launcher as a Python extension, and an embedded Python comes without what that takes."""
    users = inspection.named("c-consumers") if inspection.targets and inspection.backend != CPU else []
    home, version = search_in(inspection).usual_folders[0], major_minor(inspection.prefix.python or "")
    lacking = [part for part in ("include/Python.h", "libs/python3*.lib") if users and not _has(part, home, inspection)]
    if not lacking:
        return
    evidence = (*(f"{home} has no {Path(part)}" for part in lacking), *versions_of(users[:1]))
    remedy = f"Copy the folders include and libs of a full Python {version} for Windows into {home}."
    # One that the framework brought serves only its compiler, which few programs use.
    severity: Severity = "error" if users[0].name in inspection.recipes.packages_by_name else "warning"
    summary = f"{users[0].name} cannot build without Python's headers and import library"
    yield Problem("python-headers-missing", severity, summary, evidence, remedy, clues=("Python.h", "tcc.exe"))


def _has(pattern: str, home: Path, inspection: Inspection) -> bool:
    return any(any(folder.glob(pattern)) for folder in (home, inspection.prefix.path))


CHECKS = (vc_runtime, two_openmps, python_headers)
