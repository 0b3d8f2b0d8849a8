"""The frameworks that packages need and do not declare. recipes/survey/undeclared.toml explains the keys."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from gpuenv.catalog.entries import Entry
from gpuenv.catalog.sections import Catalog, Section
from gpuenv.catalog.survey import survey_file


@dataclass(frozen=True, kw_only=True)
class Choice:
    requires: tuple[str, ...]
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class UndeclaredNeed(Entry):
    choices: tuple[Choice, ...]
    members: tuple[str, ...] = ()


class UndeclaredNeeds(Catalog):
    package = Section(UndeclaredNeed)


@cache
def load_undeclared_needs() -> UndeclaredNeeds:
    return UndeclaredNeeds([survey_file("undeclared.toml")])


def undeclared_need(name: str) -> UndeclaredNeed | None:
    """What the package of this normalised name needs beyond its metadata. None if nothing is known."""
    for key, need in load_undeclared_needs().package.items():
        if any(fnmatchcase(name, pattern) for pattern in need.members or (key,)):
            return need
    return None
