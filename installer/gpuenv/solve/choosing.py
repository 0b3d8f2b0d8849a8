"""The variant that a GPU package gets on a given stack."""

from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.facts.packages import Present
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.model.needs import Misfit
from gpuenv.rules.fit import misfits
from gpuenv.rules.ranges import could_meet
from gpuenv.rules.wheel_facts import facts_of_metadata, facts_of_variant
from gpuenv.solve.context import Context, Discoveries
from gpuenv.solve.variants import GpuRequirement, VariantChoice
from gpuenv.versions import major_minor, numbers


class VariantChooser(NamedTuple):
    context: Context
    discoveries: Discoveries

    def choose(self, requirement: GpuRequirement, stack: Stack) -> VariantChoice | None:
        """The installed variant while it fits, else the newest that does."""
        if kept := self._kept(requirement, stack):
            return kept
        fitting = [variant for variant in self.candidates(requirement) if not self.misfit(requirement, variant, stack)]
        if not fitting:
            return None
        best, versions = fitting[-1], _versions(requirement, fitting)
        return VariantChoice(requirement, best, versions, self.index_of(best, stack), served=_is_served(best, stack))

    def _kept(self, requirement: GpuRequirement, stack: Stack) -> VariantChoice | None:
        found = requirement.present
        if not found or not found.variant or not requirement.settled or self._is_to_move(requirement, found):
            return None
        if not self._can_stay(found, found.variant, stack):
            return None
        versions = f"=={found.dist.version}" if found.variant.compiled else found.variant.versions
        return VariantChoice(requirement, found.variant, versions, kept=True, served=_is_served(found.variant, stack))

    def _is_to_move(self, requirement: GpuRequirement, found: Present) -> bool:
        goal = self.context.goal
        if {requirement.name, found.dist.name} & set(goal.upgrade_packages):
            return True
        return requirement.named and (goal.upgrade or (goal.build and requirement.has_source))

    def _can_stay(self, found: Present, variant: Variant, stack: Stack) -> bool:
        installed, facts = self.context.situation.installed, facts_of_variant(variant)
        if variant.compiled and found.package.extends_framework and stack.incoming and installed:
            # It was built against the installed one.
            return stack.label == installed.version and not misfits(facts, None, stack)
        return not misfits(facts, self.context.needs, stack)

    def candidates(self, requirement: GpuRequirement) -> list[Variant]:
        """This backend's variants that have a release which the requirement allows, oldest first."""
        if requirement.package.unavailable:
            return []
        backends, releases = (self.context.targets.backend, ANY_BACKEND), requirement.requested.releases
        own = (variant for variant in requirement.allowed() if variant.backend in backends)
        return [variant for variant in own if could_meet(variant.versions, releases)]

    def newer_than(self, choice: VariantChoice) -> list[Variant]:
        """The variants that would have been preferred."""
        candidates = self.candidates(choice.requirement)
        return candidates[candidates.index(choice.variant) + 1 :] if choice.variant in candidates else []

    def misfit(self, requirement: GpuRequirement, variant: Variant, stack: Stack) -> Misfit | None:
        """The first reason why this variant will not do. The machine's come before the stack's."""
        needs = self.context.needs
        if variant.compiled and (why := needs.traits.no_compiler):
            cure = f"a prebuilt wheel, named by its file or address; or {needs.traits.way_out}"
            return Misfit("compiler", f"it must be compiled, and on {needs.traits.title} {why}", cure)
        if variant.index and needs.pypi_only:
            part = variant.from_index[0] if variant.from_index else "it"
            return Misfit("index", f"PyPI has no real build of {part}", "leaving out --pypi-only")
        if variant.index and self.context.situation.intent.index_url:
            needs = replace(needs, python=None)  # A mirror's own files tell.
        for facts in (facts_of_variant(variant), facts_of_metadata(tag=requirement.requested.tag)):
            if found := misfits(facts, needs, stack):
                return found[0]
        return self._index_misfit(requirement, variant, stack) or self._installed_stack_misfit(variant, stack)

    def _index_misfit(self, requirement: GpuRequirement, variant: Variant, stack: Stack) -> Misfit | None:
        if not variant.index:
            return None
        if self.context.goal.build and requirement.has_source:
            return Misfit("index", "--build was given")
        index = self.index_of(variant, stack)
        if not index or (requirement.name, index, stack.label) in self.discoveries.absent:
            return Misfit("index", f"{index or 'its index'} has no wheel of it that fits")
        if urlsplit(index).netloc in self.discoveries.unreachable:
            return Misfit("index", f"{urlsplit(index).hostname} cannot be reached", "a mirror, named with --index-url")
        return None

    def _installed_stack_misfit(self, variant: Variant, stack: Stack) -> Misfit | None:
        goal = self.context.goal
        if goal.stack == "installed" and variant.carries_framework:
            return Misfit("framework", f"it brings its own {FRAMEWORK.name}")
        if goal.toolchain != "untouched" or not variant.sdk:
            return None
        if not stack.build or (variant.sdk.devel and not goal.intent.devel):
            return Misfit("runtime", f"it needs more of {stack.runtime} than the environment has")
        return None

    def index_of(self, variant: Variant, stack: Stack) -> str:
        """Where the variant's wheels for this stack are. The user's mirror stands in for every index."""
        if mirror := variant.index and self.context.situation.intent.index_url:
            return mirror
        fills = {"python": "cp" + major_minor(self.context.python.version).replace(".", "")}
        if stack.build and stack.build.tag:
            fills |= {"tag": stack.build.tag, "minor": major_minor(stack.build.release)}
        try:
            return variant.index.format_map(fills)
        except KeyError:
            return ""


def _is_served(variant: Variant, stack: Stack) -> bool:
    return variant.framework_serves and bool(stack.build and stack.build.companions)


def _versions(requirement: GpuRequirement, fitting: list[Variant]) -> str:
    """Those of the newest variant and of the like ones just before it, and none that is ancient unless asked for."""
    newest = widest = fitting[-1]
    for older in reversed(fitting[:-1]):
        if older.below and older.below == widest.first and _shape(older) == _shape(newest):
            widest = replace(widest, first=older.first)
    floor = requirement.package.floor
    is_higher = floor and numbers(floor) > numbers(widest.first)
    if is_higher and could_meet(widest.versions, requirement.requested.releases, f">={floor}"):
        widest = replace(widest, first=floor)
    return widest.versions


def _shape(variant: Variant) -> tuple[object, ...]:
    return variant.distribution, variant.extras, variant.requires, variant.index, variant.opens
