"""Resolve with the releases of an earlier day. The day is a preference: it never makes a solve fail."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date, timedelta

from gpuenv.environment.distributions import normalise
from gpuenv.model.dating import Cutoffs
from gpuenv.solve.compiling import Resolution, Unsolved
from gpuenv.solve.halving import smallest_failing

_MOST_ROUNDS = 25
_CLOSE_ENOUGH = timedelta(days=10)
_NAMED = re.compile(r"`([\w.-]+)|(?:versions? of|depends on|has|Because) ([\w.-]+)|([\w.-]+)(?:\[[^]]*])?[=<>!~]=?\d")

Ask = Callable[[Sequence[str]], Resolution]
"""Resolves with these further options for uv."""


class DatedResolver:
    """It starts from the exceptions that its last answer needed."""

    def __init__(self, day: str) -> None:
        self._day = day
        self._needed: dict[str, str] = {}

    def resolve(
        self, ask: Ask, exempt: Callable[[str], bool], known: Iterable[str]
    ) -> tuple[Resolution, Cutoffs | None]:
        """`exempt` tells the packages that no date binds, and `known` are some of those. Raises as `ask` does."""
        search = _Search(ask, Cutoffs(self._day, dict.fromkeys(known, "")))
        later = dict(self._needed)
        if not search.passes(later):
            today = ask(())
            undated = tuple(n for n, p in today.packages.items() if not p.uploaded and p.url.startswith("http"))
            free = dict.fromkeys((*undated, *filter(exempt, today.packages)), "")
            search.base = Cutoffs(self._day, search.base.later | free, undated)
            if (names := search.exceptions(today.packages.keys())) is None:
                return today, None
            later = search.earliest(names)
            self._needed = {**free, **later}
        answer = search.answer(later)
        assert isinstance(answer, Resolution)
        return answer, search.cutoffs(later)


class _Search:
    def __init__(self, ask: Ask, base: Cutoffs) -> None:
        self._ask, self.base = ask, base
        self._answers: dict[tuple[str, ...], Resolution | Unsolved] = {}

    def cutoffs(self, later: dict[str, str]) -> Cutoffs:
        return replace(self.base, later={**later, **self.base.later})

    def answer(self, later: dict[str, str]) -> Resolution | Unsolved:
        options = self.cutoffs(later).as_options()
        if (key := tuple(sorted(options))) not in self._answers:
            try:
                self._answers[key] = self._ask(options)
            except Unsolved as failure:
                self._answers[key] = failure
        return self._answers[key]

    def passes(self, later: dict[str, str]) -> bool:
        return isinstance(self.answer(later), Resolution)

    def exceptions(self, todays: Collection[str]) -> list[str] | None:
        """The fewest packages that must be later. uv's words only say where to look first."""
        names: list[str] = []
        for _ in range(_MOST_ROUNDS):
            if isinstance(failure := self.answer(dict.fromkeys(names, "")), Resolution):
                return names and smallest_failing(names, lambda part: self.passes(dict.fromkeys(part, "")))
            fresh = [name for name in _names_in(failure) if name not in (*names, *self.base.later)]
            if not (fresh := fresh or [name for name in todays if name not in names]):
                break
            names += fresh
        return None

    def earliest(self, names: Sequence[str]) -> dict[str, str]:
        """For each, the first day by which it has a release that fits."""
        later = dict.fromkeys(names, "")
        for name in names:
            low, high = date.fromisoformat(self.base.day), self._uploaded(name, later)
            while high and high - low > _CLOSE_ENOUGH:
                middle = low + (high - low) / (3 if later[name] else 8)  # It is most often soon after.
                if self.passes({**later, name: middle.isoformat()}):
                    later[name] = middle.isoformat()
                    high = min(middle, self._uploaded(name, later) or low)
                elif self._has_only(name, later, high):
                    break
                else:
                    low = middle
        return later

    def _has_only(self, name: str, later: dict[str, str], uploaded: date) -> bool:
        """Whether no release before the one that it has will do, as with an exact pin."""
        return not self.passes({**later, name: (uploaded - timedelta(days=1)).isoformat()})

    def _uploaded(self, name: str, later: dict[str, str]) -> date | None:
        answer = self.answer(later)
        package = answer.packages.get(name) if isinstance(answer, Resolution) else None
        return date.fromisoformat(package.uploaded) if package and package.uploaded else None


def _names_in(failure: Unsolved) -> list[str]:
    words = (normalise("".join(groups).strip("._-")) for groups in _NAMED.findall(failure.message))
    return [word for word in dict.fromkeys(words) if word]
