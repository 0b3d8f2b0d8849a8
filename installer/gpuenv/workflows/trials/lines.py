"""Which releases of which packages might cure a failure, the likeliest first."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from gpuenv.clients.release_dates import Release, Releases
from gpuenv.doctor.loading.failures import Failure
from gpuenv.doctor.loading.movable import movable, provider_of
from gpuenv.environment.distributions import name_of, normalise
from gpuenv.facts.inspection import Inspection
from gpuenv.workflows.trials.search import Line, Pins

# An ancient release may well import, and is no cure.
_BEFORE_ITS_NEIGHBOUR = timedelta(days=365)
_MOST_UNDATED_BACK = 30


class Lines:
    def __init__(self, inspection: Inspection, releases: Releases) -> None:
        self._inspection, self._releases = inspection, releases

    def for_failure(self, failure: Failure) -> list[Line]:
        """The package that raised it, the one whose part was missing, and then those on the way."""
        raiser, lacking = failure.raiser, failure.lacking
        if lacking == raiser or (failure.chain[1:] and not lacking and not failure.absent_module):
            # It has refused what its caller asked of it.
            raiser, lacking = next(reversed(failure.chain[:-1]), None), raiser
        outer = [name for name in reversed(failure.chain) if name not in (raiser, lacking)]
        lines = [self._forward(raiser), self._back(lacking, raiser), self._forward(lacking)]
        lines += [*map(self._forward, outer), self._back(raiser, lacking), *(self._back(n, lacking) for n in outer)]
        return [line for line in lines if line.releases and line.package in failure.triable]

    def providing(self, failure: Failure) -> list[Pins]:
        """The newest release that should have the absent module, if one is known."""
        if not (need := provider_of(failure, self._inspection)):
            return []
        is_by_recipe = need.name in (name_of(known.requirement) for known in self._inspection.recipes.module.values())
        if not is_by_recipe and not self.is_public(failure.raiser):
            return []
        fitting = (one.version for one in reversed(self._usable(need.name)) if one.version in need.specifier)
        return [((need.name, str(version)),) for version in itertools.islice(fitting, 1)]

    def newer_neighbours(self, failure: Failure) -> list[Line]:
        """What the raising package requires, and has come out since. A call that fails does not enter its callee."""
        if not failure.raiser or failure.lacking:
            return []
        needs = self._inspection.distributions[failure.raiser].requirements(self._inspection.prefix.python or "")
        names = dict.fromkeys(normalise(need.name) for need in needs)
        lines = (self._back(name, failure.raiser) for name in names if name not in failure.involved)
        return [line for line in lines if line.dated is not None]

    def is_public(self, name: str | None) -> bool:
        """Whether it may move, and came from this index. A private package's names may be a stranger's there."""
        return bool(name and movable([name], self._inspection) and self._installed(name))

    def _installed(self, name: str | None) -> Release | None:
        """None for a package that the index does not list at this release, and so may be a stranger's there."""
        if not name or name not in self._inspection.distributions:
            return None
        try:
            version = Version(Version(self._inspection.distributions[name].version).public)
        except InvalidVersion:
            return None
        return next((release for release in self._releases.of(name) if release.version == version), None)

    def _date(self, name: str | None) -> date | None:
        installed = self._installed(name)
        return installed.uploaded if installed else None

    def _others(self, name: str | None) -> tuple[list[Release], list[Release]]:
        """The older and the newer releases that may be tried, the nearest first."""
        if not name or not movable([name], self._inspection) or not (installed := self._installed(name)):
            return [], []
        usable = self._usable(name)
        older = [one for one in reversed(usable) if one.version < installed.version]
        return older, [one for one in usable if one.version > installed.version]

    def _usable(self, name: str) -> list[Release]:
        allowed = SpecifierSet(",".join(users_limits(name, self._inspection)), prereleases=False)
        return [one for one in self._releases.of(name) if one.has_wheel and one.version in allowed]

    def _forward(self, name: str | None) -> Line:
        return Line(name or "", _versions(self._others(name)[1]))

    def _back(self, name: str | None, neighbour: str | None) -> Line:
        older = self._others(name)[0]
        if not name or not older or not (own := self._date(name)):
            return Line(name or "", _versions(older[:_MOST_UNDATED_BACK]))
        theirs = self._date(neighbour) or own
        dated = _place_of(theirs, older, self._releases.of(name)) if theirs < own else None
        reach = max(_count_since(theirs - _BEFORE_ITS_NEIGHBOUR, older), 0 if dated is None else dated + 1)
        return Line(name, _versions(older[:reach]), dated)


def _count_since(day: date, older: Sequence[Release]) -> int:
    return max((place + 1 for place, one in enumerate(older) if one.uploaded and one.uploaded >= day), default=0)


def _place_of(day: date, older: Sequence[Release], every: Sequence[Release]) -> int | None:
    """Of the release that was the newest on that day or, where that cannot be tried, of the first after it."""
    by_then = (one.version for one in every if one.uploaded and one.uploaded <= day and not one.version.is_prerelease)
    if (newest := max(by_then, default=None)) is None:
        return None
    return max((place for place, one in enumerate(older) if one.version >= newest), default=None)


def _versions(releases: Sequence[Release]) -> tuple[str, ...]:
    return tuple(str(release.version) for release in releases)


def users_limits(name: str, inspection: Inspection) -> Iterator[str]:
    """The specifiers that the user has put on this package."""
    wanted = inspection.situation.intent.wanted
    return (
        found.releases for found in (*wanted.requirements, *wanted.constraints) if found.name == name and found.releases
    )
