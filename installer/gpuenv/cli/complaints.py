"""The flags that say how far `doctor` and `fix` look, and what went wrong for the user."""

import argparse
from pathlib import Path

from gpuenv.doctor import logs
from gpuenv.doctor.loading.diagnosis import Complaint
from gpuenv.errors import Refusal
from gpuenv.privacy import without_credentials
from gpuenv.textfiles import read_user_text


def add_complaint(parser: argparse.ArgumentParser) -> None:
    """Add `--quick`, `--error` and `-- COMMAND`."""
    parser.add_argument("--quick", action="store_true", help="read files only, and import nothing")
    parser.add_argument("--error", metavar="FILE", help="a log to explain; - reads standard input")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...", help="your failing command")


def complaint_of(options: argparse.Namespace) -> Complaint:
    """A stray word is never run as a command."""
    words = options.command
    if words and words[0] != "--":
        hint = "Name an environment with --env, a log with --error, or a command after --."
        raise Refusal(f"unrecognized arguments: {without_credentials(' '.join(words))}", hint)
    if words and not any(words[1:2]):
        raise Refusal("no command to run", "Give one after --, as in `gpuenv doctor -- python app.py`.")
    log = None
    if options.error is not None:
        log = read_user_text(Path("/dev/stdin" if options.error == "-" else options.error), logs.LIMIT_MB)
    return Complaint(words[1:], log, options.quick)
