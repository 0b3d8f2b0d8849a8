"""What an answer of uv's shows that the candidates were ranked without."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.lock import Locked
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.compiling import Unsolved
from gpuenv.solve.context import Discoveries
from gpuenv.solve.newer_builds import like
from gpuenv.solve.solving import Solved
from gpuenv.versions import numbers


def with_arrivals(discoveries: Discoveries, candidate: Candidate, solved: Solved) -> Discoveries:
    """With the GPU packages, the framework and its companions that came as dependencies."""
    arriving = {package.name for package in solved.packages.values() if _needs_a_choice(package, candidate)}
    if solved.needs_framework and candidate.context.goal.stack != "installed":
        arriving.add(FRAMEWORK.name)
    if _has_framework(candidate):
        arriving.discard(FRAMEWORK.name)
    twins = {name: twin for name, twin in _gpu_twins(candidate, solved) if name not in discoveries.arriving}
    limits = (f"{name}<={twin.version}" for name, twin in twins.items())
    return replace(
        discoveries, arriving=discoveries.arriving | arriving | twins.keys(), twins=(*discoveries.twins, *limits)
    )


def _gpu_twins(candidate: Candidate, solved: Solved) -> Iterator[tuple[str, Locked]]:
    """Each GPU package whose CPU twin has come as a dependency, with that twin."""
    context, requirements = candidate.context, candidate.requirements
    # Beside another GPU package it most often does a small job, and its libraries would only be in the way.
    if context.goal.project or not solved.packages.keys().isdisjoint(context.situation.recipes.packages_by_name):
        return
    theirs = {found.name for found in (*requirements.others, *requirements.constraints)}
    theirs |= {found.name for found in requirements.gpu}
    for name, package in context.situation.recipes.packages_by_name.values():
        own = (variant for variant in package.variants if variant.backend == context.targets.backend)
        for twin in {twin for variant in own if variant.distribution_of(name) == name for twin in variant.excludes}:
            if twin in solved.packages and {name, twin}.isdisjoint({*theirs, *context.situation.standing}):
                yield name, solved.packages[twin]


def _needs_a_choice(package: Locked, candidate: Candidate) -> bool:
    """Whether it came as a dependency, so that its build or variant is still to be chosen."""
    situation, requirements = candidate.context.situation, candidate.requirements
    installed = situation.standing.get(package.name)
    if package.name in FRAMEWORK.family:
        return not installed
    if not (entry := situation.recipes.packages_by_name.get(package.name)):
        return False
    is_requested = any(found.name == entry[0] for found in requirements.gpu)
    if is_requested or any(found.name == package.name for found in requirements.others):
        return False
    return not installed or installed.version != package.version


def fails_for_want_of_the_framework(candidate: Candidate, error: Unsolved, discoveries: Discoveries) -> bool:
    """A package may need a build that only the vendor's index has. uv's account only says that it is worth a try."""
    goal = candidate.context.goal
    may_come = not (goal.minimal or goal.intent.no_framework or FRAMEWORK.name in discoveries.arriving)
    is_mentioned = not set(re.findall(r"[\w-]+", error.message)).isdisjoint(FRAMEWORK.family)
    return may_come and is_mentioned and not _has_framework(candidate)


def _has_framework(candidate: Candidate) -> bool:
    return bool(candidate.stack.build) or any(choice.variant.carries_framework for choice in candidate.variants)


def with_release(
    discoveries: Discoveries, release: str, builds: list[Build], solved: Solved, recipes: Recipes
) -> Discoveries:
    """A release that the recipes lack is taken to be like the one before it, on the runtime that it declares."""
    if any(build.release == release for build in builds):
        return discoveries
    earlier = [build for build in builds if build.on_pypi and numbers(build.release) < numbers(release)]
    if not earlier:
        raise Unsolved(f"the packages need {FRAMEWORK.name} {release}, which the recipes do not know")
    build = like(max(earlier, key=lambda build: numbers(build.release)), release, solved.packages, recipes)
    if build in discoveries.builds:
        raise Unsolved(f"the packages need {build} on {build.runtime}, which does not fit this machine")
    return replace(discoveries, builds=(*discoveries.builds, build))
