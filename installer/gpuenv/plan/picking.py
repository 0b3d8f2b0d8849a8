"""The variant that a GPU package gets on a given stack."""

from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.facts.packages import Present
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.model.needs import Misfit
from gpuenv.plan.asks import Ask, Learnt, Pick
from gpuenv.plan.planner import Setting
from gpuenv.privacy import without_login
from gpuenv.rules.fit import misfits
from gpuenv.rules.ranges import could_meet
from gpuenv.rules.wheel_facts import facts_of_metadata, facts_of_variant
from gpuenv.versions import major_minor, numbers


class Picker(NamedTuple):
    setting: Setting
    learnt: Learnt

    def pick(self, ask: Ask, stack: Stack) -> Pick | None:
        """The installed variant while it fits, else the newest that does."""
        request, found = self.setting.situation.request, ask.present
        moves = ask.named and (request.upgrade or (request.build and _has_source(ask)))
        if found and found.variant and ask.settled and not moves and self._can_stay(found, found.variant, stack):
            versions = f"=={found.dist.version}" if found.variant.compiled else found.variant.versions
            return Pick(ask, found.variant, versions, kept=True, served=_is_served(found.variant, stack))
        fitting = [variant for variant in self.candidates(ask) if not self.misfit(ask, variant, stack)]
        if not fitting:
            return None
        best = fitting[-1]
        return Pick(ask, best, _versions(ask, fitting), self.index_of(best, stack), served=_is_served(best, stack))

    def _can_stay(self, found: Present, variant: Variant, stack: Stack) -> bool:
        situation, facts = self.setting.situation, facts_of_variant(variant)
        if variant.compiled and found.package.extends_framework and stack.incoming and situation.installed:
            # It was built against the installed one.
            return stack.label == situation.installed.version and not misfits(facts, None, stack)
        return not misfits(facts, self.setting.needs, stack)

    def candidates(self, ask: Ask) -> list[Variant]:
        """This backend's variants that have a release which the wish allows."""
        backend = self.setting.targets.backend.name
        own = (variant for variant in ask.allowed() if variant.backend in (backend, ANY_BACKEND))
        return [variant for variant in own if could_meet(variant.versions, ask.wish.releases)]

    def misfit(self, ask: Ask, variant: Variant, stack: Stack) -> Misfit | None:
        """The first reason why this variant will not do. The machine's come before the stack's."""
        needs = self.setting.needs
        if variant.index and self.setting.situation.intent.index_url:
            needs = replace(needs, python=None)  # A mirror's own files tell.
        if variant.index and needs.pypi_only:
            part = variant.from_index[0] if variant.from_index else "it"
            return Misfit("index", f"PyPI has no real build of {part}", "leaving out --pypi-only")
        found = misfits(facts_of_variant(variant), needs, stack)
        if found := found or misfits(facts_of_metadata(tag=ask.wish.tag), needs, stack):
            return found[0]
        return self._source_misfit(ask, variant, stack) or self._addition_misfit(variant, stack)

    def _source_misfit(self, ask: Ask, variant: Variant, stack: Stack) -> Misfit | None:
        request = self.setting.situation.request
        if not variant.index:
            return None
        if request.build and _has_source(ask):
            return Misfit("index", "--build was given")
        index = self.index_of(variant, stack)
        if not index or (ask.name, index, stack.label) in self.learnt.absent:
            return Misfit("index", f"{without_login(index) or 'its index'} has no wheel of it that fits")
        if urlsplit(index).netloc in self.learnt.unreachable:
            return Misfit("index", f"{urlsplit(index).hostname} cannot be reached", "a mirror, named with --index-url")
        return None

    def _addition_misfit(self, variant: Variant, stack: Stack) -> Misfit | None:
        situation = self.setting.situation
        if not situation.request.adding:
            return None
        if variant.carries_framework:
            return Misfit("framework", f"it brings its own {FRAMEWORK.name}")
        if variant.sdk and (not stack.build or (variant.sdk.devel and not situation.intent.devel)):
            return Misfit("runtime", f"it needs more of {stack.runtime} than the environment has")
        return None

    def index_of(self, variant: Variant, stack: Stack) -> str:
        """The user's mirror stands in for every index."""
        if mirror := variant.index and self.setting.situation.intent.index_url:
            return mirror
        fills = {"python": "cp" + major_minor(self.setting.python.version).replace(".", "")}
        if stack.build and stack.build.tag:
            fills |= {"tag": stack.build.tag, "minor": major_minor(stack.build.release)}
        try:
            return variant.index.format_map(fills)
        except KeyError:
            return ""


def _is_served(variant: Variant, stack: Stack) -> bool:
    return variant.framework_serves and bool(stack.build and stack.build.companions)


def _has_source(ask: Ask) -> bool:
    return any(variant.compiled for variant in ask.package.variants)


def _versions(ask: Ask, fitting: list[Variant]) -> str:
    """Those of the newest variant and of the like ones just before it, and none that is ancient unless asked for."""
    newest = widest = fitting[-1]
    for older in reversed(fitting[:-1]):
        if older.below and older.below == widest.first and _shape(older) == _shape(newest):
            widest = replace(widest, first=older.first)
    floor = ask.package.floor
    if (
        floor
        and numbers(floor) > numbers(widest.first)
        and could_meet(widest.versions, ask.wish.releases, f">={floor}")
    ):
        widest = replace(widest, first=floor)
    return widest.versions


def _shape(variant: Variant) -> tuple[object, ...]:
    return variant.distribution, variant.extras, variant.requires, variant.index, variant.opens
