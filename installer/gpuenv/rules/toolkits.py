"""Whether a toolkit is complete, and whether its compiler can build for some targets."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpuenv.model import archs
from gpuenv.model.host import Layout, Toolkit


class Part(NamedTuple):
    key: str
    """The part's key in `Toolkit.parts`."""
    title: str
    essential: bool = True
    """False where a root that gpuenv builds over the toolkit supplies it."""
    layout: Layout | None = None
    """The one layout that needs it, if not all do."""


def missing_parts(toolkit: Toolkit, parts: Iterable[Part], *, as_it_lies: bool = False) -> list[str]:
    """What it lacks for gpuenv to build on it or, `as_it_lies`, for builds to use it directly."""
    wanted = (part for part in parts if (part.essential or as_it_lies) and part.layout in (None, toolkit.layout))
    return [part.title for part in wanted if part.key not in toolkit.parts]


def unbuildable(listed: Collection[str], suffixes: str, targets: Iterable[str]) -> list[str]:
    """The targets that a compiler cannot build, given those it lists and the feature suffixes it knows."""
    return [arch for arch in targets if archs.plain(arch) not in listed or archs.suffix(arch) not in suffixes]
