"""Which line of runtime a GPU library belongs to, and which wheel holds it."""

from collections.abc import Iterable

from gpuenv.catalog.recipes import Recipes
from gpuenv.catalog.survey import GpuLibrary, load_signs
from gpuenv.environment.distributions import name_of
from gpuenv.model.builds import Line
from gpuenv.rules.lines import line_of_library
from gpuenv.versions import at_least, numbers


def wheel_holding(soname: str, line: Line) -> str | None:
    """The requirement that brings this library on that line of runtime. None if no wheel is known to.

    A soname without a version is taken to mean the line's newest.
    """
    library = load_signs().library_of(soname)
    if not library or library.backend != line.backend:
        return None
    by_version = library.wheels.get(str(line.major), {})
    if version := _version_in(soname):
        return by_version.get(version)
    return next(reversed(by_version.values()), None)


def place_of(soname: str, wheel: str) -> str | None:
    """Where in site-packages this wheel puts the library."""
    library, name = load_signs().library_of(soname), name_of(wheel)
    if not library or not _version_in(soname):
        return None
    return f"{library.folder or _usual_folder(name, library)}/{soname}"


def _usual_folder(wheel: str, library: GpuLibrary) -> str:
    """A wheel with its line in its name has a folder to itself. The others share one for the line."""
    maker, _, rest = wheel.partition("-")
    part, has_line, _ = rest.rpartition("-cu")
    if has_line:
        return f"{maker}/{part.replace('-', '_')}/lib"
    major = next(major for major, wheels in library.wheels.items() if wheel in map(name_of, wheels.values()))
    return f"{maker}/cu{major}/lib"


def first_unreadable_release(drivers: Iterable[str]) -> str | None:
    """The oldest release of the runtime whose PTX one of these drivers cannot compile."""
    entries = load_signs().ptx.values()
    later = (entry.release for driver in drivers for entry in entries if not at_least(driver, entry.driver))
    return min(later, key=numbers, default=None)


def line_told_by(soname: str, recipes: Recipes) -> Line | None:
    """The line of runtime of a library whose soname only one line has, as `libcufft.so.11` is CUDA 12's."""
    if line := line_of_library(soname, recipes):
        return line
    library = load_signs().library_of(soname)
    if not library:
        return None
    majors = [major for major, by_version in library.wheels.items() if _version_in(soname) in by_version]
    # With wheels for one line alone, the other lines may well have the same soname.
    if len(majors) != 1 or len(library.wheels) == 1:
        return None
    return Line(library.backend, int(majors[0]))


def _version_in(soname: str) -> str:
    return soname.partition(".so")[2].lstrip(".")
