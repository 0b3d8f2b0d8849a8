"""Pins that cannot be had here give way to the nearest release, where the user has agreed to that."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.notes import Relaxation
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import has_ceiling, without_ceiling
from gpuenv.solve.context import Context, Loosening


def loosenable(names: Iterable[str], context: Context, moved: Iterable[str] = ()) -> Requested | None:
    """The one pin among these packages, besides those that have moved already.

    Of two pins that are at odds as they were written, gpuenv cannot tell which should yield.
    """
    named = set(names) - set(FRAMEWORK.family)
    unmoved = named - set(moved) or named
    pins = [found for found in context.situation.requirements if found.name in unmoved and _may_yield(found)]
    limited = [pin for pin in pins if has_ceiling(pin.releases)] if len(unmoved) > 1 else pins
    is_clear = len({pin.name for pin in limited}) == 1 and not context.goal.project
    return max(limited, key=lambda pin: has_ceiling(pin.releases)) if is_clear else None


def _may_yield(requested: Requested) -> bool:
    return not (requested.location or requested.file or requested.hashes)


def to_later_releases(pin: Requested, why: str) -> Loosening | None:
    """None if it allows them already."""
    return Loosening(why, without_ceiling(pin.releases)) if has_ceiling(pin.releases) else None


def with_loosened(context: Context, loosened: Mapping[str, Loosening]) -> Context:
    """The intent keeps the pins as they were written."""
    situation, relaxed = context.situation, {found.name: found for found in context.notes.relaxed}
    requirements = []
    for found in situation.requirements:
        if not (loosening := loosened.get(found.name)) or not _may_yield(found):
            requirements.append(found)
            continue
        relaxed.setdefault(found.name, Relaxation(found.name, str(found), None, loosening.why))
        if loosening.specifier is not None:
            reason = f"{found.provenance}, loosened"
            requirements.append(replace(found, specifier=loosening.specifier, ranges=(), origin="", reason=reason))
    goal = replace(situation.goal, requirements=tuple(requirements))
    notes = context.notes._replace(relaxed=tuple(relaxed.values()))
    return replace(context, situation=replace(situation, goal=goal), notes=notes) if loosened else context
