"""Stage the wheels of a lock, each from its own origin. Nothing is resolved again."""

from collections.abc import Mapping, Sequence

from gpuenv.apply.wheels import Stage
from gpuenv.clients.disk import check_space
from gpuenv.clients.uv import Uv
from gpuenv.errors import GpuenvError
from gpuenv.model.lock import Locked
from gpuenv.model.wishes import Wish
from gpuenv.plan.model import Plan
from gpuenv.privacy import without_login
from gpuenv.progress import Progress


def stage_lock(stage: Stage, plan: Plan, environ: Mapping[str, str], progress: Progress) -> None:
    """What comes as source is left to `stage_sources`, but for a vendor's own source packages."""
    assert plan.lock and plan.workload
    by_origin: dict[str | None, list[Locked]] = {}
    for package in plan.lock.incoming:
        if package.origin or not package.from_source:
            by_origin.setdefault(package.origin, []).append(package)
    jobs = []
    for origin, packages in by_origin.items():
        uv = Uv(plan.prefix.path, environ, progress, origin, None if origin else plan.workload.sources)
        options = [] if origin else list(plan.workload.sources.options)
        jobs.append((uv, [*options, *(line_for(package, plan.workload.roots) for package in packages)]))
    if not jobs:
        return
    _check_space(stage, plan, jobs, environ)
    progress.step("Downloading packages")
    for uv, lines in jobs:
        uv.install(stage.folder, lines, stage.constraints, ["--no-deps"])


def _check_space(stage: Stage, plan: Plan, jobs: list[tuple[Uv, list[str]]], environ: Mapping[str, str]) -> None:
    """Wheels unpack to about twice their size. Only where that would not fit is uv asked what it has cached."""
    assert plan.lock
    size_mb, cache = 2 * sum(package.size or 0 for package in plan.lock.incoming) >> 20, jobs[0][0].cache_folder()
    try:
        check_space(plan.prefix.path, cache, size_mb, False, environ)
    except GpuenvError:
        reports = [uv.install(stage.folder, lines, stage.constraints, ["--no-deps", "--dry-run"]) for uv, lines in jobs]
        check_space(
            plan.prefix.path, cache, size_mb, not any("Would download" in report for report in reports), environ
        )


def line_for(package: Locked, roots: Sequence[Wish]) -> str:
    """The requirement that gives exactly this package, with the user's hashes for it."""
    own = [
        wish
        for wish in roots
        if wish.name == package.name or (wish.location and _same_place(wish.location, package.url))
    ]
    hashes = "".join(f" --hash={digest}" for wish in own for digest in wish.hashes)
    if package.direct:
        return next((str(wish) for wish in own if wish.location), f"{package.name} @ {package.url}") + hashes
    if package.origin and package.origin.endswith(".whl"):
        return f"{package.name} @ {package.origin}"
    return f"{package.name}{'==' if '+' in package.version else '==='}{package.version}{hashes}"


def _same_place(location: str, url: str) -> bool:
    return without_login(location).removeprefix("git+").startswith(url.rstrip("/"))
