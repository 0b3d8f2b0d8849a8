"""What the survey read in each release of a package, so that a solver need not download it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import InvalidVersion, Version

from gpuenv.catalog.survey import survey_folder
from gpuenv.environment.distributions import normalise
from gpuenv.records import decode
from gpuenv.rules.ranges import within
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.textfiles import read_toml


class SurveyedRange(NamedTuple):
    """Releases whose wheels say the same. The first and the last were read."""

    first: str
    last: str
    facts: WheelFacts

    @property
    def specifier(self) -> str:
        return f">={self.first},<={self.last}"


@dataclass(frozen=True)
class Survey:
    """One package's wheels on PyPI for x86_64."""

    source: str
    reviewed: str
    newest: str
    """The newest release that was seen."""
    ranges: tuple[SurveyedRange, ...]
    """Oldest first."""


def read_survey(path: Path) -> Survey:
    """Read a file that scripts/survey wrote."""
    data = read_toml(path)
    ranges = tuple(_range(keys, path) for keys in data["releases"])
    return Survey(data["source"], str(data["reviewed"]), data["newest"], ranges)


def _range(keys: dict[str, Any], path: Path) -> SurveyedRange:
    stated = {key: value for key, value in keys.items() if key not in ("first", "last")}
    facts = decode(WheelFacts, {"sources": ["survey"], **stated}, path.stem, strict=True)
    return SurveyedRange(keys["first"], keys["last"], facts)


@cache
def survey_of(name: str) -> Survey | None:
    """None for a package that was not surveyed."""
    path = survey_folder() / "wheels" / f"{normalise(name)}.toml"
    return read_survey(path) if path.is_file() else None


def surveyed_ranges(name: str) -> list[tuple[str, WheelFacts]]:
    """Each range of releases as a specifier with its facts, oldest first."""
    survey = survey_of(name)
    return [(found.specifier, found.facts) for found in survey.ranges] if survey else []


def surveyed(name: str, version: str) -> WheelFacts | None:
    """None for a release that the survey does not cover. A build with a local tag is never PyPI's."""
    if "+" in version:
        return None
    return next((facts for specifier, facts in surveyed_ranges(name) if within(version, specifier)), None)


def is_newer_than_survey(name: str, version: str) -> bool:
    """Whether the package was surveyed before this release came."""
    survey = survey_of(name)
    try:
        return survey is not None and Version(Version(version).public) > Version(survey.newest)
    except InvalidVersion:
        return False
