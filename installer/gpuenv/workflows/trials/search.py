"""Find the smallest change of releases that cures a failure, in few trials. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

Pins = tuple[tuple[str, str], ...]
"""Packages, each with a release."""
Outcome = Literal["cured", "same", "other", "unresolved"]
_PAST_A_BAD_RELEASE = (1, 3, 7)


class Verdict(NamedTuple):
    outcome: Outcome
    """`same` is the failure as it was, so a cure lies further on. `other` is a new one."""
    detail: str = ""
    moved: Mapping[str, str] = {}
    """Every package that the trial put at another release."""


class Line(NamedTuple):
    """One package's releases in one direction, the nearest to the installed one first."""

    package: str
    releases: tuple[str, ...]
    dated: int | None = None
    """The place of the release that is as old as the package on the other side of the failure."""

    @property
    def dated_pin(self) -> tuple[str, str]:
        return self.package, self.releases[self.dated or 0]

    def pins(self, place: int) -> Pins:
        return ((self.package, self.releases[place]),)


class Cure(NamedTuple):
    size: tuple[int, int]
    """How many packages move, and by how many releases."""
    pins: Pins


Attempt = Callable[[Pins], Verdict | None]
"""Remembers its answers. None once the limit on trials is reached."""


def smallest_cure(lines: Sequence[Line], attempt: Attempt) -> Pins | None:
    """The neighbours of the same date are tried first, and then each line is bisected, as far as it could do better."""
    best = _by_date(lines, attempt)
    for line in lines:
        reach = len(line.releases)
        if best and best.size[0] <= 1:
            reach = min(reach, best.size[1] - 1)
        found = _nearest(line, reach, attempt)
        if found and (not best or found.size < best.size):
            best = found
    return best.pins if best else None


def _by_date(lines: Sequence[Line], attempt: Attempt) -> Cure | None:
    for line in lines:
        if line.dated is not None and (verdict := attempt(line.pins(line.dated))) and verdict.outcome == "cured":
            return Cure((len(verdict.moved), line.dated + 1), line.pins(line.dated))
    return None


def _nearest(line: Line, reach: int, attempt: Attempt) -> Cure | None:
    seen: dict[int, Verdict] = {}
    while (place := _next_place(line, reach, seen)) is not None and (verdict := attempt(line.pins(place))):
        seen[place] = verdict
    cured = _first(seen, "cured")
    return None if cured is None else Cure((len(seen[cured].moved), cured + 1), line.pins(cured))


def _first(seen: Mapping[int, Verdict], *outcomes: Outcome) -> int | None:
    return min((place for place, verdict in seen.items() if verdict.outcome in outcomes), default=None)


def _next_place(line: Line, reach: int, seen: Mapping[int, Verdict]) -> int | None:
    """Both ends, and then the border between the old failure and anything else."""
    if (cured := _first(seen, "cured")) is not None:
        return _halfway_to(cured, seen)
    if (end := _untried((0, line.dated or 0, reach - 1), reach, seen)) is not None:
        return end
    border = _first(seen, "other", "unresolved")
    if border is None:
        return None
    halfway = _halfway_to(border, seen)
    return _untried([border + step for step in _PAST_A_BAD_RELEASE], reach, seen) if halfway is None else halfway


def _untried(places: Sequence[int], reach: int, seen: Mapping[int, Verdict]) -> int | None:
    return next((place for place in places if 0 <= place < reach and place not in seen), None)


def _halfway_to(high: int, seen: Mapping[int, Verdict]) -> int | None:
    low = max((place for place in seen if place < high), default=-1)
    return (low + high) // 2 if high - low > 1 else None
