"""The combinations that the recipes list as not working."""

from gpuenv.catalog.entries import KnownBad
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.model import archs


def known_bad_for(arch: str, recipes: Recipes) -> list[KnownBad]:
    """The entries that concern this GPU. One that names no GPU concerns them all."""
    return [entry for entry in recipes.known_bad.values() if not entry.archs or archs.plain(arch) in entry.archs]


def bad_build(tag: str, arch: str, recipes: Recipes) -> KnownBad | None:
    """The entry that rules out builds with this tag on this GPU."""
    return next((entry for entry in known_bad_for(arch, recipes) if matches(tag, entry.builds)), None)
