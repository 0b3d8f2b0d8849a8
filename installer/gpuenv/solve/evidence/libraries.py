"""The GPU libraries that an answer's packages load and that nothing in it brings."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpuenv.environment.distributions import name_of
from gpuenv.rules.gpu_libraries import place_of, wheel_holding
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.context import Discoveries
from gpuenv.solve.evidence.studies import line_of_stack


class Library(NamedTuple):
    needer: str
    soname: str
    wheel: str
    """The requirement that holds it."""


def libraries_of(candidate: Candidate, discoveries: Discoveries) -> Iterator[Library]:
    """Those that binaries link, and those of a variant that counts on the framework to bring them."""
    for study in discoveries.studies.values():
        yield from (Library(study.name, *found) for found in study.libraries_on(candidate.stack))
    line = line_of_stack(candidate.stack)
    for choice in (choice for choice in candidate.variants if choice.served):
        sonames = (*choice.variant.libraries, *(re.sub(r".*/", "", path) for path in choice.variant.opens))
        yield from (Library(choice.distribution, s, wheel) for s in sonames if (wheel := wheel_holding(s, line)))


def lacking(candidate: Candidate, discoveries: Discoveries, there: Collection[str]) -> frozenset[str]:
    """The wheels to add. A framework from conda, or one that holds its runtime, brings them in another way."""
    installed, build = candidate.context.situation.installed, candidate.stack.build
    if (installed and installed.conda_owned) or (build and (build.runtime.self_contained or build.only_on)):
        return frozenset()
    return frozenset(name_of(found.wheel) for found in libraries_of(candidate, discoveries)) - {*there}


def opened_by_module(candidate: Candidate, discoveries: Discoveries) -> dict[str, tuple[str, ...]]:
    """Where in site-packages the studied packages' libraries lie, since their binaries may not look there."""
    opened: dict[str, tuple[str, ...]] = {}
    for study in discoveries.studies.values():
        paths = tuple(filter(None, (place_of(*found) for found in study.libraries_on(candidate.stack))))
        opened |= dict.fromkeys(study.modules or [study.name.replace("-", "_")], paths) if paths else {}
    return opened
