"""The date and the Python that a list's own releases point to, for a new environment."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from gpuenv.clients.uv import Uv
from gpuenv.errors import Conflict, GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.dates import parse_as_of
from gpuenv.model.dating import AsOf
from gpuenv.model.lock import Locked
from gpuenv.model.requested import Requested
from gpuenv.progress import Progress
from gpuenv.rules.ranges import within
from gpuenv.solve.all_wheels import with_all_wheels
from gpuenv.solve.compiling import Resolver
from gpuenv.solve.context import Context
from gpuenv.solve.fit import fitting_stacks
from gpuenv.solve.selection import stacks_of
from gpuenv.solve.stacks import known_builds
from gpuenv.solve.workload import sources_of
from gpuenv.versions import major_minor, numbers
from gpuenv.wording import some_of

_PYTHONS = ("3.14", "3.13", "3.12", "3.11", "3.10", "3.9", "3.8")
_OLDER_ONES_TRIED = 2
_FEWEST_PINS = 3
"""With fewer, a list was not frozen on any day."""


def fitted_to_the_list(context: Context, progress: Progress) -> Context:
    """With the date of the newest pin where git gave none, and with a Python that the pins have wheels for."""
    pins = [found for found in context.situation.requirements if _is_plain_pin(found, context)]
    wants_date = not context.goal.intent.as_of and len(pins) >= _FEWEST_PINS and not context.goal.minimal
    wants_python = _is_python_free(context) and bool(pins or context.day)
    if context.goal.project or not (wants_date or wants_python):
        return context
    with tempfile.TemporaryDirectory(prefix="gpuenv-resolve-") as folder:
        progress.step("Reading the pins")
        releases = _releases(pins, context, Path(folder))
    if wants_date and 2 * len(pins) > len(context.situation.requirements):
        context = _with_date_of(releases, context)
    return _with_python_for(releases, context) if _is_python_free(context) else context


def with_older_pythons(context: Context, conflict: Conflict) -> list[Context]:
    """To try where a package that is not pinned itself had no wheel. uv's words only say whether it is worth trying."""
    own = major_minor(context.python.version)
    if context.goal.project or not _is_python_free(context) or "Python ABI tag" not in conflict.output:
        return []
    older = [python for python in _PYTHONS if numbers(python) < numbers(own)][:_OLDER_ONES_TRIED]
    return [context.with_python(python, f"Python {python}: with {own}, a package has no wheel") for python in older]


def pinned_releases(context: Context, folder: Path) -> list[Locked]:
    """Those that the user's files pin exactly, with all their wheels."""
    return _releases([pin for pin in context.situation.requirements if _is_plain_pin(pin, context)], context, folder)


def _is_plain_pin(requested: Requested, context: Context) -> bool:
    is_exact = requested.specifier.startswith("==") and "*" not in requested.specifier and not requested.marker
    is_elsewhere = requested.has_its_own_source or requested.tag  # A private name is not for PyPI to hear.
    return is_exact and bool(requested.origin) and not is_elsewhere and requested.name not in FRAMEWORK.family


def _is_python_free(context: Context) -> bool:
    return not context.goal.python and not context.situation.environment.prefix.python


def _releases(pins: Sequence[Requested], context: Context, folder: Path) -> list[Locked]:
    """With all their wheels. One that is gone or has none tells nothing."""
    situation = context.situation
    resolver = Resolver(context.wheel_target, situation.environment.prefix, folder)
    uv = Uv(situation.environment.prefix.path, situation.environ, Progress(), sources=sources_of(situation))
    try:
        return list(with_all_wheels([pin.name + pin.specifier for pin in pins], resolver, uv))
    except GpuenvError:
        return []  # Solving tells what is wrong with the index.


def _with_date_of(releases: Sequence[Locked], context: Context) -> Context:
    if not (newest := max(releases, key=lambda release: release.uploaded, default=None)) or not newest.uploaded:
        return context
    as_of = AsOf(parse_as_of(newest.uploaded).day, f"the day of its newest pin, {newest.name} {newest.version}")
    return replace(context, situation=context.situation.intending(as_of=as_of))


def _with_python_for(releases: Sequence[Locked], context: Context) -> Context:
    """The one at hand if it is as good as any, since it takes no download."""
    at_hand, wheeled = major_minor(context.python.version), {r.name: _pythons_of(r, context) for r in releases}

    def lacking(python: str) -> list[str]:
        return [name for name, pythons in wheeled.items() if pythons and python not in pythons]

    def cost(python: str) -> tuple[object, ...]:
        return not _has_a_stack(python, context), len(lacking(python)), _years_too_new(python, context.day)

    best = min((at_hand, *_PYTHONS), key=cost)
    if best == at_hand:
        return context
    if names := [name for name in lacking(at_hand) if name not in lacking(best)]:
        return context.with_python(best, f"Python {best}: {at_hand} has no wheels of the pinned {some_of(names)}")
    return context.with_python(best, f"Python {best}: the releases of {context.day} have no wheels for {at_hand}")


def _pythons_of(release: Locked, context: Context) -> set[str]:
    return {python for python in _PYTHONS if replace(context.wheel_target, python=python).best_wheel(release.wheels)}


def _has_a_stack(python: str, context: Context) -> bool:
    stacks = stacks_of([build for build in known_builds(context) if within(python, build.python)])
    return bool(fitting_stacks(stacks, context.with_python(python, "")))


def _years_too_new(python: str, day: str | None) -> int:
    """3.N comes in October of 2011 + N, and most packages have wheels for it by the April after."""
    if not day:
        return 0
    ready = date(2012 + numbers(python)[1], 4, 1)
    return max(0, -((date.fromisoformat(day) - ready).days // 365))
