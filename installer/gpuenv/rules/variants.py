"""What keeps GPU packages from clashing with each other and with the runtime."""

from collections.abc import Collection, Iterable

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.model import archs
from gpuenv.model.builds import Runtime
from gpuenv.rules.ranges import within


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
