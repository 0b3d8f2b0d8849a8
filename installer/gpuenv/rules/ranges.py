"""Ranges of versions, and the build tags that versions carry."""

import re
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpuenv.model.builds import Stack
from gpuenv.model.vendors import CPU, VENDORS, BackendName
from gpuenv.versions import major_minor


@cache
def within(version: str, specifier: str) -> bool:
    """A version that cannot be read lies only in the range of everything."""
    try:
        return not specifier or SpecifierSet(specifier).contains(version, prereleases=True)
    except InvalidVersion:
        return False


@cache
def could_meet(*specifiers: str) -> bool:
    """Whether some version lies in all of these ranges."""
    return not SpecifierSet(",".join(filter(None, specifiers))).is_unsatisfiable()


def joined(*specifiers: str) -> str:
    """All of these ranges, without the floors that a higher one makes idle."""
    parts = list(dict.fromkeys(part.strip() for text in specifiers for part in text.split(",") if part.strip()))
    floors = sorted((part for part in parts if part.startswith(">=")), key=lambda part: Version(part[2:]))
    return ",".join(part for part in parts if part not in floors[:-1])


def has_ceiling(specifier: str) -> bool:
    """Whether it rules out all releases from some release on."""
    return any(part.operator in ("==", "===", "~=", "<", "<=") for part in SpecifierSet(specifier))


def without_ceiling(specifier: str) -> str:
    """The same from its oldest release on."""
    parts = sorted(SpecifierSet(specifier), key=str)
    floors = [f">={part.version.removesuffix('.*')}" for part in parts if part.operator in ("==", "===", "~=")]
    return ",".join([*floors, *(str(part) for part in parts if not has_ceiling(str(part)))])


def runtime_in_tag(tag: str) -> tuple[BackendName, str] | None:
    """The backend and the digits of the release that a build tag names: cu121, cu.13.0.torch.2.14, rocm7.2."""
    for vendor in VENDORS:
        if found := re.search(rf"(?<![a-z]){vendor.tag_prefix}\.?(\d[\d.]*|$)", tag):
            return vendor.backend, found[1].replace(".", "")
    return (CPU, "") if tag.startswith(CPU) or tag.endswith(CPU) else None


def tag_fits(tag: str, stack: Stack) -> bool:
    """Whether a wheel with this build tag is made for that runtime and framework, as far as the tag tells."""
    if named := runtime_in_tag(tag):
        digits = stack.runtime.version.replace(".", "")
        if named[0] != stack.runtime.backend or not f"{digits}000".startswith(named[1]):
            return False
    made_for = re.search(r"(?:torch\.?|pt)(\d)\.?(\d+)", tag)
    return not made_for or not stack.build or f"{made_for[1]}.{made_for[2]}" == major_minor(stack.build.release)
