"""The load step: from the findings of the files' checks to all findings."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuenv.doctor import logs
from gpuenv.doctor.examination import in_order
from gpuenv.doctor.loading.cache import Cache, Remembered
from gpuenv.doctor.loading.commands import failure_of_command, run_command
from gpuenv.doctor.loading.excuses import excuse_for
from gpuenv.doctor.loading.failures import Failure, failure_of
from gpuenv.doctor.loading.findings import with_failures
from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.probes import Probe, choose_probes, probes_for
from gpuenv.doctor.loading.retries import author_of_retry, is_outdated, retry_of
from gpuenv.doctor.loading.runner import TIMEOUT_VARIABLE, Result, Runner, running_in
from gpuenv.doctor.loading.tracebacks import read_trace
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import Problem
from gpuenv.progress import Progress
from gpuenv.wording import counted, some_of

_LEAST_PATIENCE_S = 120


class Complaint(NamedTuple):
    """The user's own failure, and how far to look."""

    command: Sequence[str] = ()
    log: str | None = None
    is_quick: bool = False
    """gpuenv itself imports nothing."""
    patience: float | None = None
    """The seconds after which the command, if it still runs, has got past its failure."""
    is_past: bool = False
    """The log dates from before a repair, so only its import is tried."""


class CommandRun(NamedTuple):
    status: int
    seconds: float

    @property
    def patience(self) -> float:
        """A later run that outlasts this has got past the failure, as a server would."""
        return _LEAST_PATIENCE_S + 5 * self.seconds


@dataclass
class Diagnosis:
    findings: list[Problem]
    was_loaded: bool = False
    loaded: list[Probe] = field(default_factory=list)
    not_loaded: dict[str, str] = field(default_factory=dict)
    """The packages that gave no answer, each with the reason."""
    failures: list[Failure] = field(default_factory=list)
    uncured: dict[Problem, Failure] = field(default_factory=dict)
    """The findings that only a trial can cure."""
    command: CommandRun | None = None
    log: str | None = None
    """The user's log, or what their command said as it failed."""


def from_files(inspection: Inspection, problems: Sequence[Problem], log: str | None = None) -> Diagnosis:
    """With nothing loaded."""
    shown = logs.seen_only_in_a_log(log, inspection, list(problems)) if log else []
    return Diagnosis([*problems, *shown], log=log)


def load(inspection: Inspection, problems: Sequence[Problem], complaint: Complaint, progress: Progress) -> Diagnosis:
    """`problems` are those that the files show."""
    is_quick = complaint.is_quick or not _can_load(inspection, problems)
    if is_quick and not complaint.command:
        return from_files(inspection, problems, None if complaint.is_past else complaint.log)
    diagnosis, owners = Diagnosis([], log=complaint.log), Owners(inspection.distributions)
    with running_in(inspection) as runner:
        if complaint.command:
            _run_command(diagnosis, complaint, inspection, owners, runner, progress)
        if not is_quick:
            diagnosis.was_loaded = True
            _load_all(diagnosis, inspection, owners, runner, progress)
            _retry(diagnosis, inspection, owners, runner, progress)
        outside = logs.outside_the_packages(diagnosis.log or "", inspection)
        found, diagnosis.uncured = with_failures([*problems, *outside], diagnosis.failures, inspection, runner)
    shown = logs.seen_only_in_a_log(diagnosis.log, inspection, found) if diagnosis.log and not complaint.is_past else []
    diagnosis.findings = in_order([*found, *shown])
    return diagnosis


def _can_load(inspection: Inspection, problems: Sequence[Problem]) -> bool:
    """Half of a change, or a Python that does not start, would fail every import for one reason."""
    return bool(inspection.environment.import_path) and all(problem.id != "change-interrupted" for problem in problems)


def load_named(names: Collection[str], inspection: Inspection, progress: Progress) -> Diagnosis:
    """Load only these distributions. The findings are their failures alone."""
    diagnosis, probes = Diagnosis([]), probes_for(names, inspection)
    if not probes:
        return diagnosis
    with running_in(inspection) as runner:
        _announce(probes, progress)
        _sort(runner.all(probes, progress), diagnosis, inspection, Owners(inspection.distributions), runner)
        diagnosis.findings, diagnosis.uncured = with_failures([], diagnosis.failures, inspection, runner)
    return diagnosis


def _announce(probes: Sequence[Probe], progress: Progress) -> None:
    progress.step(f"Loading {counted(len(probes), 'package')}: {some_of([probe.package for probe in probes], most=6)}")


def _load_all(diagnosis: Diagnosis, inspection: Inspection, owners: Owners, runner: Runner, progress: Progress) -> None:
    cache = Cache(inspection)
    known = cache.read() or Remembered(choose_probes(inspection), {}, [])
    diagnosis.loaded += (probe for probe in known.probes if known.settled.get(probe.package) == "")
    diagnosis.not_loaded |= {name: wants for name, wants in known.settled.items() if wants}
    if not (pending := [probe for probe in known.probes if probe.package not in known.settled]):
        return
    _announce(pending, progress)
    results = runner.all(pending, progress)
    _sort(results, diagnosis, inspection, owners, runner)
    cache.write(known.with_results(results, diagnosis.not_loaded, runner.folder))


def _sort(
    results: Sequence[Result], diagnosis: Diagnosis, inspection: Inspection, owners: Owners, runner: Runner
) -> None:
    """Note each result as a pass, a failure, or no answer."""
    for result in results:
        name = result.probe.package
        if result.state == "passed":
            diagnosis.loaded.append(result.probe)
        elif result.state == "late":
            diagnosis.not_loaded[name] = f"gave no answer in {runner.seconds} s ({TIMEOUT_VARIABLE} allows more)"
        elif result.state == "blocked":
            diagnosis.not_loaded[name] = f"needs {FRAMEWORK.name}"
        elif wants := excuse_for(failure := failure_of(result, inspection, owners), result.refused, inspection):
            diagnosis.not_loaded[name] = f"wants {wants}"
        else:
            diagnosis.failures.append(failure)


def _run_command(
    diagnosis: Diagnosis,
    complaint: Complaint,
    inspection: Inspection,
    owners: Owners,
    runner: Runner,
    progress: Progress,
) -> None:
    progress.step("Running your command")
    started = time.monotonic()
    outcome = run_command(complaint.command, runner.variables, complaint.patience, progress.output)
    diagnosis.command = CommandRun(outcome.status or 0, time.monotonic() - started)
    if outcome.status:
        diagnosis.failures.append(failure_of_command(outcome, inspection, owners))
        diagnosis.log = "\n".join(filter(None, (diagnosis.log, outcome.stdout, outcome.stderr)))


def _retry(diagnosis: Diagnosis, inspection: Inspection, owners: Owners, runner: Runner, progress: Progress) -> None:
    """Repeat the import that the user's traceback shows. A command that fails in it can then be tried through it."""
    own = next((failure for failure in diagnosis.failures if failure.is_command), None)
    trace = own.trace if own else read_trace(diagnosis.log or "")
    probe, quoted = retry_of(trace, owners), author_of_retry(trace, owners)
    if not probe or (quoted and (own or is_outdated(trace, inspection.distributions[quoted]))):
        return
    if not (again := _outcome_of(probe, diagnosis, inspection, owners, runner, progress)):
        return
    if not own and again not in diagnosis.failures:
        diagnosis.failures.append(_as_logged(again, quoted))
    elif own and again.signature == own.signature:
        diagnosis.failures[diagnosis.failures.index(own)] = replace(own, probe=again.probe, step=again.step)


def _as_logged(again: Failure, quoted: str | None) -> Failure:
    """The repeated statement leaves out the package that it was taken from."""
    if not quoted:
        return replace(again, is_from_a_log=True)
    entered = (name for name in again.chain if name not in (quoted, again.lacking))
    return replace(again, chain=(quoted, *entered), quoted=quoted, is_from_a_log=True)


def _outcome_of(
    probe: Probe, diagnosis: Diagnosis, inspection: Inspection, owners: Owners, runner: Runner, progress: Progress
) -> Failure | None:
    statement = f"`{probe.steps[0].code}`"
    if seen := next((failure for failure in diagnosis.failures if failure.what == statement), None):
        return seen
    progress.step(f"Trying {statement} again")
    alone = Diagnosis([])
    _sort([runner.alone(probe)], alone, inspection, owners, runner)
    return next(iter(alone.failures), None)
