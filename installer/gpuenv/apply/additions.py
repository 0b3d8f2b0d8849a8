"""Install the user's own packages under the guard, building those that come as source for this environment."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gpuenv.apply.index_settings import other_indexes
from gpuenv.apply.uv import BUILD_FAILED, Uv
from gpuenv.apply.wheels import Stage, Staged
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches, normalise
from gpuenv.environment.facts import Environment, read_environment
from gpuenv.environment.pip_config import pip_settings
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.journal.transaction import Transaction
from gpuenv.model.state import State
from gpuenv.plan.fit import python_fits
from gpuenv.plan.model import Packages, Plan
from gpuenv.progress import Progress
from gpuenv.textfiles import read_user_text

GB_PER_JOB = 4
"""What one nvcc or hipcc process takes on a large torch extension."""
_LACKS_BUILD_TOOL = re.compile(r"ModuleNotFoundError|ImportError|doesn't declare it as a build|Cannot import|not found")


def parallel_jobs(cpus: int, meminfo: str, cgroup_limit: str) -> int:
    limits = [int(kb) << 10 for kb in re.findall(r"MemAvailable:\s+(\d+)", meminfo)]
    limits += [int(cgroup_limit)] if cgroup_limit.strip().isdigit() else []
    return max(1, min([cpus, *(limit // (GB_PER_JOB << 30) for limit in limits)]))


def _build_variables(state: State, environ: Mapping[str, str]) -> dict[str, str]:
    read = System().read
    group = read("/proc/self/cgroup").strip().rpartition("::")[2]
    jobs = parallel_jobs(len(os.sched_getaffinity(0)), read("/proc/meminfo"), read(f"/sys/fs/cgroup{group}/memory.max"))
    defaults = {"MAX_JOBS": str(jobs), "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs), "UV_CONCURRENT_BUILDS": "1"}
    # With no GPU in sight, many setup scripts would build for the CPU alone.
    defaults |= {"FORCE_CUDA": "1"} if state.toolchain and state.toolchain.root else {}
    return {**defaults, **environ}


def stage_additions(
    changes: Transaction, plan: Plan, recipes: Recipes, environ: Mapping[str, str], progress: Progress
) -> Staged:
    """`environ` holds the activation's variables."""
    environment, packages, state = read_environment(plan.prefix.path), plan.packages, plan.state
    prefix = environment.prefix
    stage = Stage(changes, prefix, [*packages.constraints, *_users_constraints(environment, recipes, environ)])
    uv = Uv(prefix.path, _build_variables(state, environ), progress)
    # uv does not know that a wheel it built depends on the framework, the targets and the run path.
    key = hashlib.sha256(repr((state.build, state.compile_archs, str(prefix.path))).encode()).hexdigest()[:12]
    uv.variables["UV_CACHE_DIR"] = str(uv.cache_folder() / "gpuenv-add" / key)
    progress.step("Resolving, downloading and building packages")
    if packages.vendor:
        uv.install(stage.folder, packages.vendor, stage.constraints, packages.index)
    options = [*(f"--requirements={file}" for file in packages.files), *other_indexes(prefix.path, environ)]
    try:
        try:
            uv.install(stage.folder, packages.wanted, stage.constraints, None, [*options, "--no-build-isolation"])
        except GpuenvError as error:
            if not BUILD_FAILED.search(error.output) or not _LACKS_BUILD_TOOL.search(error.output):
                raise
            # Its build tools come in isolation, and the environment's own framework is put in front of them.
            uv.variables["PYTHONPATH"] = str(prefix.site)
            uv.install(stage.folder, packages.wanted, stage.constraints, None, options)
    except GpuenvError as error:
        raise _conflict(error, environment, recipes) or error from None
    return stage.finish(Packages(), ())


def _users_constraints(environment: Environment, recipes: Recipes, environ: Mapping[str, str]) -> list[str]:
    """Their plain lines, less those about the GPU stack."""
    files = [
        *pip_settings(environment.prefix.path, environ).get("constraint", "").split(),
        *environ.get("UV_CONSTRAINT", "").split(),
    ]
    stack = (*FRAMEWORK.family, *recipes.package_set["guarded"].names)
    lines = (
        line.strip()
        for file in dict.fromkeys(files)
        if os.path.isfile(file)
        for line in read_user_text(Path(file), 4).splitlines()
    )
    return [line for line in lines if (name := re.match(r"\w[\w.-]*", line)) and not matches(normalise(name[0]), stack)]


def _conflict(error: GpuenvError, environment: Environment, recipes: Recipes) -> Refusal | None:
    said = " ".join(error.output.split())
    if "No solution found" not in said:
        return None
    installed_build, python = (
        FRAMEWORK.read(environment.prefix.site, environment.distributions),
        environment.prefix.python or "",
    )
    family = "|".join(sorted(FRAMEWORK.family, key=len, reverse=True))
    wishes = re.findall(
        rf"(?:([\w.-]+)\S* depends? on|you require) ({family})((?:[<>=!~]=?=?[\w.*+]+,?)*)(?=[ ,.]|$)",
        said.replace("torch<0", ""),
    )
    for wisher, name, specifier in wishes:
        who, wish = wisher or "the request", specifier.rstrip(",.")
        if not installed_build:
            return Refusal(
                f"{who} needs {name}{wish}, and this environment has no torch",
                "Run `gpuenv install` first, without --no-torch.",
            )
        try:
            allowed = SpecifierSet(wish)
        except InvalidSpecifier:
            continue
        installed = environment.distributions.get(name)
        if installed and allowed.contains(installed.version, prereleases=True):
            continue
        builds = (
            b
            for b in FRAMEWORK.builds(installed_build.backend, os.uname().machine, recipes)
            if python_fits(python, b.python)
        )
        fitting = next(
            (b.release for b in builds if allowed.contains(f"{b.companions.get(name, b.release)}+{b.tag}")), None
        )
        way = (
            f"Run `gpuenv install --torch {fitting}`, then add it again"
            if fitting
            else "No known build of torch would do; choose another release of it"
        )
        return Refusal(
            f"{who} requires {name}{wish}, and the environment is pinned to torch {installed_build.version}",
            f"The environment is as it was. {way}.",
        )
    return None
