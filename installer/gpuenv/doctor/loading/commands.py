"""Run the user's own command in the environment."""

import shutil
from collections.abc import Callable, Mapping, Sequence

from gpuenv import processes
from gpuenv.doctor.loading.failures import Failure, attributed
from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.tracebacks import read_trace
from gpuenv.errors import Refusal
from gpuenv.facts.inspection import Inspection


def run_command(
    command: Sequence[str],
    variables: Mapping[str, str],
    timeout: float | None = None,
    on_line: Callable[[str], None] | None = None,
) -> processes.Outcome:
    """In the user's folder, with no input. A crash leaves a traceback."""
    if not shutil.which(command[0], path=variables.get("PATH")):
        raise Refusal(
            f"cannot run {command[0]!r}: there is no such program", "Check its name, and that it is installed."
        )
    environ = {"PYTHONDONTWRITEBYTECODE": "1", **variables, "PYTHONFAULTHANDLER": "1"}
    return processes.run(command, timeout=timeout, environ=environ, on_stderr_line=on_line)


def said_by(outcome: processes.Outcome) -> str:
    """Some programs print their traceback on standard output."""
    if "Traceback" in outcome.stdout and "Traceback" not in outcome.stderr:
        return outcome.stdout
    return outcome.stderr.strip() or outcome.stdout


def failure_of_command(outcome: processes.Outcome, inspection: Inspection, owners: Owners) -> Failure:
    """For a command that did not succeed."""
    trace = read_trace(said_by(outcome))
    failure = Failure("your command", trace, status=outcome.status or 1, is_command=True)
    return attributed(failure, inspection, owners)
