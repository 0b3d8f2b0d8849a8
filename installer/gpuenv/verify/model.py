"""A stage's result, and what every stage works with."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from gpuenv import processes
from gpuenv.backends import backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.facts.inspection import Inspection
from gpuenv.model.state import State

LaunchMode = Literal["auto", "never", "required"]
BUSY = ("out of memory", "OutOfMemory", "OUT_OF_MEMORY", "_ALLOC_FAILED", "busy or unavailable", "DevicesUnavailable")
"""What a package says of a card that others have filled or hold, which is no fault of the environment."""


@dataclass(frozen=True)
class StageResult:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float = field(default=0.0, compare=False)


def timed(started: float, stage: StageResult) -> StageResult:
    """The stage with the time since `started`, a reading of the monotonic clock."""
    return replace(stage, seconds=round(time.monotonic() - started, 2))


def all_passed(stages: Iterable[StageResult]) -> bool:
    """A stage that was skipped did not fail."""
    return all(stage.status != "failed" for stage in stages)


@dataclass(frozen=True)
class Trial:
    """One verification of one environment."""

    inspection: Inspection
    state: State
    environ: Mapping[str, str]
    """The activation's variables, with empty caches."""
    folder: Path
    keeps_bytecode: bool = False
    """Children write bytecode only after a change, so that the user's first import need not compile it again."""

    @property
    def backend(self) -> Backend:
        return backend_named(self.state.backend)

    def child(self, script: Path, arguments: Sequence[str], timeout: float) -> processes.Outcome:
        """Run in the environment's Python."""
        command: list[str | Path] = [
            self.inspection.prefix.interpreter,
            "-I" if self.keeps_bytecode else "-IB",
            script,
            *arguments,
        ]
        return processes.run(command, timeout=timeout, environ=self.environ, cwd=self.folder)

    def ask(self, script: Path, job: Mapping[str, object], timeout: float) -> dict[str, Any]:
        """The child's JSON report. If it hung or crashed instead, `error` says so."""
        outcome = self.child(script, [json.dumps(job)], timeout)
        reports = [line for line in outcome.stdout.splitlines() if line.startswith('{"')]
        if outcome.ok and reports:
            return dict(json.loads(reports[-1]))
        return {"error": f"there was no answer within {timeout:.0f} s" if outcome.timed_out else outcome.complaint()}
