"""Build source packages once, against this environment's framework, compiler and targets.

Their own build tools come in isolation. Behind those, the build sees the environment, so a setup script that
imports the framework finds it, and one that declares it gets an empty stand-in in place of a second download.
"""

import hashlib
import json
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gpuenv.apply.locked import line_for, users_uv
from gpuenv.apply.wheels import Stage
from gpuenv.catalog.package_entries import Variant
from gpuenv.catalog.recipes import Recipes
from gpuenv.clients.index_settings import users_constraints
from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Uv
from gpuenv.environment.distributions import Distribution, matches, name_of, read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.state import State
from gpuenv.plan.model import Plan
from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
from gpuenv.progress import Progress
from gpuenv.rules.switches import own_variables
from gpuenv.solve.holding import guarded_names
from gpuenv.wording import some_of

GB_PER_JOB = 4
"""What one nvcc or hipcc process takes on a large extension."""


def parallel_jobs(cpus: int, meminfo: str, cgroup_limit: str) -> int:
    """As many as the cores and the memory allow."""
    limits = [int(kb) << 10 for kb in re.findall(r"MemAvailable:\s+(\d+)", meminfo)]
    limits += [int(cgroup_limit)] if cgroup_limit.strip().isdigit() else []
    return max(1, min([cpus, *(limit // (GB_PER_JOB << 30) for limit in limits)]))


def has_sources(plan: Plan) -> bool:
    """Whether anything must be built."""
    return bool(plan.lock and not plan.is_synced_by_uv and (plan.lock.unread or _sources_of(plan.lock)))


def _sources_of(lock: Lock) -> list[Locked]:
    return [package for package in lock.incoming if package.from_source and not package.origin]


def stage_sources(stage: Stage, plan: Plan, recipes: Recipes, environ: Mapping[str, str], progress: Progress) -> None:
    """`environ` holds the activation's variables."""
    assert plan.lock
    _hold_the_stack(stage, plan, recipes, environ)
    sources = _sources_of(plan.lock)
    itself = [package for package in sources if plan.project and package.url == plan.project.folder.as_uri()]
    # A folder or a repository says more than its version does.
    titles = {line_for(p, plan.workload.roots): f"{p.name} {p.version}" for p in sources if not p.direct}
    for lines, variant in _jobs(plan, [package for package in sources if package not in itself]):
        progress.step(f"Building {without_credentials(some_of([titles.get(line, line) for line in lines]))}")
        with tempfile.TemporaryDirectory(prefix="gpuenv-build-") as folder:
            _build(stage, plan, lines, variant, environ, progress, Path(folder))
    for package in itself:
        _stage_poetry_project(stage, plan, package, users_uv(plan, build_variables(plan.state, environ), progress))


def _hold_the_stack(stage: Stage, plan: Plan, recipes: Recipes, environ: Mapping[str, str]) -> None:
    """What a source package needs must not move the GPU packages, nor bring a framework that was not planned."""
    assert plan.lock
    held = (*FRAMEWORK.family, *recipes.names("guarded"), *recipes.packages_by_name)
    released = (package for package in plan.lock.packages.values() if package.version and not package.direct)
    stage.constrain([f"{package.name}=={package.version}" for package in released if matches(package.name, held)])
    stage.constrain([*plan.workload.constraints, *users_constraints(plan.prefix.path, guarded_names(recipes), environ)])
    if not plan.state.build and FRAMEWORK.name not in read_distributions(stage.site):
        stage.constrain([f"{FRAMEWORK.name}<0"])


def _jobs(plan: Plan, sources: Sequence[Locked]) -> Iterator[tuple[list[str], Variant | None]]:
    """The ordinary packages together, then each GPU package alone, since it has variables of its own."""
    assert plan.lock
    roots, variants = plan.workload.roots, {choice.distribution: choice.variant for choice in plan.workload.variants}
    if plain := [*(line_for(p, roots) for p in sources if p.name not in variants), *map(str, plan.lock.unread)]:
        yield plain, None
    yield from (([line_for(p, roots)], variants[p.name]) for p in sources if p.name in variants)


def _stage_poetry_project(stage: Stage, plan: Plan, package: Locked, uv: Uv) -> None:
    """Without its dependencies, which are there, and whose sources its own metadata does not know."""
    from gpuenv.inputs.poetry import editable_wheel  # poetry-core is slow to import.

    assert plan.project
    with tempfile.TemporaryDirectory(prefix="gpuenv-build-") as folder:
        wheel = editable_wheel(plan.project, Path(folder))
        line = wheel.as_uri() if wheel else line_for(package, ())
        uv.install(stage.folder, [line], stage.constraints, ["--no-deps", "--reinstall"])
    if wheel:
        _record_as_editable(read_distributions(stage.site)[package.name], package.url)


def _record_as_editable(dist: Distribution, url: str) -> None:
    origin, record = dist.info / "direct_url.json", dist.info / "RECORD"
    listed = re.sub(r"(?m)(/direct_url\.json),.*", r"\1,,", record.read_text("utf-8"))
    for file, text in ((origin, json.dumps({"url": url, "dir_info": {"editable": True}})), (record, listed)):
        file.unlink()  # It may be a link into uv's cache.
        file.write_text(text, "utf-8")


def _build(
    stage: Stage,
    plan: Plan,
    lines: list[str],
    variant: Variant | None,
    environ: Mapping[str, str],
    progress: Progress,
    folder: Path,
) -> None:
    own = own_variables(variant, plan.state.compile_archs, environ) if variant else {}
    uv = users_uv(plan, build_variables(plan.state, {**environ, **own}), progress)
    # uv does not know that a wheel it built depends on the framework, the targets, the switches and the run path.
    key = hashlib.sha256(repr((plan.state.build, plan.state.compile_archs, str(plan.prefix.path), own)).encode())
    uv.variables["UV_CACHE_DIR"] = str(uv.cache_folder() / "gpuenv-add" / key.hexdigest()[:12])
    needed = variant.build.requires if variant else ()
    if tools := [text for text in needed if name_of(text) not in read_distributions(stage.site)]:
        uv.install(stage.folder, tools, stage.constraints)
    show_environment_to_builds(uv, folder, [stage.site, plan.prefix.site])
    (folder / "excludes").write_text("".join(f"{name}\n" for name in plan.workload.excludes))
    excludes = f"--excludes={(folder / 'excludes').as_uri()}"
    dates = plan.lock.cutoffs.as_options() if plan.lock and plan.lock.cutoffs else []
    _install_built(uv, stage, [*plan.workload.sources.options, *lines], [excludes, *dates], folder)


def _install_built(uv: Uv, stage: Stage, lines: list[str], options: list[str], folder: Path) -> None:
    """In isolation if that can be had, and else with the environment's own build tools."""
    pins, links = _framework_stand_ins(stage, folder)
    try:
        uv.install(stage.folder, lines, stage.constraints, [f"--build-constraints={pins.as_uri()}", *options], links)
    except GpuenvError as error:
        # Nothing was compiled yet. Its build tools cannot be fetched, or ask for another framework than is here.
        if not re.search(r"Failed to (resolve|install) requirements from", error.output):
            raise
        try:
            uv.install(stage.folder, lines, stage.constraints, [*options, "--no-build-isolation"])
        except GpuenvError as second:
            raise error if "ModuleNotFoundError" in second.output else second from None


def _framework_stand_ins(stage: Stage, folder: Path) -> tuple[Path, list[str]]:
    """A file of build constraints that leads to empty wheels of the framework, and the places of those."""
    stand_ins, installed = StandIns(folder, "py3-none-any"), read_distributions(stage.site)
    labels = {n: f"{d.version.partition('+')[0]}+zzz" for n, d in installed.items() if n in FRAMEWORK.family}
    for name, label in labels.items():
        stand_ins.add(name, label)
    (folder / "pins").write_text("".join(f"{name}=={label}\n" for name, label in labels.items()))
    return folder / "pins", stand_ins.places()


def build_variables(state: State, environ: Mapping[str, str]) -> dict[str, str]:
    """`environ` holds the activation's variables."""
    return {**_defaults(state), **environ, **_linker_flags(environ)}


def show_environment_to_builds(uv: Uv, folder: Path, sites: Sequence[Path | None]) -> None:
    """Behind its own tools, an isolated build then finds what is in these folders."""
    script = f"import site\nfor folder in {tuple(map(str, sites))!a}:\n    site.addsitedir(folder)\n"
    (folder / "sitecustomize.py").write_text(script)
    uv.variables["PYTHONPATH"] = str(folder)


def _linker_flags(environ: Mapping[str, str]) -> dict[str, str]:
    """The linker ignores LD_RUN_PATH once a build gives a run path of its own, as most CMake projects do."""
    if not (run_path := environ.get("LD_RUN_PATH")):
        return {}
    return {"LDFLAGS": f"{environ.get('LDFLAGS', '')} -Xlinker -rpath -Xlinker {shlex.quote(run_path)}".strip()}


def _defaults(state: State) -> dict[str, str]:
    read = System().read
    group = read("/proc/self/cgroup").strip().rpartition("::")[2]
    jobs = parallel_jobs(PLATFORM.usable_cpus(), read("/proc/meminfo"), read(f"/sys/fs/cgroup{group}/memory.max"))
    defaults = {"MAX_JOBS": str(jobs), "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs), "UV_CONCURRENT_BUILDS": "1"}
    # With no GPU in sight, many setup scripts would build for the CPU alone.
    return defaults | ({"FORCE_CUDA": "1"} if state.toolchain and state.toolchain.root else {})
