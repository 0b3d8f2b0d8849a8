"""Resolve with the releases of an earlier day. The day is a preference: it never makes a solve fail."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from gpuenv.environment.distributions import normalise
from gpuenv.model.dating import Cutoffs
from gpuenv.model.lock import Locked
from gpuenv.solve.compiling import Question, Resolution, Unbuilt, Unsolved

_MOST_ROUNDS = 12
_FILTERED = re.compile(r"`([\w.-]+)` was filtered by")
_MENTIONED = re.compile(r"(?:versions? of|depends on|the list has|you require) ([\w.-]+)")

Ask = Callable[[Question], Resolution]


class DatedResolver:
    """Each run of uv costs seconds on a long list, so it starts from the exceptions that its last answer needed."""

    def __init__(self, day: str, is_exempt: Callable[[str], bool]) -> None:
        """`is_exempt` tells the packages that no date binds."""
        self._day, self._is_exempt = day, is_exempt
        self._needed: dict[str, str] = {}

    def exceptions_for(self, oldest: Iterable[Locked]) -> dict[str, str]:
        """What it takes for these releases to count."""
        later = (package for package in oldest if package.uploaded > self._day or self._is_exempt(package.name))
        return {package.name: "" if self._is_exempt(package.name) else package.uploaded for package in later}

    def resolve(self, ask: Ask, question: Question, known: Mapping[str, str]) -> tuple[Resolution, Cutoffs | None]:
        """`known` are exceptions that hold in any case. Raises as `ask` does without a date."""
        cutoffs, today = Cutoffs(self._day, {**self._needed, **known}), None
        lifted: list[str] = []
        for _ in range(_MOST_ROUNDS):
            try:
                answer = ask(_within(question, _lifting(cutoffs, lifted)))
            except Unsolved as failure:
                names = _FILTERED.findall(failure.output)
                if not (fresh := _fresh(names, _lifting(cutoffs, lifted))):
                    today = today or ask(question)
                    names = [*self._without_a_date(today), *_MENTIONED.findall(failure.message)]
                    fresh = _fresh(names, _lifting(cutoffs, lifted))
                if not fresh:
                    break
                lifted += fresh
                continue
            return self._with_the_oldest(ask, question, cutoffs, lifted, answer)
        return today or ask(question), None

    def _without_a_date(self, today: Resolution) -> list[str]:
        return [name for name, package in today.packages.items() if not package.uploaded or self._is_exempt(name)]

    def _with_the_oldest(
        self, ask: Ask, question: Question, cutoffs: Cutoffs, lifted: list[str], answer: Resolution
    ) -> tuple[Resolution, Cutoffs]:
        """What could not be had by the day takes its oldest release that fits, beside the rest as it stands."""
        loose = _lifting(cutoffs, lifted)
        pinned = {root.partition("==")[0] for root in (*question.roots, *question.constraints) if "==" in root}
        late = {n for n, day in self.exceptions_for(answer.packages.values()).items() if day and n in lifted} - pinned
        kept = {name: package.version for name, package in answer.packages.items() if name not in late}
        lowest = replace(question, preferences=kept, options=[*question.options, "--resolution=lowest"])
        with contextlib.suppress(Unsolved, Unbuilt):
            if late:
                only_wheels = [*lowest.options, *(f"--only-binary={name}" for name in late)]
                oldest = ask(_within(replace(lowest, options=only_wheels, tells_requirers=False), loose)).packages
                days = {name: max(oldest[name].uploaded, self._day) for name in late & oldest.keys()}
                tight = replace(loose, later=loose.later | days)
                answer, loose = ask(_within(question, tight)), tight
        self._needed = loose.later
        return answer, loose


def _within(question: Question, cutoffs: Cutoffs) -> Question:
    return replace(question, options=[*question.options, *cutoffs.as_options()])


def _lifting(cutoffs: Cutoffs, names: Iterable[str]) -> Cutoffs:
    return replace(cutoffs, later=cutoffs.later | dict.fromkeys(names, ""))


def _fresh(words: Iterable[str], cutoffs: Cutoffs) -> list[str]:
    """uv's words only say what to try next. What counts is whether it then resolves."""
    names = dict.fromkeys(normalise(word.strip("._-")) for word in words)
    return [name for name in names if name and cutoffs.later.get(name) != ""]
