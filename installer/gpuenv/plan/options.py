"""Rank every stack together with the variants that it gives the GPU packages."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import follow, matches
from gpuenv.errors import Conflict
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.model.prefix import Interpreter
from gpuenv.plan.asks import Learnt, Pick
from gpuenv.plan.candidates import bare_stacks, brings_framework, fitting_stacks, framework_stacks, with_nearest
from gpuenv.plan.explanations import newer_variants, no_variant, nothing_together
from gpuenv.plan.fit import stack_misfits
from gpuenv.plan.picking import Picker
from gpuenv.plan.planner import Setting
from gpuenv.plan.reading import Reading, read_wishes
from gpuenv.privacy import expanded
from gpuenv.rules.ranges import could_meet, tag_fits, within
from gpuenv.versions import major_minor, major_of

_OTHER_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10")


class Cost(NamedTuple):
    """Lower is better, and each part outweighs all later ones."""

    broken: int
    """Installed packages that would stop working."""
    unserved: int
    """Dependencies that have no variant here."""
    replaced: int
    """Installed GPU packages that must become another variant."""
    compiled: int
    unexpected: int
    """Packages whose newest release is known to go with another release of the framework."""
    undescribed: bool
    """The user's files describe another runtime."""
    foreign_code: bool
    moves_framework: bool
    age: int


@dataclass(frozen=True)
class Option:
    setting: Setting
    reading: Reading
    stack: Stack
    picks: tuple[Pick, ...]
    cost: Cost

    @property
    def group(self) -> tuple[object, ...]:
        """Options of one group differ only in what the packages' own metadata can decide."""
        runtime, cost = self.stack.runtime, self.cost
        chosen = tuple((pick.ask.name, id(pick.variant)) for pick in self.picks if pick.ask.named)
        return major_of(runtime.version), bool(self.stack.build), cost.broken, cost.unserved, cost.replaced, chosen


def rank_options(setting: Setting, learnt: Learnt) -> list[Option]:
    """Best first. A new environment takes another Python where nothing fits the one at hand."""
    situation = setting.situation
    try:
        return _ranked(setting, learnt)
    except Conflict:
        if situation.request.python or situation.environment.prefix.python:
            raise
        if not (rankings := list(_with_other_pythons(setting, learnt))):
            raise
        return min(rankings, key=lambda options: options[0].cost)


def _with_other_pythons(setting: Setting, learnt: Learnt) -> Iterator[list[Option]]:
    for version in _OTHER_PYTHONS:
        reason = f"Python {version}: nothing fits Python {setting.python.version}"
        notes, needs = (
            setting.notes._replace(reasons=(*setting.notes.reasons, reason)),
            replace(setting.needs, python=version),
        )
        with contextlib.suppress(Conflict):
            yield _ranked(setting._replace(python=Interpreter(version), needs=needs, notes=notes), learnt)


def _ranked(setting: Setting, learnt: Learnt) -> list[Option]:
    if setting.situation.request.nearest:
        setting = with_nearest(setting, read_wishes(setting, learnt))
    reading, picker = read_wishes(setting, learnt), Picker(setting, learnt)
    for ask in reading.asks:
        if ask.named and not picker.candidates(ask):
            raise no_variant(ask, setting)
    stacks = _stacks(setting, reading, picker)
    picked = [(stack, [picker.pick(ask, stack) for ask in reading.asks]) for stack in stacks]
    options = [
        Option(setting, reading, stack, tuple(filter(None, picks)), _cost(picker, reading, stack, picks))
        for stack, picks in picked
        if all(pick or not ask.named for ask, pick in zip(reading.asks, picks, strict=True))
    ]
    if not options:
        raise nothing_together(picker, [ask for ask in reading.asks if ask.named], stacks)
    return sorted(options, key=lambda option: option.cost)


def _stacks(setting: Setting, reading: Reading, picker: Picker) -> list[Stack]:
    carried = any(
        all(v.carries_framework for v in picker.candidates(ask))
        for ask in reading.asks
        if ask.named and not ask.settled
    )
    if carried and not setting.situation.request.adding:
        builds = FRAMEWORK.builds(setting.targets.backend.name, setting.needs.machine, setting.situation.recipes)
        return fitting_stacks((Stack(build.runtime) for build in builds), setting)
    if brings_framework(setting, reading, picker.learnt):
        return framework_stacks(setting, reading, picker.learnt)
    return bare_stacks(setting)


def _cost(picker: Picker, reading: Reading, stack: Stack, picks: list[Pick | None]) -> Cost:
    setting, made = picker.setting, list(filter(None, picks))
    lacking = [ask for ask, pick in zip(reading.asks, picks, strict=True) if not pick]
    named = [pick for pick in made if pick.ask.named and not pick.kept]
    faults = stack_misfits(
        stack, replace(setting.needs.alone(), demands=standing_demands(setting, made)), setting.situation.recipes
    )
    broken = sum(misfit.constraint == "packages" for misfit in faults)
    return Cost(
        broken=broken + sum(ask.settled for ask in lacking),
        unserved=sum(not ask.settled for ask in lacking),
        replaced=sum(pick.ask.settled and not pick.kept and not pick.ask.named for pick in made),
        compiled=sum(pick.compiles for pick in made),
        unexpected=sum(not _is_expected(pick, stack) for pick in named),
        undescribed=not is_described(stack, reading, setting),
        foreign_code=len(faults) > broken,
        moves_framework=_moves(setting, stack),
        age=sum(len(newer_variants(picker, pick)) for pick in named),
    )


def standing_demands(setting: Setting, picks: Iterable[Pick]) -> dict[str, str]:
    """What installed packages demand of the framework, but for those that this run replaces."""
    situation = setting.situation
    installed, moving = situation.environment.distributions, {pick.distribution for pick in picks if not pick.kept}
    for wish in situation.intent.wanted.wishes:
        if wish.name in installed and (
            situation.request.upgrade or not within(installed[wish.name].version, wish.specifier)
        ):
            moving.add(wish.name)
    moving.update(situation.request.repair.replace if situation.request.repair else ())
    if moving:  # Their own dependencies move with them.
        moving |= follow(map(Requirement, moving), installed, setting.python.version)[0]
    staying = situation.standing.keys() - moving
    return {name: limit for name, limit in setting.needs.demands.items() if name in staying}


def _is_expected(pick: Pick, stack: Stack) -> bool:
    if not stack.build:
        return True
    starts = list(pick.ask.package.framework_from.items())
    ranges = [
        f">={first}" + (f",<{after[0]}" if after else "")
        for (first, _), after in itertools.zip_longest(starts, starts[1:])
    ]
    possible = [
        goes_with
        for (_, goes_with), span in zip(starts, ranges, strict=True)
        if could_meet(span, pick.versions, pick.ask.wish.releases)
    ]
    if possible and not pick.index:
        return stack.build.release == possible[-1]
    return within(stack.build.release, pick.variant.expects)


def _moves(setting: Setting, stack: Stack) -> bool:
    situation = setting.situation
    if situation.request.upgrade:
        return False
    project = situation.request.project
    if project and stack.build and (locked := project.locked.get(FRAMEWORK.name)):
        return all(version.partition("+")[0] != stack.build.release for version in locked)
    if situation.installed:
        return stack.label != situation.installed.version
    toolchain = situation.environment.toolchain
    return bool(toolchain and not stack.build and toolchain.version != stack.runtime.version)


def is_described(stack: Stack, reading: Reading, setting: Setting) -> bool:
    """Whether it is the runtime that a `pip freeze` or a vendor's index line points to, if they point to any."""
    situation = setting.situation
    telling = [
        w
        for w in (*reading.runtime_pins, *reading.others)
        if matches(w.name, situation.recipes.names("runtime-release"))
    ]
    if pinned := [wish for wish in telling if wish.specifier.startswith("==")]:
        return major_minor(pinned[0].specifier.lstrip("=")) == stack.runtime.version
    wanted = situation.intent.wanted
    if wanted.runtime:
        return f"{stack.runtime.version}.".startswith(f"{wanted.runtime}.")
    listed = (wanted.index, *wanted.extra_indexes, *wanted.links)
    urls = [expanded(url) for url in listed if is_vendors(url, situation.recipes)]
    return all(
        tag_fits(url.rstrip("/").removesuffix(".html").rpartition("/")[2].rpartition("+")[2], stack) for url in urls
    )


def is_vendors(url: str, recipes: Recipes) -> bool:
    """Whether the plan's own choice of index replaces this one."""
    parts = urlsplit(expanded(url))
    return any(
        matches(place, recipes.names("vendor-hosts"))
        for place in (parts.hostname or "", f"{parts.hostname}{parts.path}")
    )
