"""The framework's builds as their indexes list them, for a system that has only some of them."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gpuenv.errors import GpuenvError
from gpuenv.model.builds import Build
from gpuenv.solve.context import Context, Discoveries
from gpuenv.solve.listings import Listings
from gpuenv.solve.packages import is_from_vendor
from gpuenv.solve.solution import Solution


def as_listed(builds: Iterable[Build], context: Context, discoveries: Discoveries) -> list[Build]:
    """Each build with the companions that its index has, or marked with what that lacks."""
    return [_as_listed(build, discoveries.listed.get(_page_of(build, context), {})) for build in builds]


def _page_of(build: Build, context: Context) -> tuple[str, str]:
    """The index, and the Python whose wheels count."""
    index = context.situation.intent.index_url or build.runtime.index or ""
    return (index if is_from_vendor(build, context.situation) else ""), context.python.version


def _as_listed(build: Build, listed: Mapping[str, frozenset[Version]]) -> Build:
    if not listed:
        return build
    if Version(build.label) not in listed[build.package]:
        return replace(build, unlisted=build.package)
    companions = dict(build.companions)
    for name in sorted(companions.keys() & listed.keys()):
        if not (version := _companion(Version(f"{companions[name]}+{build.tag}"), listed[name])):
            return replace(build, unlisted=name)
        companions[name] = version.public
    return replace(build, companions=companions)


def _companion(expected: Version, listed: frozenset[Version]) -> Version | None:
    """A vendor's own rebuild of a release may differ in a suffix, as 2.11.0.3 and 0.29.0a0 do."""
    if expected in listed:
        return expected
    alike = (found for found in listed if found.local == expected.local and found.release[:3] == expected.release[:3])
    return max(alike, default=None)


def with_listing(solution: Solution, discoveries: Discoveries, listings: Listings) -> Discoveries:
    """With what the index of this solution's build lists. One that cannot be read is left for uv to judge."""
    context, build = solution.context, solution.stack.incoming
    if not build or not context.needs.traits.partly_served or solution.workload.met:
        return discoveries
    page = index, _ = _page_of(build, context)
    known = discoveries.listed.get(page)
    names = {build.package, *solution.spec.companions}
    if not index or known == {} or (known and names <= known.keys()):
        return discoveries
    listed = {}
    try:
        if listings.has_wheels(index, build.package):
            listed = {name: listings.versions(index, name, context.wheel_target) for name in names}
    except GpuenvError:
        pass
    return replace(discoveries, listed={**discoveries.listed, page: listed})


def best_listed(context: Context, discoveries: Discoveries, best: Callable[[Discoveries], Solution]) -> Solution:
    """Choose again, until the index of the best build has been read."""
    solution = best(discoveries)
    if not context.needs.traits.partly_served:
        return solution
    with tempfile.TemporaryDirectory(prefix="gpuenv-resolve-") as folder:
        listings = Listings(context.situation.environment.prefix.path, context.situation.environ, Path(folder))
        while (found := with_listing(solution, discoveries, listings)) != discoveries:
            discoveries, solution = found, best(found)
    return solution
