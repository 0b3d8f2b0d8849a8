"""Releases of the framework that are newer than the recipes, as their indexes have them."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.clients.uv import Uv
from gpuenv.environment.distributions import matches
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.lock import Locked
from gpuenv.model.notes import Notebook
from gpuenv.progress import Progress
from gpuenv.rules.ranges import could_meet, within
from gpuenv.solve.compiling import Question, Resolver
from gpuenv.solve.context import Context
from gpuenv.solve.fit import fitting_stacks
from gpuenv.solve.packages import is_from_vendor
from gpuenv.solve.selection import release_named, stacks_of
from gpuenv.solve.solution import Solution
from gpuenv.solve.stacks import known_builds
from gpuenv.versions import major_minor, numbers

_MOST_INDEXES = 3


def successor(solution: Solution, resolver: Resolver) -> Build | None:
    """What its index has after the solution's build, where that was taken for being the newest there."""
    context, build = solution.context, solution.stack.incoming
    goal = context.goal
    is_free = goal.stack == "best" and not (goal.minimal or goal.project or context.day or _named(context))
    if not build or not is_free or (context.situation.installed and not goal.upgrades(FRAMEWORK.name)):
        return None
    if build not in _last_of_each_index(context) or _is_blocked(solution):
        return None
    return _newer_than(build, "", context, resolver)


def _is_blocked(solution: Solution) -> bool:
    """Whether this machine must be mended before any index is asked."""
    backend, situation, notes = solution.context.backend, solution.context.situation, Notebook()
    if not situation.intent.machines and situation.host.gpus_for(backend.name):
        backend.note_host_faults(situation.host, solution.stack.runtime.version, situation.recipes, notes)
    return bool(notes.blockers)


def named_and_newer(context: Context, resolver: Resolver) -> Build | None:
    """The build for a flag or a pin that names a release after those in the recipes."""
    specifier, tag = _named(context) or ("", "")
    if any(within(build.release, specifier) for build in known_builds(context)):
        return None
    fitting = (stack.build for stack in fitting_stacks(stacks_of(_last_of_each_index(context)), context))
    tagged = (build for build in fitting if build and tag in ("", build.tag))
    bases = [build for build in tagged if could_meet(specifier, f">{build.release}")]
    found = (_newer_than(base, specifier, context, resolver) for base in bases[:_MOST_INDEXES])
    return next(filter(None, found), None)


def _named(context: Context) -> tuple[str, str] | None:
    """The releases, as a specifier, and the build tag."""
    if text := context.situation.intent.release:
        version, tag = release_named(text)
        return f"=={version}.*", tag
    pins = (found for found in context.situation.requirements if found.name == FRAMEWORK.name and found.specifier)
    return next(((pin.releases, pin.tag) for pin in pins), None)


def _last_of_each_index(context: Context) -> list[Build]:
    last: dict[str | None, Build] = {}
    for build in known_builds(context):
        last.setdefault(build.runtime.index if is_from_vendor(build, context.situation) else None, build)
    return [build for build in last.values() if not build.only_on]


def _newer_than(base: Build, specifier: str, context: Context, resolver: Resolver) -> Build | None:
    """An index that cannot tell, or that lacks the companions as yet, has none."""
    situation = context.situation
    if FRAMEWORK.name in context.goal.doubted:
        return None
    index = (situation.intent.index_url or base.runtime.index) if is_from_vendor(base, situation) else None
    uv = Uv(situation.environment.prefix.path, situation.environ, Progress(), index=index)
    root, only_wheels = FRAMEWORK.name + ",".join(_unknown_after(base, specifier, context)), "--only-binary=:all:"
    with contextlib.suppress(GpuenvError):
        newest = resolver.ask(uv, Question([root], options=["--no-deps", only_wheels])).packages[FRAMEWORK.name]
        release, _, tag = newest.version.partition("+")
        if tag == (base.tag if index else ""):
            companions = (f"{name}>={version}" for name, version in base.companions.items())
            whole = Question([f"{FRAMEWORK.name}==={newest.version}", *companions], options=[only_wheels])
            packages = resolver.ask(uv, whole).packages
            versions = {name: packages[name].version.partition("+")[0] for name in base.companions}
            build = replace(base, release=release, python="", on_pypi=False)
            return replace(build if index else like(base, release, packages, situation.recipes), companions=versions)
    return None


def _unknown_after(base: Build, specifier: str, context: Context) -> Iterator[str]:
    later = {build.release for build in known_builds(context) if numbers(build.release) > numbers(base.release)}
    yield from (f">{base.release}", *(f"!={release}" for release in sorted(later)), *filter(None, [specifier]))


def like(earlier: Build, release: str, packages: Mapping[str, Locked], recipes: Recipes) -> Build:
    """A release on PyPI is taken to be like the one before it, on the runtime that it declares."""
    runtime = earlier.runtime
    for package in packages.values():
        if matches(package.name, recipes.names("runtime-release")[:1]):
            runtime = replace(runtime, version=major_minor(package.version), toolkit_pin=package.version)
    return replace(earlier, release=release, tag="", runtime=runtime, python="")
