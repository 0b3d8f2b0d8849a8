"""Rank every stack together with the variants that it gives the GPU packages."""

import contextlib
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuenv.environment.distributions import follow, matches
from gpuenv.errors import Conflict
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.model.needs import Needs
from gpuenv.privacy import expanded
from gpuenv.rules.gpu_names import lines_of
from gpuenv.rules.indexes import is_vendors
from gpuenv.rules.ranges import could_meet, tag_fits, within
from gpuenv.rules.release_days import distance_from
from gpuenv.solve.choosing import VariantChooser
from gpuenv.solve.context import Context, Discoveries
from gpuenv.solve.evidence.studies import line_of_stack
from gpuenv.solve.explanations import no_variant, nothing_together
from gpuenv.solve.fit import stack_misfits
from gpuenv.solve.framework_pins import with_later_pythons, with_nearest
from gpuenv.solve.loosening import with_loosened
from gpuenv.solve.sorting import SortedRequirements, sort_requirements
from gpuenv.solve.stacks import Tier, shortlist
from gpuenv.solve.variants import VariantChoice
from gpuenv.versions import major_minor, major_of

_OTHER_PYTHONS = ("3.12", "3.13", "3.11", "3.14", "3.10")


class Cost(NamedTuple):
    """Lower is better, and each part outweighs all later ones."""

    tier: int
    broken: int
    """Installed packages that would stop working."""
    unserved: int
    """Dependencies that have no variant here."""
    unsuited: int
    """Packages beyond the recipes whose metadata or binaries call for another stack."""
    replaced: int
    """Installed GPU packages that must become another variant."""
    compiled: int
    unexpected: int
    """Packages whose newest release is known to go with another release of the framework."""
    undescribed: bool
    """The user's files describe another runtime."""
    foreign_code: bool
    """The compiler knows a GPU only as an older relative."""
    moves_framework: bool
    age: int
    """How many newer variants the requested packages have."""
    mixed: int
    """Variants that bring the libraries of another line of runtime along."""
    distance: tuple[bool, int]
    """Of the framework's release from the day whose releases are preferred."""

    @property
    def harms(self) -> tuple[int, ...]:
        """The parts that leave a package without the GPU."""
        return self.broken, self.unserved, self.unsuited


@dataclass(frozen=True)
class Candidate:
    context: Context
    requirements: SortedRequirements
    tier: Tier
    stack: Stack
    variants: tuple[VariantChoice, ...]
    cost: Cost

    @property
    def named_variants(self) -> tuple[tuple[str, int], ...]:
        return tuple(
            (choice.requirement.name, id(choice.variant)) for choice in self.variants if choice.requirement.named
        )

    @property
    def group(self) -> tuple[object, ...]:
        """Candidates of one group differ only in what the packages' own metadata can decide."""
        return major_of(self.stack.runtime.version), bool(self.stack.build), self.cost[:5], self.named_variants


def rank_candidates(context: Context, discoveries: Discoveries) -> list[Candidate]:
    """Best first. A new environment takes another Python where nothing fits the one at hand."""
    try:
        return _ranked(context, discoveries)
    except Conflict:
        if context.situation.environment.prefix.python:
            raise
        if not context.goal.python and (rankings := _with_other_pythons(context, discoveries)):
            return min(rankings, key=lambda candidates: candidates[0].cost)
        if context.goal.python_origin and context.situation.intent.nearest:
            for later in with_later_pythons(context):
                with contextlib.suppress(Conflict):
                    return _ranked(later, discoveries)
        raise


def _with_other_pythons(context: Context, discoveries: Discoveries) -> list[list[Candidate]]:
    rankings = []
    # The stack alone may take the newest. Other packages are most often built for a somewhat older one.
    for version in _OTHER_PYTHONS if context.situation.requested else sorted(_OTHER_PYTHONS, reverse=True):
        other = context.with_python(version, f"Python {version}: nothing fits Python {context.python.version}")
        with contextlib.suppress(Conflict):
            rankings.append(_ranked(other, discoveries))
    return rankings


def _ranked(context: Context, discoveries: Discoveries) -> list[Candidate]:
    if context.situation.intent.nearest:
        context = with_nearest(context, sort_requirements(context, discoveries), discoveries.passed_over)
        context = with_loosened(context, discoveries.loosened)
    requirements, chooser = sort_requirements(context, discoveries), VariantChooser(context, discoveries)
    named = [requirement for requirement in requirements.gpu if requirement.named]
    for requirement in named:
        if not chooser.candidates(requirement):
            raise no_variant(requirement, context)
    tiers = shortlist(chooser, requirements)
    candidates = [
        candidate
        for rank, tier in enumerate(tiers)
        for stack in tier.stacks
        if (candidate := _candidate(chooser, requirements, tier, rank, stack))
    ]
    if not candidates:
        raise nothing_together(chooser, named, [stack for tier in tiers for stack in tier.stacks])
    return sorted(candidates, key=lambda candidate: candidate.cost)


def _candidate(
    chooser: VariantChooser, requirements: SortedRequirements, tier: Tier, rank: int, stack: Stack
) -> Candidate | None:
    """None if a requested package has no variant for this stack."""
    context, choices, lacking = chooser.context, [], []
    for requirement in requirements.gpu:
        if choice := chooser.choose(requirement, stack):
            choices.append(choice)
        elif requirement.named:
            return None
        else:
            lacking.append(requirement)
    faults = stack_misfits(stack, needs_beside(context, choices), context.situation.recipes)
    broken = sum(misfit.constraint == "packages" for misfit in faults)
    installed_without_variant = sum(requirement.settled for requirement in lacking)
    # What is newest counts for nothing on an earlier day.
    coming = [] if context.day else list(filter(_is_requested_and_coming, choices))
    studies = chooser.discoveries.studies.values()
    cost = Cost(
        tier=rank,
        broken=broken + installed_without_variant,
        unserved=len(lacking) - installed_without_variant,
        unsuited=sum(not study.suits(stack) for study in studies),
        replaced=sum(map(_is_replaced_unasked, choices)),
        compiled=sum(choice.compiles for choice in choices),
        unexpected=sum(not _is_expected(c, stack) for c in coming) + sum(not s.expects(stack) for s in studies),
        undescribed=not _is_described(stack, requirements, context),
        foreign_code=len(faults) > broken,
        moves_framework=_moves_framework(context, stack),
        distance=distance_from(context.day, stack.build) if context.day and stack.build else (False, 0),
        age=sum(len(chooser.newer_than(choice)) for choice in coming),
        mixed=sum(_brings_another_line(choice, stack) for choice in choices),
    )
    return Candidate(context, requirements, tier, stack, tuple(choices), cost)


def _is_requested_and_coming(choice: VariantChoice) -> bool:
    return choice.requirement.named and not choice.kept


def _brings_another_line(choice: VariantChoice, stack: Stack) -> bool:
    lines = lines_of(choice.variant.requires)
    return bool(lines) and not choice.kept and line_of_stack(stack) not in lines


def _is_replaced_unasked(choice: VariantChoice) -> bool:
    return choice.requirement.settled and not choice.kept and not choice.requirement.named


def needs_beside(context: Context, choices: Iterable[VariantChoice]) -> Needs:
    """With what the installed packages need of a stack, but for those that this run moves or finds a variant for."""
    situation, needs = context.situation, context.needs
    moving = needs.demands if context.goal.project else _moving(context, choices)
    demands = {name: limit for name, limit in needs.demands.items() if name not in moving}
    return replace(needs, demands=demands, lines={} if situation.requested else needs.lines)


def _moving(context: Context, choices: Iterable[VariantChoice]) -> set[str]:
    goal, installed = context.goal, context.situation.environment.distributions
    moving = {choice.distribution for choice in choices if not choice.kept} | {*goal.remove}
    for requested in context.situation.requirements:
        dist = installed.get(requested.name)
        if dist and (goal.upgrades(dist.name) or not within(dist.version, requested.specifier)):
            moving.add(dist.name)
    # Their own dependencies move with them.
    return moving | follow(map(Requirement, moving), installed, context.python.version)[0]


def _is_expected(choice: VariantChoice, stack: Stack) -> bool:
    if not stack.build:
        return True
    release = None if choice.index else _framework_of_newest(choice)
    return stack.build.release == release if release else within(stack.build.release, choice.variant.expects)


def _framework_of_newest(choice: VariantChoice) -> str | None:
    """The framework's release that the newest allowed release of the package is known to go with."""
    starts = list(choice.requirement.package.framework_from.items())
    for (first, goes_with), following in reversed(list(itertools.zip_longest(starts, starts[1:]))):
        span = f">={first}" + (f",<{following[0]}" if following else "")
        if could_meet(span, choice.versions, choice.requirement.requested.releases):
            return goes_with
    return None


def _moves_framework(context: Context, stack: Stack) -> bool:
    """A goal that names nothing else names the newest framework, so then no move counts."""
    situation, goal = context.situation, context.goal
    if goal.upgrades(FRAMEWORK.name) or not situation.requested:
        return False
    if goal.project and stack.build and (locked := goal.project.locked.get(FRAMEWORK.name)):
        return all(version.partition("+")[0] != stack.build.release for version in locked)
    return _differs_from_installed(context, stack)


def _differs_from_installed(context: Context, stack: Stack) -> bool:
    installed, toolchain = context.situation.installed, context.situation.environment.toolchain
    if installed:
        return stack.label != installed.version
    return bool(toolchain and not stack.build and toolchain.version != stack.runtime.version)


def _is_described(stack: Stack, requirements: SortedRequirements, context: Context) -> bool:
    """Whether it is the runtime that a `pip freeze`, a conda pin or a vendor's index points to, if any does."""
    situation, wanted = context.situation, context.situation.intent.wanted
    if not situation.requested:
        return True
    if frozen := _frozen_runtime(requirements, situation.recipes.names("runtime-release")):
        return frozen == stack.runtime.version
    if wanted.runtime:
        return f"{stack.runtime.version}.".startswith(f"{wanted.runtime}.")
    urls = (url for url in (wanted.index, *wanted.extra_indexes, *wanted.links) if is_vendors(url, situation.recipes))
    return all(tag_fits(_tag_in(url), stack) for url in urls)


def _frozen_runtime(requirements: SortedRequirements, telling: Sequence[str]) -> str | None:
    for requested in (*requirements.runtime_pins, *requirements.others):
        if matches(requested.name, telling) and requested.specifier.startswith("=="):
            return major_minor(requested.specifier.lstrip("="))
    return None


def _tag_in(url: str) -> str:
    return expanded(url).rstrip("/").removesuffix(".html").rpartition("/")[2].rpartition("+")[2]
