"""Which line of runtime a GPU library belongs to, and which wheel holds it."""

from gpuenv.catalog.recipes import Recipes
from gpuenv.catalog.survey import load_signs
from gpuenv.model.builds import Line
from gpuenv.rules.lines import line_of_library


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
