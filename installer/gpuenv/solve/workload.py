"""What uv is asked for the user's packages on a candidate's stack."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.environment.distributions import Distribution, follow, location_of, matches, name_of, normalise
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.requested import Requested, RequirementSet
from gpuenv.rules.indexes import is_vendors
from gpuenv.rules.pins import bracketed, companion_range
from gpuenv.rules.ranges import could_meet, within
from gpuenv.rules.variants import limits_for
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.context import Discoveries
from gpuenv.solve.evidence.libraries import lacking, libraries_of, opened_by_module
from gpuenv.solve.evidence.undeclared import brought
from gpuenv.solve.holding import frameworks_needs, is_met_or_absent, stack_lines
from gpuenv.solve.packages import is_from_vendor
from gpuenv.solve.solution import Packages, Workload
from gpuenv.solve.stacks import known_builds
from gpuenv.solve.variants import VariantChoice


def workload_of(candidate: Candidate, companions: list[str], packages: Packages, discoveries: Discoveries) -> Workload:
    situation = candidate.context.situation
    workload = Workload(sources=sources_of(situation), preferences=_nearest(discoveries) | _preferences(candidate))
    if situation.requested:
        variants = [choice for choice in candidate.variants if _takes_part(choice, situation)]
        excludes = [name for choice in candidate.variants for name in _stands_in_for(choice)]
        roots = (*_roots(candidate, variants, companions, packages), *_lacking_libraries(candidate, discoveries))
        roots = tuple(_with_gpu_extra(root, candidate, discoveries) for root in roots)
        workload = replace(
            workload,
            roots=tuple(root for root in dict.fromkeys(roots) if root.name not in excludes),
            variants=tuple(variants),
            own_constraints=tuple(dict.fromkeys((*_constraints(candidate), *_found_limits(candidate, discoveries)))),
            users_constraints=candidate.requirements.constraints,
            excludes=tuple(excludes),
            relaxed=_relaxed(candidate),
            day=candidate.context.day,
            opened=opened_by_module(candidate, discoveries),
        )
    return replace(
        workload, met=not _must_change(workload, packages, situation) and _is_met(workload, packages, candidate)
    )


def _found_limits(candidate: Candidate, discoveries: Discoveries) -> Iterator[str]:
    yield from (*discoveries.floors, *discoveries.twins)
    for study in discoveries.studies.values():
        yield from study.limits(candidate.context.needs, candidate.stack)


def _with_gpu_extra(root: Requested, candidate: Candidate, discoveries: Discoveries) -> Requested:
    study = discoveries.studies.get(root.name)
    extra = study.extra_on(candidate.stack) if study else None
    return replace(root, extras=tuple(dict.fromkeys((*root.extras, extra)))) if extra else root


def _lacking_libraries(candidate: Candidate, discoveries: Discoveries) -> Iterator[Requested]:
    """What a framework that stays has not brought is known without asking."""
    installed, build = candidate.context.situation.installed, candidate.stack.build
    stays = installed and build and installed.version == build.label
    names = discoveries.lacking | (
        lacking(candidate, discoveries, candidate.context.situation.standing) if stays else set()
    )
    for library in libraries_of(candidate, discoveries):
        if name_of(library.wheel) in names:
            yield brought(library.wheel, library.needer)


def _relaxed(candidate: Candidate) -> tuple[str, ...]:
    names = [relaxation.name for relaxation in candidate.context.notes.relaxed]
    return tuple(dict.fromkeys((*FRAMEWORK.family, *names))) if names else ()


def _roots(
    candidate: Candidate, variants: Sequence[VariantChoice], companions: list[str], packages: Packages
) -> Iterator[Requested]:
    """uv decides them in this order, and holds a later one back for an earlier one."""
    situation, gpus, goal = candidate.context.situation, candidate.context.needs.archs, candidate.context.goal
    yield from (Requested(name, reason="--upgrade-package") for name in _upgraded_dependencies(candidate))
    yield from (choice.root(gpus) for choice in variants if choice.requirement.named)
    others = sorted(candidate.requirements.others, key=lambda requested: requested.name not in goal.upgrade_packages)
    yield from (_by_name_if_installed(requested, situation) for requested in others)
    yield from (choice.root(gpus) for choice in variants if not choice.requirement.named)
    for requested in candidate.requirements.family:
        yield Requested(requested.name, requested.extras, requested.releases, reason=requested.provenance)
    for name in companions:
        if name not in situation.standing or name in packages.replace:
            yield Requested(name, reason=f"gpuenv brings it with {FRAMEWORK.name}")
    yield from _libraries(variants)


def _upgraded_dependencies(candidate: Candidate) -> list[str]:
    """Those that --upgrade-package names and no requirement does. In a project, uv is told so itself."""
    situation = candidate.context.situation
    taken = {requested.name for requested in situation.requirements} | {c.distribution for c in candidate.variants}
    return [name for name in situation.goal.upgrade_packages if name in situation.standing and name not in taken]


def _libraries(variants: Sequence[VariantChoice]) -> Iterator[Requested]:
    """What the variants need and do not declare, to run and then to compile."""
    needs = [(choice, choice.variant.requires) for choice in variants if not choice.served]
    needs += ((choice, choice.variant.build.headers) for choice in variants if choice.compiles)
    for choice, texts in needs:
        reason = f"gpuenv brings it for {choice.distribution}"
        yield from (replace(parse_requirement(text), reason=reason, brought_for=choice.distribution) for text in texts)


def _takes_part(choice: VariantChoice, situation: Situation) -> bool:
    """An installed package whose own needs are unmet already must not block the rest."""
    if choice.requirement.named or not choice.kept:
        return True
    environment, root = situation.environment, Requirement(choice.distribution)
    unmet = follow([root], environment.distributions, environment.prefix.python or "")[1]
    return all(normalise(need.name) not in environment.distributions for need in unmet)


def _stands_in_for(choice: VariantChoice) -> list[str]:
    """The names that others may depend on, and that must not be installed beside it."""
    others = {choice.requirement.name, choice.requirement.requested.name, *choice.variant.excludes}
    return sorted(others - {choice.distribution})


def _by_name_if_installed(requested: Requested, situation: Situation) -> Requested:
    """A folder or URL that is merely remembered is not fetched again."""
    goal = situation.goal
    if not requested.location or goal.project or requested not in goal.remembered.wanted.requirements:
        return requested
    for dist in situation.environment.distributions.values():
        if _came_from(dist, requested.location) and not goal.upgrades(dist.name):
            return Requested(dist.name, requested.extras, f"=={dist.version}", reason=requested.provenance)
    return requested


def _came_from(dist: Distribution, location: str) -> bool:
    plain, origin = location.removeprefix("git+").partition("#")[0], location_of(dist)
    return bool(origin) and (plain.rstrip("/") == origin.rstrip("/") or plain.startswith(f"{origin}@"))


def _holds_what_is_installed(situation: Situation) -> bool:
    return situation.goal.stack == "installed" and not situation.goal.project


def _constraints(candidate: Candidate) -> Iterator[str]:
    context, build = candidate.context, candidate.stack.build
    yield from _of_the_stack(candidate)
    if build and not is_from_vendor(build, context.situation):
        yield from (name + companion_range(build, name, known_builds(context)) for name in build.companions)
    yield from (text for choice in candidate.variants for text in choice.variant.constraints)
    yield from build.also if build else ()
    if _holds_what_is_installed(context.situation):
        yield from _kept_variants(candidate.variants)
    yield from _against_clashes(candidate)


def _kept_variants(variants: Sequence[VariantChoice]) -> Iterator[str]:
    for choice in variants:
        if choice.kept and choice.requirement.present:
            yield f"{choice.distribution}=={choice.requirement.present.dist.version}"


def _of_the_stack(candidate: Candidate) -> list[str]:
    situation, stack = candidate.context.situation, candidate.stack
    environment, recipes = situation.environment, situation.recipes
    limits = limits_for(stack.runtime, candidate.context.needs.archs, recipes)
    if _holds_what_is_installed(situation):
        limits = [line for line in limits if is_met_or_absent(line, environment.distributions)]
        return [*limits, *stack_lines(environment, recipes), *frameworks_needs(environment)]
    if stack.build and stack.build.installed and not situation.goal.project:
        limits += (line for line in stack_lines(environment, recipes) if name_of(line) in FRAMEWORK.family)
    return limits


def _against_clashes(candidate: Candidate) -> Iterator[str]:
    """Limits on the neighbours that would break an old release."""
    build = candidate.stack.build
    releases = {c.distribution: c.requirement.requested.releases.removeprefix("==") for c in candidate.variants}
    releases |= {build.package: build.release} if build else {}
    for clash in candidate.context.situation.recipes.clash.values():
        versions = [version for name, version in releases.items() if version and matches(name, [clash.package])]
        applies = not clash.symbol and any(within(version, clash.versions) for version in versions)
        if applies and _goes_with_the_users(clash.keep, candidate):
            yield clash.keep


def _goes_with_the_users(limit: str, candidate: Candidate) -> bool:
    """gpuenv's own limit gives way to the user's pin, and to what is installed and is to stay."""
    situation, keep = candidate.context.situation, Requirement(limit)
    theirs = (*candidate.requirements.others, *candidate.requirements.constraints)
    if not could_meet(str(keep.specifier), *(found.releases for found in theirs if found.name == keep.name)):
        return False
    return situation.goal.stack != "installed" or is_met_or_absent(limit, situation.environment.distributions)


def sources_of(situation: Situation) -> RequirementSet:
    """The user's indexes serve the user's packages. The stack alone comes from PyPI and its vendor."""
    wanted, recipes = situation.intent.wanted, situation.recipes
    if not situation.requested and not situation.goal.pins:
        return RequirementSet(pypi_alone=True)

    def users(urls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(url for url in urls if not is_vendors(url, recipes))

    return replace(
        wanted,
        index="" if is_vendors(wanted.index, recipes) else wanted.index,
        extra_indexes=users(wanted.extra_indexes),
        links=users(wanted.links),
        fallback_indexes=users(wanted.fallback_indexes),
    )


def _nearest(discoveries: Discoveries) -> dict[str, str]:
    return {name: loosening.nearest for name, loosening in discoveries.loosened.items() if loosening.nearest}


def _preferences(candidate: Candidate) -> dict[str, str]:
    situation, requirements = candidate.context.situation, candidate.requirements
    preferred = {name: dist.version for name, dist in situation.environment.visible.items()}
    if not situation.goal.upgrade:
        preferred |= _versions(found for found in requirements.locked if found.name not in FRAMEWORK.family)
    for name in _upgraded(candidate):
        preferred.pop(name, None)
    preferred |= _versions(iter(requirements.runtime_pins))
    if any(choice.requirement.named and not choice.kept for choice in candidate.variants):
        # uv would rather hold the requested package back than move these.
        return {name: version for name, version in preferred.items() if name not in FRAMEWORK.family}
    return preferred


def _versions(pins: Iterator[Requested]) -> dict[str, str]:
    return {pin.name: pin.specifier.lstrip("=") for pin in pins}


def _upgraded(candidate: Candidate) -> set[str]:
    goal = candidate.context.goal
    names = {requested.name for requested in candidate.context.situation.requirements if goal.upgrade}
    names |= {choice.distribution for choice in candidate.variants if goal.upgrades(choice.requirement.name)}
    return names | {*goal.upgrade_packages}


def _must_change(workload: Workload, packages: Packages, situation: Situation) -> bool:
    """Whether uv must be asked, whatever the installed versions are."""
    goal = situation.goal
    if packages.replace or goal.project or any(root.location for root in workload.roots):
        return True
    if situation.requested and (goal.upgrade or goal.upgrade_packages or _is_dynamic(workload.sources)):
        return True
    return not situation.environment.distributions.keys().isdisjoint(workload.excludes)


def _is_dynamic(wanted: RequirementSet) -> bool:
    """Whether there is a pyproject.toml whose dependencies only its build can tell."""
    origins = (requested.origin for requested in wanted.requirements)
    return bool(wanted.project_file) and not any(origin.endswith("pyproject.toml") for origin in origins)


def _is_met(workload: Workload, packages: Packages, candidate: Candidate) -> bool:
    situation, installed = candidate.context.situation, candidate.context.situation.environment.distributions
    asked = [
        *(f"{root.name}{bracketed(root.extras)}{root.specifier}" for root in workload.roots),
        *packages.requirements,
    ]
    visible = situation.environment.visible if situation.requested else installed
    _, unmet = follow(map(Requirement, asked), visible, candidate.context.python.version)
    if any(normalise(need.name) not in workload.excludes for need in unmet):
        return False
    limits = (str(limit) for limit in workload.users_constraints if not limit.location)
    if not all(is_met_or_absent(limit, installed) for limit in limits):
        return False
    return all(_is_as_preferred(root, installed, workload.preferences) for root in workload.roots)


def _is_as_preferred(root: Requested, installed: Mapping[str, Distribution], preferences: Mapping[str, str]) -> bool:
    if not (dist := installed.get(root.name)):
        return True
    in_a_range = not root.ranges or any(within(dist.version, allowed) for allowed in root.ranges)
    return in_a_range and preferences.get(root.name, dist.version) == dist.version
