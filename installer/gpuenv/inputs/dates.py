"""The date of a list of requirements."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

from gpuenv import processes
from gpuenv.errors import Refusal
from gpuenv.model.dating import NOW, AsOf

_STILL_CURRENT = timedelta(days=1)


def parse_as_of(text: str) -> AsOf:
    """`now`, or a day. A month or a year stands for its last day."""
    if text.strip().lower() in (NOW, "today"):
        return AsOf(NOW, "--as-of", is_named=True)
    found = re.fullmatch(r"([12]\d{3})(?:[-/.](\d{1,2})(?:[-/.](\d{1,2}))?)?", text.strip(), re.ASCII)
    try:
        day = _last_day_of(*(int(part) for part in found.groups() if part)) if found else None
    except ValueError:
        day = None
    if not day:
        raise Refusal(f"--as-of {text!r} is not a date", "Write it as 2023-12-15, or say `now`.")
    return AsOf(_unless_current(day), "--as-of", is_named=True)


def _last_day_of(year: int, month: int = 12, day: int | None = None) -> date:
    if day is not None:
        return date(year, month, day)
    return (date(year, month, 28) + timedelta(days=4)).replace(day=1) - timedelta(days=1)


def _unless_current(day: date) -> str:
    return NOW if day >= date.today() - _STILL_CURRENT else day.isoformat()


def date_in_git(files: Sequence[Path], environ: Mapping[str, str]) -> AsOf | None:
    """The newest of these files' dates. None if one of them lies outside git."""
    dates = [_of_file(file, environ) for file in files]
    known = [found for found in dates if found]
    return max(known, key=lambda found: found.day) if known and len(known) == len(dates) else None


def _of_file(file: Path, environ: Mapping[str, str]) -> AsOf | None:
    # A repository's own settings must not run a program of its choice.
    git = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", "-C", str(file.parent)]
    variables = {name: value for name, value in environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}

    def ask(*arguments: str) -> str | None:
        outcome = processes.run([*git, *arguments], timeout=10, environ=variables)
        return outcome.stdout.strip() if outcome.ok else None

    if not (day := ask("log", "-1", "--no-show-signature", "--format=%cs")):
        return None
    if ask("status", "--porcelain", "--ignored", "--", file.name) != "":
        return AsOf(NOW, f"{file.name} has uncommitted changes")
    return AsOf(_unless_current(date.fromisoformat(day)), f"the last commit of the repository that holds {file.name}")
