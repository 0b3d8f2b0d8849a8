"""Build source packages once, against this environment's framework, compiler and targets.

Their own build tools come in isolation. Behind those, the build sees the environment, so a setup script that
imports the framework finds it, and one that declares it gets an empty stand-in in place of a second download.
"""

import hashlib
import os
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv.apply.locked import line_for, users_uv
from gpuenv.apply.wheels import Stage
from gpuenv.catalog.package_entries import Variant
from gpuenv.catalog.recipes import Recipes
from gpuenv.clients.index_settings import users_constraints
from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Uv
from gpuenv.environment.distributions import matches, name_of, read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.state import State
from gpuenv.plan.model import Plan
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
    workload, sources = plan.workload, _sources_of(plan.lock)
    held = (*FRAMEWORK.family, *recipes.names("guarded"), *recipes.packages_by_name)
    stage.constrain(
        [
            f"{p.name}=={p.version}"
            for p in plan.lock.packages.values()
            if p.version and not p.direct and matches(p.name, held)
        ]
    )
    stage.constrain([*workload.constraints, *users_constraints(plan.prefix.path, guarded_names(recipes), environ)])
    stage.constrain(
        [] if plan.state.build or FRAMEWORK.name in read_distributions(stage.site) else [f"{FRAMEWORK.name}<0"]
    )
    variants = {choice.distribution: choice.variant for choice in workload.variants}
    itself = [package for package in sources if plan.project and package.url == plan.project.folder.as_uri()]
    plain = [line_for(p, workload.roots) for p in sources if p.name not in variants and p not in itself]
    jobs: list[tuple[list[str], Variant | None]] = [([*plain, *map(str, plan.lock.unread)], None)]
    jobs += (([line_for(p, workload.roots)], variants[p.name]) for p in sources if p.name in variants)
    for lines, variant in jobs:
        if lines:
            progress.step(f"Building {without_credentials(some_of([line.replace('===', ' ') for line in lines]))}")
            with tempfile.TemporaryDirectory(prefix="gpuenv-build-") as folder:
                _build(stage, plan, lines, variant, environ, progress, Path(folder))
    for package in itself:  # Its own metadata knows nothing of its sources, and its dependencies are there.
        uv = users_uv(plan, build_variables(plan.state, environ), progress)
        uv.install(stage.folder, [line_for(package, ())], stage.constraints, ["--no-deps"])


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
    if tools := [
        text
        for text in (variant.build.requires if variant else ())
        if name_of(text) not in read_distributions(stage.site)
    ]:
        uv.install(stage.folder, tools, stage.constraints)
    show_environment_to_builds(uv, folder, [stage.site, plan.prefix.site])
    stand_ins = StandIns(folder, "py3-none-any")
    provided = [dist for name, dist in read_distributions(stage.site).items() if name in FRAMEWORK.family]
    for dist in provided:
        stand_ins.add(dist.name, f"{dist.version.partition('+')[0]}+zzz")
    (folder / "pins").write_text("".join(f"{dist.name}=={dist.version.partition('+')[0]}+zzz\n" for dist in provided))
    (folder / "excludes").write_text("".join(f"{name}\n" for name in plan.workload.excludes))
    options = [f"--build-constraints={(folder / 'pins').as_uri()}", f"--excludes={(folder / 'excludes').as_uri()}"]
    lines = [*plan.workload.sources.options, *lines]
    try:
        uv.install(stage.folder, lines, stage.constraints, options, stand_ins.places())
    except GpuenvError as error:
        # Nothing was compiled yet. Its build tools cannot be fetched, or ask for another framework than is here.
        if not re.search(r"Failed to (resolve|install) requirements from", error.output):
            raise
        try:
            uv.install(stage.folder, lines, stage.constraints, [options[1], "--no-build-isolation"])
        except GpuenvError as second:
            raise error if "ModuleNotFoundError" in second.output else second from None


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
    jobs = parallel_jobs(len(os.sched_getaffinity(0)), read("/proc/meminfo"), read(f"/sys/fs/cgroup{group}/memory.max"))
    defaults = {"MAX_JOBS": str(jobs), "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs), "UV_CONCURRENT_BUILDS": "1"}
    # With no GPU in sight, many setup scripts would build for the CPU alone.
    return defaults | ({"FORCE_CUDA": "1"} if state.toolchain and state.toolchain.root else {})
