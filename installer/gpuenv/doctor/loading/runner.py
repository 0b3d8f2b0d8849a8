"""Run probes in children, side by side, each from the state in which a user's program starts."""

import contextlib
import json
import math
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from pathlib import Path
from typing import Any, Literal, NamedTuple

from gpuenv import processes
from gpuenv.doctor.loading.probes import Probe
from gpuenv.environment.bytecode import BytecodeCache
from gpuenv.errors import Refusal
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.platform import PLATFORM
from gpuenv.progress import Progress
from gpuenv.verify.scratch import scratch_folder
from gpuenv.verify.stages import MODEST_MEMORY

CHILD = Path(__file__).with_name("load_child.py")
TIMEOUT_VARIABLE = "GPUENV_LOAD_TIMEOUT"
_TIMEOUT_S = 120
_POLL_S = 0.01
_MOST_AT_ONCE = 8  # Each may take a gigabyte.
_MOST_DEPENDENCIES_APART = 4
_OUTPUT_KEPT = 1 << 16
# JITs must really build, and one that is killed at its deadline must leave no lock in the user's cache.
_CACHE_FOLDERS = ("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR")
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


class _Server(NamedTuple):
    """The child that imports the framework, and then forks for each job in its queue."""

    child: processes.Child
    queue: Path
    base: "Future[Result]"
    variables: Mapping[str, str] | None


def _sharing_children(probes: Sequence[Probe], cores: int) -> list[list[Probe]]:
    """Many dependencies are loaded after the framework and one another, as the package that brought them would.

    They get half of the cores, with a child on each.
    """
    dependencies, children = [probe for probe in probes if probe.is_dependency], max(cores // 2, 1)
    return [dependencies[n::children] for n in range(children)] if len(dependencies) > _MOST_DEPENDENCIES_APART else []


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
        self._python, self._distributions = inspection.prefix.interpreter, inspection.distributions
        self._sites = tuple({str(dist.info.parent) for dist in inspection.distributions.values()})
        self._settings = {name: each.value for name, each in inspection.recipes.load_variable.items()} | _SETTINGS
        self._bytecode = BytecodeCache(inspection.prefix.python or "", inspection.distributions.values())
        self._cached, self._compiled = self._bytecode.folders, folder / "compiled"
        self._compiled.mkdir(exist_ok=True)
        self._cores = min(PLATFORM.usable_cpus(), _MOST_AT_ONCE)
        self._is_ending = False

    def alone(self, probe: Probe, variables: Mapping[str, str] | None = None, stops_at: str = "") -> Result:
        """In a Python of its own."""
        if self._is_ending:
            return Result(probe, "late")
        job = self._job(probe, stops_at=stops_at)
        with self._start(job, variables, self.seconds) as child:
            outcome = child.wait()
        result = _read(job, probe, outcome.status)
        return result._replace(output=result.output or outcome.stderr)

    def all(
        self, probes: Sequence[Probe], progress: Progress, variables: Mapping[str, str] | None = None
    ) -> list[Result]:
        """In the order of the probes."""
        framework = next((probe for probe in probes if probe.package == FRAMEWORK.name), None)
        with processes.side_by_side(self._cores) as pool, self._ending():
            if framework and probes[1:] and PLATFORM.CAN_FORK:
                results = self._around(framework, probes, pool, variables)
            else:
                results = pool.map(lambda probe: self.alone(probe, variables), probes)
            done: dict[Probe, Result] = {}
            for result in results:
                done[result.probe] = result
                progress.count("packages", len(done), len(probes))
        return [done[probe] for probe in probes]

    def keep_bytecode(self) -> None:
        """Give what the children compiled to the machine's cache."""
        self._bytecode.keep_compiled(self._compiled)

    @contextlib.contextmanager
    def _ending(self) -> Iterator[None]:
        """After Ctrl-C, a thread that is at work must start no further child."""
        try:
            yield
        except BaseException:
            self._is_ending = True
            raise

    def _around(
        self, framework: Probe, probes: Sequence[Probe], pool: Executor, variables: Mapping[str, str] | None
    ) -> Iterator[Result]:
        """Importing the framework takes longest, so the packages that start by importing it go on in forks of one.

        The pool takes its work in order. The longest goes first, so that no core is left to finish alone.
        """
        queue, groups = Path(tempfile.mkdtemp(dir=self.folder)), _sharing_children(probes, self._cores)
        placed = {framework}.union(*groups)
        apart = sorted((probe for probe in probes if probe not in placed), key=self._size, reverse=True)
        job = self._job(framework, queue=str(queue))
        with self._start(job, variables, self.seconds * (len(probes) + 1)) as child:
            base = pool.submit(self._await, job, framework, child)
            server = _Server(child, queue, base, variables)
            starts = [pool.submit(self.alone, probe, variables, FRAMEWORK.name) for probe in apart]
            together = [pool.submit(self._together, group, server) for group in groups]
            singles = [pool.submit(self._go_on, start, server) for start in starts]
            yield from (future.result() for future in as_completed([base, *singles]))
            yield from (result for future in together for result in future.result())

    def _size(self, probe: Probe) -> int:
        dist = self._distributions.get(probe.package)
        return len(dist.record) if dist else 0

    def _go_on(self, start: "Future[Result]", server: _Server) -> Result:
        """A fork stands for a clean start only if nothing was loaded so far that the framework would not load."""
        result = start.result()
        probe = result.probe
        if result.state != "stopped":
            return result
        if (base := server.base.result()).state != "passed":
            return Result(probe, "blocked")
        if any(file.startswith(self._sites) for file in {*result.libraries} - {*base.libraries}):
            return self.alone(probe, server.variables)
        return self._together([probe], server)[0]

    def _together(self, probes: list[Probe], server: _Server) -> list[Result]:
        """One after another in one fork. If one ends that fork, the rest go on in another."""
        if not probes or server.base.result().state != "passed":
            return [Result(probe, "blocked") for probe in probes]
        jobs = [self._job(probe) for probe in probes[1:]]
        jobs.insert(0, self._job(probes[0], then=jobs))
        status = self._fork(jobs[0], server)
        begun = max(1, sum(bool(_report(job)) for job in jobs))
        results = [_read(job, probe, status) for job, probe in zip(jobs[:begun], probes, strict=False)]
        confirmed = [self._confirmed(result, server, result is results[0]) for result in results]
        return [*confirmed, *self._together(probes[begun:], server)]

    def _confirmed(self, result: Result, server: _Server, was_first: bool) -> Result:
        """A failure that forking or a neighbour may have caused is tried again in a Python of its own.

        Neither takes a file away, but a neighbour may have loaded another library of the same name.
        """
        if result.state != "failed" or "cannot open shared object file" in result.traceback:
            return result
        if was_first and "undefined symbol" in result.traceback:
            return result
        return self.alone(result.probe, server.variables)

    def _fork(self, job: Path, server: _Server) -> int | None:
        """The fork's exit status. None where its deadline has passed."""
        (server.queue / job.name).symlink_to(job)
        while not (job / "status").exists() and server.child.status is None and not server.child.is_overdue:
            time.sleep(_POLL_S)
        if not (job / "status").exists():
            return server.child.status
        return int(status) if (status := (job / "status").read_text()) else None

    def _await(self, job: Path, probe: Probe, server: processes.Child) -> Result:
        deadline = time.monotonic() + self.seconds
        while _report(job).get("state") != "passed" and server.status is None and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return _read(job, probe, server.status)

    def _job(self, probe: Probe, stops_at: str = "", queue: str = "", then: Sequence[Path] = ()) -> Path:
        job = Path(tempfile.mkdtemp(dir=self.folder))
        facts: dict[str, object] = {
            "steps": probe.steps,
            "extensions": probe.extensions,
            "stops_at": stops_at,
            "queue": queue,
        }
        shared = {
            "seconds": self.seconds,
            "read_only": self._sites,
            "host_name": PLATFORM.host_name(),
            "compiled": str(self._compiled),
            "cached": self._cached,
        }
        facts["then"] = list(map(str, then))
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
    return Result(probe, output=PLATFORM.decode_output(output), status=status or 0, **report)


@contextlib.contextmanager
def running_in(inspection: Inspection) -> Iterator[Runner]:
    """A runner for this environment, whose files are gone afterwards."""
    with scratch_folder("load") as folder:
        runner = Runner(inspection, folder)
        yield runner
        runner.keep_bytecode()
