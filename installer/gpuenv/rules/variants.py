"""Whether a variant of a GPU package fits, and what keeps packages from clashing."""

from collections.abc import Collection, Iterable, Iterator

from gpuenv.catalog.package_entries import Variant
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.model import archs
from gpuenv.model.builds import Runtime, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.model.vendors import VENDORS
from gpuenv.rules.code import gpus_without_code, runs_on
from gpuenv.rules.ranges import within
from gpuenv.versions import at_least


def machine_misfits(variant: Variant, needs: Needs) -> Iterator[Misfit]:
    """Why it cannot run on these GPUs, drivers, Python and glibc."""
    for arch in needs.archs:
        yield from _gpu_misfits(variant, archs.plain(arch), needs)
    if variant.driver and (driver := _older_than(variant.driver, needs)):
        yield Misfit("driver", f"it needs driver {variant.driver}, not {driver}", f"driver {variant.driver} or newer")
    if needs.python and not within(needs.python, variant.python):
        yield Misfit("python", f"it needs Python {variant.python}, not {needs.python}", "--python with a new --env")
    if variant.glibc and needs.glibc and not at_least(needs.glibc, variant.glibc):
        cure = f"glibc {variant.glibc} (a newer distribution or container)"
        yield Misfit("glibc", f"it needs glibc {variant.glibc}, not {needs.glibc}", cure)


def _gpu_misfits(variant: Variant, gpu: str, needs: Needs) -> Iterator[Misfit]:
    too_old = variant.oldest and archs.oldest_first([gpu, variant.oldest])[0] != variant.oldest
    if too_old or (variant.targets and gpus_without_code(variant.targets, [gpu])):
        yield Misfit(gpu, f"it has no code for {gpu}")
        return
    native = not variant.targets or any(runs_on(code, gpu) for code in variant.targets)
    by_ptx = gpu in variant.ptx_only or not native
    if by_ptx and variant.ptx_driver and (driver := _older_than(variant.ptx_driver, needs)):
        text = f"it reaches {gpu} as PTX, which needs driver {variant.ptx_driver}, not {driver}"
        yield Misfit("driver", text, f"driver {variant.ptx_driver} or newer")


def _older_than(floor: str, needs: Needs) -> str | None:
    return next((d.version for d in needs.drivers if d.version and not at_least(d.version, floor)), None)


def stack_misfit(variant: Variant, stack: Stack) -> Misfit | None:
    """Why it does not go with this runtime and framework."""
    if not within(stack.runtime.version, variant.runtime):
        return Misfit("runtime", f"it is built for {built_for(variant)}, not {stack.runtime}")
    if stack.build and not within(stack.build.release, variant.framework):
        return Misfit("framework", f"it needs {stack.build.package}{variant.framework}, not {stack.build.release}")
    return None


def built_for(variant: Variant) -> str:
    """`CUDA 12`, or `CUDA >=12.6`."""
    title = next((vendor.runtime_title for vendor in VENDORS if vendor.backend == variant.backend), "any backend")
    return f"{title} {variant.runtime.removeprefix('==').removesuffix('.*')}".strip()


def limits_for(runtime: Runtime, gpus: Iterable[str], recipes: Recipes) -> list[str]:
    """The constraints that keep every package on this runtime's line, and on releases that serve the GPUs."""
    return [
        constraint
        for limit in recipes.limit.values()
        if limit.backend == runtime.backend and within(runtime.version, limit.runtime)
        if not limit.below or archs.oldest_first([*gpus, limit.below])[0] != limit.below
        for constraint in limit.constraints
    ]


def collisions(names: Collection[str], recipes: Recipes) -> list[list[str]]:
    """The groups among these distributions that would overwrite each other."""
    groups = (sorted(name for name in names if matches(name, entry.names)) for entry in recipes.collision.values())
    return [group for group in groups if len(group) > 1]
