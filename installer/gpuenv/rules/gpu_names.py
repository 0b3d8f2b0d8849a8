"""What the names in a requirement say about the runtime that it brings."""

import re
from collections.abc import Iterable, Mapping
from functools import cache

from packaging.requirements import Requirement

from gpuenv.catalog.survey import load_signs
from gpuenv.environment.distributions import name_of, normalise
from gpuenv.model.builds import Line
from gpuenv.rules.ranges import could_meet

_MAJORS = range(10, 20)


@cache
def line_in_name(name: str, specifier: str = "") -> Line | None:
    """`cupy-cuda12x` and `cuda-toolkit==12.*` are CUDA 12's. `onnxruntime-gpu` is CUDA's, of no telling which line."""
    for sign in load_signs().name_sign.values():
        if not (found := re.search(sign.pattern, name)):
            continue
        if not sign.by_version:
            return Line(sign.backend, int(found[1]) if found.groups() else None)
        majors = [major for major in _MAJORS if could_meet(specifier, f"=={major}.*")]
        return Line(sign.backend, majors[0] if len(majors) == 1 else None)
    return _line_of_library_wheel(name)


def _line_of_library_wheel(name: str) -> Line | None:
    for library in load_signs().library.values():
        for major, wheels in library.wheels.items():
            if name in map(name_of, wheels.values()) and not library.general:
                return Line(library.backend, int(major))
    return None


@cache
def line_of_requirement(text: str) -> Line | None:
    """By its name, or else by an extra that it asks for, as in `jax[cuda12]`."""
    requirement = Requirement(text)
    by_extras = (line_in_name(normalise(extra)) for extra in sorted(requirement.extras))
    return line_in_name(normalise(requirement.name), str(requirement.specifier)) or next(filter(None, by_extras), None)


def lines_of(requirements: Iterable[str]) -> tuple[Line, ...]:
    """The lines of runtime that these requirements tell for certain."""
    return tuple(sorted({line for line in map(line_of_requirement, requirements) if line and line.major}))


def gpu_extras(extras: Mapping[str, tuple[str, ...]]) -> dict[str, Line]:
    """The extras that bring GPU builds and little else, which those for examples and tests never do."""
    found = {}
    for extra, requirements in extras.items():
        marked = list(filter(None, map(line_of_requirement, requirements)))
        certain = lines_of(requirements)
        if 2 * len(marked) > len(requirements) and len({line.backend for line in marked}) == 1 and len(certain) < 2:
            found[extra] = certain[0] if certain else marked[0]
    return found


def extra_for(extras: Mapping[str, tuple[str, ...]], line: Line) -> str | None:
    """One that names this very line comes before one that names none, and then the one that brings most."""
    fitting = {
        extra: (bool(own.major), line_in_name(extra) == line, len(extras[extra]))
        for extra, own in gpu_extras(extras).items()
        if own.backend == line.backend and own.major in (None, line.major)
    }
    return max(fitting, key=fitting.__getitem__, default=None)
