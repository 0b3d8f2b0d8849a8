"""The stacks that the goal, the user's pins and the machines leave to choose from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpuenv.backends import backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.errors import Conflict
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.notes import Notebook, Notes
from gpuenv.solve.choosing import VariantChooser
from gpuenv.solve.context import Context, Discoveries
from gpuenv.solve.fit import fitting_stacks, machine_misfits
from gpuenv.solve.framework_pins import meeting_pins, unfit_pins
from gpuenv.solve.listed_builds import as_listed
from gpuenv.solve.runtimes import builds_for_sdk, runtime_alone
from gpuenv.solve.selection import names_release, stacks_of
from gpuenv.solve.sorting import SortedRequirements
from gpuenv.versions import numbers


class Tier(NamedTuple):
    """Stacks that are preferred to those of all later tiers, best first."""

    stacks: Sequence[Stack]
    reason: str = ""
    """What is said of the one that is taken, where no package has a say. `{build}` and `{runtime}` are its own."""
    notes: Notes = Notes()
    considered: Sequence[Stack] = ()
    """The same with those that do not fit the machines, to say what was passed over."""


def shortlist(chooser: VariantChooser, requirements: SortedRequirements) -> list[Tier]:
    """Each stack in it fits the machines, unless it is installed and is to stay."""
    context, discoveries = chooser
    if context.goal.stack != "installed" and _is_framework_carried(chooser, requirements):
        return [Tier(fitting_stacks((Stack(build.runtime) for build in known_builds(context)), context))]
    if not _brings_framework(context, requirements, discoveries):
        return _runtimes_alone(context)
    if context.goal.stack == "installed" or (context.situation.intent.no_framework and not context.goal.minimal):
        return [Tier([_standing(context, requirements)])]
    return _builds(context, requirements, discoveries)


def known_builds(context: Context) -> list[Build]:
    """The recipes' builds for this backend and machine, newest first."""
    return FRAMEWORK.builds(context.targets.backend, context.needs.machine, context.situation.recipes)


def _is_framework_carried(chooser: VariantChooser, requirements: SortedRequirements) -> bool:
    """Whether a package must come that brings a framework of its own."""
    coming = (requirement for requirement in requirements.gpu if requirement.named and not requirement.settled)
    return any(all(variant.carries_framework for variant in chooser.candidates(found)) for found in coming)


def _brings_framework(context: Context, requirements: SortedRequirements, discoveries: Discoveries) -> bool:
    """When something needs it, when it is named or installed, or when nothing at all is named."""
    goal, installed = context.goal, context.situation.installed
    needer, is_declined = _needer(requirements, discoveries), goal.intent.no_framework
    if installed:
        is_foreign = installed.backend != context.targets.backend
        if goal.stack == "installed" and goal.toolchain != "untouched" and is_foreign:
            return False
        return bool(needer) or not is_declined
    if needer and (goal.stack == "installed" or is_declined):
        raise Conflict(
            f"{needer} needs {FRAMEWORK.name}, and this environment has no {FRAMEWORK.name}",
            "Run `gpuenv install` without --no-torch.",
        )
    return bool(needer) or (not (goal.minimal or is_declined) and _is_default(context))


def _needer(requirements: SortedRequirements, discoveries: Discoveries) -> str | None:
    for requirement in requirements.gpu:
        if requirement.package.extends_framework and (requirement.named or not requirement.present):
            return requirement.name
    return "the request" if requirements.family or FRAMEWORK.name in discoveries.arriving else None


def _is_default(context: Context) -> bool:
    situation = context.situation
    names_nothing = all(requested.added for requested in situation.requirements) and not context.goal.project
    return bool(situation.intent.release) or (names_nothing and not situation.intent.wanted.project_file)


def _runtimes_alone(context: Context) -> list[Tier]:
    situation, backend, notes = context.situation, context.backend, Notebook()
    if context.goal.toolchain == "untouched":
        toolchain = situation.environment.toolchain
        return [Tier([Stack(Runtime(backend.name, toolchain.version if toolchain else "", context.needs.archs))])]
    builds = known_builds(context)
    usual = Stack(runtime_alone(situation, backend, builds, context.needs, notes))
    if not situation.requested:
        return [Tier([usual], notes=notes.closed())]
    runtimes = [build.runtime for build in builds if not build.runtime.self_contained]
    runtimes += backend.runtimes(builds, situation.recipes)
    by_release = {usual.label: usual}
    for stack in fitting_stacks(map(Stack, runtimes), context):
        by_release.setdefault(stack.label, stack)
    return [Tier(list(by_release.values()))]


def _as_it_stands(context: Context, backend: Backend) -> Stack:
    """The installed build, to stay as it is."""
    installed = context.situation.installed
    assert installed
    runtime = backend.runtime_of(context.situation, _known_build(context), context.needs.archs)
    build = Build(installed.package, installed.release, installed.tag, runtime, runtime.targets, installed=True)
    return Stack.of(build)


def _known_build(context: Context) -> Build | None:
    return known_as(context.situation.installed, context.needs.machine, context.situation.recipes)


def _standing(context: Context, requirements: SortedRequirements) -> Stack:
    installed = context.situation.installed
    assert installed
    stack, known = _as_it_stands(context, backend_named(installed.backend)), _known_build(context)
    if known and _must_be_spelt_out(context, requirements):
        stack = Stack.of(known)
    elif known:
        stack = replace(stack, build=replace(known, installed=True, runtime=stack.runtime, targets=stack.targets))
    if not meeting_pins([stack], requirements):
        pins = requirements.family_pins
        raise Conflict(
            f"the request requires {', '.join(map(str, pins))}, and the environment is pinned to {installed}",
            culprits=tuple(requested.name for requested in pins),
        )
    return stack


def _must_be_spelt_out(context: Context, requirements: SortedRequirements) -> bool:
    """A project's file must say where its build comes from, unless it does so already."""
    has_own_source = any(requested.index or requested.location for requested in requirements.family)
    return bool(context.goal.project) and not has_own_source and _can_be_pinned(context)


def _can_be_pinned(context: Context) -> bool:
    """Whether the installed build can be planned as if it came anew, which also completes a partial install."""
    installed, known = context.situation.installed, _known_build(context)
    if not installed or not known or installed.conda_owned:
        return False
    return known.label == installed.version and (known.on_pypi or not context.needs.pypi_only)


def _builds(context: Context, requirements: SortedRequirements, discoveries: Discoveries) -> list[Tier]:
    known = stacks_of([*discoveries.builds, *as_listed(known_builds(context), context, discoveries)])
    tiers = list(_tiers_of_builds(context, known))
    pinned = [tier._replace(considered=meeting_pins(tier.stacks, requirements)) for tier in tiers]
    fitting = [tier._replace(stacks=fitting_stacks(tier.considered, context)) for tier in pinned]
    if not any(tier.stacks for tier in fitting):
        raise unfit_pins(context, requirements, known, tiers[-1].stacks)
    return fitting


def _tiers_of_builds(context: Context, known: list[Stack]) -> Iterator[Tier]:
    """The last has all that the goal allows."""
    situation, newest = context.situation, f"the newest build that fits {context.needs.in_words()}"
    release = None if context.goal.minimal else situation.intent.release
    if situation.requested:  # What the packages need counts for more than any of the tiers below.
        allowed = [*_unless_it_can_be_pinned(context), *_unless_a_repair_goes_back(known, context)]
        yield Tier(_of_release(allowed, release))
        return
    if context.goal.stack == "rebuilt":
        yield from _tiers_of_the_same_release(context, known)
        yield Tier(known, "{build}: the newest build that fits; none of the installed release does")
        return
    notes = Notebook()
    yield from _tiers_of_what_is_there(context, known, notes)
    among = "" if release is None else "of those that --torch allows, "
    yield Tier(_of_release(known, release), f"{{build}}: {among}{newest}", notes.closed())


def _of_release(stacks: Iterable[Stack], release: str | None) -> list[Stack]:
    if release is None:
        return list(stacks)
    return [stack for stack in stacks if stack.build and names_release(release, stack.build.release, stack.build.tag)]


def _unless_a_repair_goes_back(known: list[Stack], context: Context) -> list[Stack]:
    """A framework that works does not go back to an older release in order to cure another package."""
    goal, installed = context.goal, context.situation.installed
    if not installed or not goal.minimal or goal.project or installed.backend != context.targets.backend:
        return known
    if goal.stack == "rebuilt" or machine_misfits(_as_it_stands(context, context.backend), context):
        return known
    return [stack for stack in known if stack.build and numbers(stack.build.release) >= numbers(installed.release)]


def _unless_it_can_be_pinned(context: Context) -> list[Stack]:
    installed = context.situation.installed
    if not installed or installed.backend != context.targets.backend or _can_be_pinned(context):
        return []
    return [_as_it_stands(context, context.backend)]


def _tiers_of_the_same_release(context: Context, known: list[Stack]) -> Iterator[Tier]:
    installed, named = context.situation.installed, context.situation.intent.release
    assert installed

    def distance(stack: Stack) -> tuple[bool, bool]:
        return stack.label != installed.version, stack.label.partition("+")[0] != installed.release

    if named:
        yield Tier(
            sorted(_of_release(known, named), key=distance),
            "{build}: the release that --torch named, in a build that fits",
        )
    same = [stack for stack in known if not distance(stack)[1]]
    yield Tier(sorted(same, key=distance), "{build}: the installed release, in a build that fits")


def _tiers_of_what_is_there(context: Context, known: list[Stack], notes: Notebook) -> Iterator[Tier]:
    """A build that is not gpuenv's to replace, then those for an SDK that the environment has."""
    situation, installed = context.situation, context.situation.installed
    sdk = context.backend.toolchains.adopted_version(situation, context.needs.archs)
    if installed and (why := _why_it_stays(context, sdk)):
        standing = _of_release([_as_it_stands(context, context.backend)], situation.intent.release)
        for misfit in (found for stack in standing for found in machine_misfits(stack, context)[:1]):
            notes.passed_over.append(f"the installed {installed.version}: {misfit.text}")
        yield Tier(standing, f"{installed} stays: {why}, and it fits")
    if sdk and situation.intent.release is None:
        stacks = stacks_of(builds_for_sdk([stack.build for stack in known if stack.build], sdk))
        stacks.sort(key=lambda stack: not installed or stack.label != installed.version)
        yield Tier(stacks, "{build}: it is built for the environment's {runtime}", notes.closed())


def _why_it_stays(context: Context, sdk: str | None) -> str | None:
    installed = context.situation.installed
    if not installed or installed.backend != context.targets.backend:
        return None
    if installed.conda_owned:
        return "conda owns it"
    is_unknown = installed.targets and not _known_build(context)
    is_later = all(numbers(installed.release) > numbers(build.release) for build in known_builds(context))
    if is_later and not context.goal.upgrades(FRAMEWORK.name):
        return "it is newer than the recipes"
    from_jetpack = any(driver.jetson for driver in context.needs.drivers)
    return "it belongs to the SDK at hand" if is_unknown and (from_jetpack or sdk == installed.runtime) else None
