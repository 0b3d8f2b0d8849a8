"""The `gpuenv` command: choose a subcommand, and turn every failure into a message and an exit status."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from gpuenv.cli.choosing import aimed, flags_naming_it
from gpuenv.cli.own_copy import hold_own_copy
from gpuenv.cli.parser import build_parser
from gpuenv.cli.terminal import show
from gpuenv.errors import GpuenvError
from gpuenv.host.supported import refuse_other_systems, this_platform
from gpuenv.journal import report
from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
from gpuenv.records import SCHEMA


def _interrupt(_signal: int, _frame: object) -> NoReturn:
    """The first one counts. Any further one would only cut the rollback short."""
    for number in PLATFORM.STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _prepare_process() -> None:
    # A closed terminal or a scheduler's signal must roll back and end the children, as Ctrl-C does.
    for number in PLATFORM.STOP_SIGNALS:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


def main(arguments: Sequence[str] | None = None) -> int:
    """The entry point. Returns the exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    _prepare_process()
    hold_own_copy(arguments)
    options = argparse.Namespace()
    try:
        if not {"-h", "--help", "--version"} & set(arguments[:1]):
            refuse_other_systems(*this_platform())
        parser = build_parser(arguments[:1])
        if not arguments:
            parser.print_help(sys.stderr)
        options = parser.parse_args(arguments)
        options.words = arguments  # For advice that repeats the command.
        if options.verbose:
            from gpuenv.processes import OBSERVERS

            OBSERVERS.append(_echo)
        status = int(options.run(options))
        sys.stdout.flush()
        _print_remarks()
        return status
    except GpuenvError as error:
        error.hint = aimed(error.hint, flags_naming_it(options))
        return _fail(arguments, error, error.exit_code)
    except KeyboardInterrupt:
        return _fail(
            arguments, GpuenvError("interrupted", "" if report.STANDING else "Any unfinished change was reversed."), 130
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(
            arguments,
            GpuenvError(f"{place}{error.strerror or error}", "Check the path, its permissions and the free space."),
            1,
        )
    except Exception as error:
        if os.environ.get("GPUENV_DEBUG"):
            raise
        hint = "This is a fault in gpuenv. Please report it, with the output of the same command under GPUENV_DEBUG=1."
        return _fail(arguments, GpuenvError(f"unexpected {type(error).__name__}: {error}", hint), 1)


def _echo(command: Sequence[object]) -> None:
    print(f"+ {without_credentials(PLATFORM.join_command(list(map(str, command))))}", file=sys.stderr, flush=True)


def _print_remarks() -> None:
    while report.REMARKS:
        show(f"warning: {report.REMARKS.pop(0)}", sys.stderr)


def _fail(arguments: Sequence[str], error: GpuenvError, status: int) -> int:
    hint = error.hint
    if report.STANDING:
        hint = (
            f"The {report.STANDING[-1]} itself is complete, and stands. "
            f"{hint.replace('The environment is as it was.', '')}"
        )
    error.message, error.hint = without_credentials(error.message), without_credentials(hint.strip())
    _print_remarks()

    own = list(arguments[: arguments.index("--")] if "--" in arguments else arguments)
    if own[:1] != ["run"] and ("--json" in own or "--format=json" in own or "--format json" in " ".join(own)):
        said = {"error": error.message, "hint": error.hint, "culprits": error.culprits, "next": error.next_command}
        print(json.dumps({"schema": SCHEMA, "ok": False, **said}, indent=2))
    show(f"error: {error}", sys.stderr)
    return status
