"""Stage the wheels of a lock, each from its own origin. Nothing is resolved again."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from gpuenv.apply.wheels import Stage
from gpuenv.clients.disk import check_space
from gpuenv.clients.uv import Uv
from gpuenv.errors import GpuenvError
from gpuenv.model.lock import Locked
from gpuenv.model.requested import Requested
from gpuenv.plan.model import Plan
from gpuenv.privacy import expanded, without_login
from gpuenv.progress import Progress

_Job = Callable[[Sequence[str]], str]
"""Installs some packages with these further options, and returns uv's report."""


def stage_lock(stage: Stage, plan: Plan, environ: Mapping[str, str], progress: Progress) -> None:
    """What comes as source is left to `stage_sources` or `uv sync`, but for a vendor's own source packages."""
    assert plan.lock
    groups: dict[tuple[str | None, bool], list[Locked]] = {}
    for package in (package for package in plan.lock.incoming if is_staged_as_it_is(package, plan)):
        groups.setdefault((package.origin, package.exact), []).append(package)
    jobs = [_job(stage, plan, packages, environ, progress) for packages in groups.values()]
    if not jobs:
        return
    _check_space(plan, jobs, environ)
    progress.step("Downloading packages")
    for job in jobs:
        job(())


def is_staged_as_it_is(package: Locked, plan: Plan) -> bool:
    """Whether it needs neither the environment's compiler nor the project's own tool."""
    if package.from_source and not package.origin:
        return False
    return package.exact or not plan.is_synced_by_uv


def _job(stage: Stage, plan: Plan, packages: list[Locked], environ: Mapping[str, str], progress: Progress) -> _Job:
    sources, origin = plan.workload.sources, packages[0].origin
    if packages[0].exact:
        return partial(users_uv(plan, environ, progress).install_files, stage.folder, packages)
    uv = Uv(plan.prefix.path, environ, progress, origin) if origin else users_uv(plan, environ, progress)
    lines = [*(() if origin else sources.options), *(line_for(package, plan.workload.roots) for package in packages)]
    return lambda options: uv.install(stage.folder, lines, stage.constraints, ["--no-deps", *options])


def users_uv(plan: Plan, environ: Mapping[str, str], progress: Progress) -> Uv:
    """With the settings under which the user's own packages were resolved."""
    sources = plan.workload.sources
    if plan.project and plan.is_synced_by_uv:
        return Uv.in_project(plan.prefix.path, environ, progress, plan.project.folder)
    folder = Path(sources.project_file).parent if sources.project_file else None
    return Uv(plan.prefix.path, environ, progress, sources=sources, folder=folder)


def _check_space(plan: Plan, jobs: list[_Job], environ: Mapping[str, str]) -> None:
    """Wheels unpack to about twice their size. Only where that would not fit is uv asked what it has cached."""
    assert plan.lock
    size_mb = 2 * sum(package.size or 0 for package in plan.lock.incoming) >> 20
    if any(package.size is None for package in plan.lock.incoming):
        size_mb = max(size_mb, plan.packages.size_mb)
    cache = Uv(plan.prefix.path, environ, Progress()).cache_folder()
    try:
        check_space(plan.prefix.path, cache, size_mb, False, environ)
    except GpuenvError:
        is_cached = not any("Would download" in job(["--dry-run"]) for job in jobs)
        check_space(plan.prefix.path, cache, size_mb, is_cached, environ)


def line_for(package: Locked, roots: Sequence[Requested]) -> str:
    """The requirement that gives exactly this package, with the user's hashes for it."""
    own = [requested for requested in roots if _asks_for(requested, package)]
    hashes = "".join(f" --hash={digest}" for requested in own for digest in requested.hashes)
    if package.direct:
        as_resolved = Requested(package.name, location=package.url, editable=package.editable)
        return str(next((requested for requested in own if requested.location), as_resolved)) + hashes
    if package.exact:
        return f"{package.name} @ {package.url}" + "".join(f" --hash={digest}" for digest in package.hashes)
    return _by_release(package, hashes)


def _asks_for(requested: Requested, package: Locked) -> bool:
    return requested.name == package.name or bool(requested.location and _same_place(requested.location, package.url))


def _by_release(package: Locked, hashes: str) -> str:
    if package.origin and package.origin.endswith(".whl"):
        return f"{package.name} @ {package.origin}"
    return f"{package.name}{'==' if '+' in package.version else '==='}{package.version}{hashes}"


def _same_place(location: str, url: str) -> bool:
    repository = url.removeprefix("git+").rpartition("@")[0] if url.startswith("git+") else url
    return without_login(expanded(location)).removeprefix("git+").startswith(repository.rstrip("/"))
