"""Run probes in children, side by side, each from the state in which a user's program starts."""

import contextlib
import json
import math
import os
import re
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any, Literal, NamedTuple

from gpuenv import processes
from gpuenv.doctor.loading.probes import Probe
from gpuenv.errors import Refusal
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.progress import Progress
from gpuenv.verify.scratch import scratch_folder
from gpuenv.verify.stages import MODEST_MEMORY

CHILD = Path(__file__).with_name("load_child.py")
TIMEOUT_VARIABLE = "GPUENV_LOAD_TIMEOUT"
_TIMEOUT_S = 120
_POLL_S = 0.01
_MOST_AT_ONCE = 8  # Each may take a gigabyte.
_OUTPUT_KEPT = 1 << 16
# JITs must really build, and one that is killed at its deadline must leave no lock in the user's cache.
_CACHE_FOLDERS = ("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR")
_THE_LOADERS = re.compile("undefined symbol|cannot open shared object file")
_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", **MODEST_MEMORY}


class Result(NamedTuple):
    probe: Probe
    state: Literal["passed", "failed", "late", "blocked", "stopped"]
    """`blocked` waits for a framework that does not load. `stopped` has reached the framework, and is yet to go on."""
    step: int = 0
    traceback: str = ""
    output: str = ""
    status: int = 0
    refused: str = ""
    """What it wanted, and a child is not given."""
    files: Sequence[str] = ()
    libraries: Sequence[str] = ()


def variables_for(inspection: Inspection) -> dict[str, str]:
    """As the environment's programs see them, with its own programs first on PATH."""
    variables, folder = dict(inspection.variables), str(inspection.prefix.interpreter.parent)
    path = variables.get("PATH", os.defpath)
    if not inspection.state or folder not in path.split(os.pathsep):
        variables["PATH"] = os.pathsep.join((folder, path))
    return variables


def _patience(environ: Mapping[str, str]) -> int:
    text = environ.get(TIMEOUT_VARIABLE) or str(_TIMEOUT_S)
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 10**6:
            return math.ceil(float(text))
    raise Refusal(f"{TIMEOUT_VARIABLE} is {text!r}", "Set it to a number of seconds, or unset it.")


class Runner:
    """The children of one command. They share the bytecode that they compile, and nothing else."""

    def __init__(self, inspection: Inspection, folder: Path) -> None:
        self.folder, self.variables = folder, variables_for(inspection)
        self.seconds = _patience(inspection.situation.environ)
        self._python = inspection.prefix.interpreter
        self._sites = tuple({str(dist.info.parent) for dist in inspection.distributions.values()})
        self._settings = {name: each.value for name, each in inspection.recipes.load_variable.items()} | _SETTINGS
        self._turns = BoundedSemaphore(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE))

    def alone(self, probe: Probe, variables: Mapping[str, str] | None = None, stops_at: str = "") -> Result:
        """In a Python of its own."""
        job = self._job(probe, stops_at=stops_at)
        with self._turns, self._start(job, variables, self.seconds) as child:
            outcome = child.wait()
        result = _read(job, probe, outcome.status)
        return result._replace(output=result.output or outcome.stderr)

    def all(
        self, probes: Sequence[Probe], progress: Progress, variables: Mapping[str, str] | None = None
    ) -> list[Result]:
        """In the order of the probes."""
        framework = next((probe for probe in probes if probe.package == FRAMEWORK.name), None)
        with processes.side_by_side() as pool:
            if framework and probes[1:]:
                results = self._around(framework, probes, pool, variables)
            else:
                results = pool.map(lambda probe: self.alone(probe, variables), probes)
            done: dict[Probe, Result] = {}
            for result in results:
                done[result.probe] = result
                progress.count("packages", len(done), len(probes))
        return [done[probe] for probe in probes]

    def _around(
        self, framework: Probe, probes: Sequence[Probe], pool: Executor, variables: Mapping[str, str] | None
    ) -> Iterator[Result]:
        """Importing the framework takes longest, so the packages that start by importing it go on in forks of one."""
        queue = Path(tempfile.mkdtemp(dir=self.folder))
        job, others = self._job(framework, queue=str(queue)), [probe for probe in probes if probe != framework]
        with self._start(job, variables, self.seconds * len(probes)) as server:
            stopped = []
            for result in pool.map(lambda probe: self.alone(probe, variables, FRAMEWORK.name), others):
                if result.state == "stopped":
                    stopped.append(result)
                else:
                    yield result
            yield (base := self._await(job, framework, server))
            if base.state != "passed":
                yield from (Result(result.probe, "blocked") for result in stopped)
                return
            for group in pool.map(lambda g: self._go_on(g, queue, server, variables), self._groups(stopped, base)):
                yield from group

    def _groups(self, stopped: list[Result], base: Result) -> list[tuple[bool, list[Probe]]]:
        """Each with whether it may be forked: not if it has loaded a library that the framework would not."""
        groups, dependencies = [], []
        for result in stopped:
            may_fork = not any(file.startswith(self._sites) for file in {*result.libraries} - {*base.libraries})
            if may_fork and result.probe.is_dependency:
                dependencies.append(result.probe)
            else:
                groups.append((may_fork, [result.probe]))
        return [(True, dependencies), *groups] if dependencies else groups

    def _go_on(
        self, group: tuple[bool, list[Probe]], queue: Path, server: processes.Child, variables: Mapping[str, str] | None
    ) -> list[Result]:
        """A failure that forking may have caused is tried again in a Python of its own."""
        may_fork, probes = group
        if not may_fork:
            return [self.alone(probes[0], variables)]
        together = probes[0]._replace(steps=tuple(step for probe in probes for step in probe.steps))
        result = self._forked(together, queue, server)
        if result.state == "passed" or (result.state == "late" and not probes[1:]):
            return [result._replace(probe=probe) for probe in probes]
        if not probes[1:]:
            return [result if _THE_LOADERS.search(result.traceback) else self.alone(probes[0], variables)]
        return [one for probe in probes for one in self._go_on((True, [probe]), queue, server, variables)]

    def _forked(self, probe: Probe, queue: Path, server: processes.Child) -> Result:
        job = self._job(probe)
        with self._turns:
            (queue / job.name).symlink_to(job)
            deadline = time.monotonic() + self.seconds + 1
            while not (job / "status").exists() and server.status is None and time.monotonic() < deadline:
                time.sleep(_POLL_S)
        if not (job / "status").exists():
            return Result(probe, "late" if server.status is None else "failed")
        status = os.waitstatus_to_exitcode(int((job / "status").read_text()))
        return _read(job, probe, None if status == -signal.SIGALRM else status)

    def _await(self, job: Path, probe: Probe, server: processes.Child) -> Result:
        deadline = time.monotonic() + self.seconds
        while _report(job).get("state") != "passed" and server.status is None and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return _read(job, probe, server.status)

    def _job(self, probe: Probe, stops_at: str = "", queue: str = "") -> Path:
        job = Path(tempfile.mkdtemp(dir=self.folder))
        facts = {"steps": probe.steps, "extensions": probe.extensions, "stops_at": stops_at, "queue": queue}
        shared = {"seconds": self.seconds, "read_only": self._sites, "bytecode": str(self.folder / "bytecode")}
        (job / "job.json").write_text(json.dumps(facts | shared))
        return job

    def _start(self, job: Path, variables: Mapping[str, str] | None, seconds: int) -> processes.Child:
        (job / "empty").mkdir()
        caches = dict.fromkeys(_CACHE_FOLDERS, str(job / "cache"))
        environ = {**(variables or self.variables), **caches, **self._settings}
        return processes.Child([self._python, CHILD, job], timeout=seconds, environ=environ, cwd=job / "empty")


def _report(job: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((job / "report.json").read_bytes()))
    except (OSError, ValueError):
        return {}


def _read(job: Path, probe: Probe, status: int | None) -> Result:
    """A child that ended in mid-step has crashed, or was ended by the package."""
    report = _report(job)
    if report.get("state", "running") == "running":
        report["state"] = "late" if status is None else "failed"
        # An extension module that is imported out of turn may well crash.
        if status is not None and (report.get("step") == len(probe.steps) or (not status and "step" in report)):
            report["state"] = "passed"
    output = b""
    with contextlib.suppress(OSError), (job / "output").open("rb") as stream:
        stream.seek(max(os.fstat(stream.fileno()).st_size - _OUTPUT_KEPT, 0))
        output = stream.read()
    return Result(probe, output=output.decode(errors="replace"), status=status or 0, **report)


@contextlib.contextmanager
def running_in(inspection: Inspection) -> Iterator[Runner]:
    """A runner for this environment, whose files are gone afterwards."""
    with scratch_folder("load") as folder:
        yield Runner(inspection, folder)
