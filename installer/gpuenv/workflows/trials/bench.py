"""Run trials beside one environment, and keep the record of them."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuenv.clients.uv import Unreachable
from gpuenv.doctor.examination import examine
from gpuenv.doctor.loading.commands import failure_of_command, run_command
from gpuenv.doctor.loading.diagnosis import Diagnosis
from gpuenv.doctor.loading.excuses import excuse_for
from gpuenv.doctor.loading.failures import Failure, failure_of
from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.probes import Probe, Step, probes_for
from gpuenv.doctor.loading.runner import Runner
from gpuenv.errors import GpuenvError
from gpuenv.facts.inspection import Inspection
from gpuenv.model.problem import Problem
from gpuenv.progress import Progress
from gpuenv.workflows.trials.overlay import Overlay, overlay_with
from gpuenv.workflows.trials.search import Outcome, Pins, Verdict

LIMIT = 24
"""Of trials for one failure. A release that does not resolve costs little, and counts as a quarter."""
_UNRESOLVED_WEIGHT = 0.25
_DETAIL = 160


class Tried(NamedTuple):
    pins: Pins
    outcome: Outcome
    detail: str

    def __str__(self) -> str:
        return f"{', '.join(f'{name} {version}' for name, version in self.pins)}: {self.detail}"


class Bench:
    """`command` is the user's, if they have agreed to its being run again."""

    def __init__(
        self,
        inspection: Inspection,
        diagnosis: Diagnosis,
        command: Sequence[str],
        runner: Runner,
        progress: Progress,
        is_public: Callable[[str], bool],
    ) -> None:
        self.tried: list[Tried] = []
        self.accepted: dict[str, str] = {}
        """The releases that cure the failures so far. Every later trial includes them."""
        self._inspection, self._command, self._runner, self._progress = inspection, command, runner, progress
        self._is_public = is_public
        self._loaded, self._must_load = diagnosis.loaded, list(diagnosis.loaded)
        self._before = self._by_kind(examine(inspection))
        self.remaining = set(self._before)
        """The kinds of the files' findings that the accepted releases leave."""
        self._patience = diagnosis.command.patience if diagnosis.command else None
        self._verdicts: dict[tuple[Failure, Pins], Verdict] = {}

    @staticmethod
    def _by_kind(problems: Sequence[Problem]) -> dict[object, Problem]:
        return {kind_of(problem): problem for problem in problems if problem.severity != "info"}

    def is_spent(self, failure: Failure) -> bool:
        """Whether the limit on trials is reached."""
        outcomes = (verdict.outcome for (about, _), verdict in self._verdicts.items() if about == failure)
        return sum(_UNRESOLVED_WEIGHT if outcome == "unresolved" else 1 for outcome in outcomes) >= LIMIT

    def attempt(self, failure: Failure, pins: Pins) -> Verdict | None:
        """Try what failed, and the files' checks, with these releases."""
        if (failure, pins) not in self._verdicts and not self.is_spent(failure):
            self._note(failure, pins, self._attempt(failure, pins))
        return self._verdicts.get((failure, pins))

    def accept(self, failure: Failure, pins: Pins) -> bool:
        """Take a cure, if the user's command passes with it and so does everything that loaded before."""
        self._progress.step("  Loading everything else with it")
        with self._overlay(pins) as (overlay, after):
            objection = self._command_fails(overlay, after) if failure.is_command and failure.probe else None
            objection = objection or self._first_failure(self._to_load(pins, overlay, after), overlay, after)
            if objection:
                self._note(failure, pins, Verdict("other", _gist(f"{objection.what} fails: {objection.lines[-1]}")))
                return False
            self.accepted = {name: dist.version for name, dist in overlay.moved.items()}
            self.remaining = set(self._by_kind(examine(after)))
        self._must_load += [failure.probe] if failure.probe else []
        return True

    def _to_load(self, pins: Pins, overlay: Overlay, after: Inspection) -> list[Probe]:
        """What loaded before, and the installed packages that have moved along unasked."""
        known = {*dict(pins), *self.accepted, *(probe.package for probe in self._must_load)}
        along = (overlay.moved.keys() & self._inspection.distributions.keys()) - known
        return [*self._must_load, *probes_for(along, after)]

    def _note(self, failure: Failure, pins: Pins, verdict: Verdict) -> None:
        self._verdicts[failure, pins] = verdict
        self.tried.append(Tried(pins or tuple(self.accepted.items()), verdict.outcome, verdict.detail))
        self._progress.step(f"  {self.tried[-1]}")

    @contextlib.contextmanager
    def _overlay(self, pins: Pins) -> Iterator[tuple[Overlay, Inspection]]:
        wanted = self.accepted | dict(pins)
        with overlay_with(wanted, self._inspection, self._runner.folder, self._is_public) as overlay:
            yield overlay, overlay.applied_to(self._inspection)

    def _attempt(self, failure: Failure, pins: Pins) -> Verdict:
        try:
            with self._overlay(pins) as (overlay, after):
                moved = {name: dist.version for name, dist in overlay.moved.items() if name not in self.accepted}
                verdict = self._run(failure, overlay, after) or self._check_files(overlay, after)
                return (verdict or Verdict("cured", _passes(moved, pins)))._replace(moved=moved)
        except Unreachable:
            raise
        except GpuenvError as error:
            if "No solution found" not in error.output:
                raise
            return Verdict("unresolved", "does not go with the packages that must stay")

    def _run(self, failure: Failure, overlay: Overlay, after: Inspection) -> Verdict | None:
        if not failure.probe:
            return _compared(self._command_fails(overlay, after), failure)
        # A release that merely lacks the name which failed has not passed.
        strict = failure.probe._replace(steps=tuple(Step(step.code) for step in failure.probe.steps))
        result = self._runner.alone(strict, overlay.variables(self._runner.variables))
        if result.state == "late":
            return Verdict("other", f"gives no answer in {self._runner.seconds} s")
        if result.state != "failed":
            return None
        again = failure_of(result, after, Owners(after.distributions))
        has_got_past = again.step > failure.step and excuse_for(again, result.refused, after)
        return None if has_got_past else _compared(again, failure)

    def _check_files(self, overlay: Overlay, after: Inspection) -> Verdict | None:
        """Nothing new may be wrong, nor may an error stay that yet another release of a moved package would cure."""
        for kind, problem in self._by_kind(examine(after)).items():
            earlier = self._before.get(kind)
            if not earlier:
                return Verdict("other", f"loads, but {problem.summary}")
            wants_a_release = earlier.repair and earlier.repair.packages and problem.severity == "error"
            if wants_a_release and not overlay.moved.keys().isdisjoint(problem.subjects):
                return Verdict("same", f"loads, but {problem.summary}")
        return None

    def _command_fails(self, overlay: Overlay, after: Inspection) -> Failure | None:
        if not self._command:
            return None
        variables = overlay.variables(self._runner.variables)
        outcome = run_command(self._command, variables, self._patience)
        if outcome.ok or outcome.timed_out:
            return None
        return failure_of_command(outcome, after, Owners(after.distributions))

    def _first_failure(self, probes: Sequence[Probe], overlay: Overlay, after: Inspection) -> Failure | None:
        owners = Owners(after.distributions)
        results = self._runner.all(probes, self._progress, overlay.variables(self._runner.variables))
        failed = ((failure_of(result, after, owners), result.refused) for result in results if result.state == "failed")
        return next((one for one, refused in failed if not self._is_as_before(one, refused, after)), None)

    def _is_as_before(self, failure: Failure, refused: str, after: Inspection) -> bool:
        """A package that an earlier cure took past its failure may still want a driver, say."""
        return failure.probe not in self._loaded and bool(excuse_for(failure, refused, after))


def _compared(again: Failure | None, failure: Failure) -> Verdict | None:
    if not again:
        return None
    if again.signature == failure.signature:
        return Verdict("same", "fails as before")
    return Verdict("other", _gist(f"fails otherwise: {again.lines[-1]}"))


def kind_of(problem: Problem) -> object:
    """What stays the same of a finding when a package's version changes."""
    return problem.id, problem.subjects


def _passes(moved: Mapping[str, str], pins: Pins) -> str:
    along = [f"{name} {version}" for name, version in moved.items() if name not in dict(pins)]
    return f"passes, with {', '.join(along)}" if along else "passes"


def _gist(text: str) -> str:
    return re.sub(r" \(/\S+\)", "", text)[:_DETAIL]
