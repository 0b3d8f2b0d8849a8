"""From the failures that no rule cures to a Repair that trials have proven."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from gpuenv.clients.release_dates import Releases
from gpuenv.doctor.loading.diagnosis import Diagnosis
from gpuenv.doctor.loading.failures import Failure
from gpuenv.doctor.loading.movable import movable, provider_of
from gpuenv.doctor.loading.runner import running_in
from gpuenv.environment.distributions import follow
from gpuenv.facts.inspection import Inspection
from gpuenv.model.problem import Problem, Repair
from gpuenv.progress import Progress
from gpuenv.wording import counted, some_of
from gpuenv.workflows.trials.bench import LIMIT, Bench, Tried, kind_of
from gpuenv.workflows.trials.lines import Lines, users_limits
from gpuenv.workflows.trials.search import Line, Pins, smallest_cure


@dataclass
class Trials:
    pins: dict[str, str] = field(default_factory=dict)
    cured: list[Problem] = field(default_factory=list)
    """What the pins cure, the files' findings included."""
    given_up: dict[Problem, str] = field(default_factory=dict)
    """Each with a sentence that says what was tried."""
    tried: list[Tried] = field(default_factory=list)

    @property
    def repair(self) -> Repair | None:
        return Repair(pypi=tuple(f"{name}=={version}" for name, version in self.pins.items())) if self.pins else None


def can_be_tried(failure: Failure, inspection: Inspection) -> bool:
    """Whether any package on its way may move, or one may come."""
    return bool(movable(failure.triable, inspection) or provider_of(failure, inspection))


def cure_by_trial(inspection: Inspection, diagnosis: Diagnosis, command: Sequence[str], progress: Progress) -> Trials:
    """`command` is the user's, if it may be run again. Without it, its failure is tried only through its import."""
    trials = Trials()
    if not (pending := _pending(diagnosis, inspection, bool(command))):
        return trials
    lines = Lines(
        inspection, Releases(inspection.prefix.path, inspection.situation.environ, inspection.prefix.python or "")
    )
    with running_in(inspection) as runner:
        bench = Bench(inspection, diagnosis, command, runner, progress, lines.is_public)
        from_files = set(bench.remaining)
        for problem, failure in pending.items():
            progress.step(f"Trying other releases for {failure.what}, beside the environment: at most {LIMIT} trials")
            earlier = len(bench.tried)
            if _cure(failure, inspection, lines, bench):
                trials.cured.append(problem)
            else:
                own = [trial for trial in bench.tried[earlier:] if dict(trial.pins) != bench.accepted]
                trials.given_up[problem] = _why_not(failure, inspection, own, bench.is_spent(failure))
    trials.cured += (problem for problem in diagnosis.findings if kind_of(problem) in from_files - bench.remaining)
    trials.pins, trials.tried = bench.accepted, bench.tried
    return trials


def _pending(diagnosis: Diagnosis, inspection: Inspection, has_command: bool) -> dict[Problem, Failure]:
    repeatable = ((found, failure) for found, failure in diagnosis.uncured.items() if failure.probe or has_command)
    return {found: failure for found, failure in repeatable if can_be_tried(failure, inspection)}


def _cure(failure: Failure, inspection: Inspection, lines: Lines, bench: Bench) -> bool:
    for pins in (*_without_another_release(failure, inspection, lines, bench), *lines.providing(failure)):
        if _passes(failure, pins, bench) and bench.accept(failure, pins):
            return True
    return _search(failure, lines.for_failure(failure), bench) or _by_neighbours(failure, lines, bench)


def _by_neighbours(failure: Failure, lines: Lines, bench: Bench) -> bool:
    """One trial tells whether any of the many neighbours is to blame."""
    neighbours = lines.newer_neighbours(failure)
    together = tuple(line.dated_pin for line in neighbours)
    verdict = bench.attempt(failure, together) if together else None
    if not verdict or verdict.outcome == "same":
        return False
    guilty = next(([line] for line in neighbours if _passes(failure, (line.dated_pin,), bench)), [])
    return _search(failure, guilty, bench) or (verdict.outcome == "cured" and bench.accept(failure, together))


def _without_another_release(failure: Failure, inspection: Inspection, lines: Lines, bench: Bench) -> list[Pins]:
    """An earlier cure may cure this too. So may giving the packages what they say that they require."""
    names = list(filter(lines.is_public, failure.chain))
    unmet = follow(map(Requirement, names), inspection.distributions, inspection.prefix.python or "")[1]
    as_installed = tuple((name, bench.accepted.get(name, inspection.distributions[name].version)) for name in names)
    return [*([()] if bench.accepted else []), *([as_installed] if unmet else [])]


def _passes(failure: Failure, pins: Pins, bench: Bench) -> bool:
    verdict = bench.attempt(failure, pins)
    return bool(verdict and verdict.outcome == "cured")


def _search(failure: Failure, lines: Sequence[Line], bench: Bench) -> bool:
    """A cure that breaks something else is marked as failed, and the search goes on."""
    while pins := smallest_cure(lines, functools.partial(bench.attempt, failure)):
        if bench.accept(failure, pins):
            return True
    return False


def _what_was_tried(free: Sequence[str], tried: Sequence[Tried], is_spent: bool) -> str:
    names = list(dict.fromkeys(name for trial in tried for name, _ in trial.pins))
    if is_spent:
        return f"No cure was found within the limit of {LIMIT} trials, of {some_of(names)}."
    if tried:
        return f"No release that was tried cures it: {counted(len(tried), 'trial')} of {some_of(names)}."
    if not free:
        return "The index has nothing that may be tried."
    return f"No release cures it: the index has no other wheel of {some_of(free)} that may be tried."


def _why_not(failure: Failure, inspection: Inspection, tried: Sequence[Tried], is_spent: bool) -> str:
    free = movable(failure.triable, inspection)
    said = _what_was_tried(free, tried, is_spent)
    if pinned := [f"{name}{limit}" for name in free for limit in users_limits(name, inspection)]:
        said += f" Your own {some_of(pinned)} was kept; a wider range allows more trials."
    if kept := [name for name in failure.triable if name not in free]:
        said += f" gpuenv keeps {some_of(kept)} as installed."
    if failure.absent_module:
        said += f" No installed package has the module {failure.absent_module}: install the one that does."
    if failure.quoted:
        said += f" With your command after --, other releases of {failure.quoted} can be tried too."
    # A module's __getattr__ only says that the name is gone.
    last = next((frame for frame in reversed(failure.trace.frames) if frame.function != "__getattr__"), None)
    return f"{said} The failing line is in {last.file}." if last and last.file.startswith("/") else said
