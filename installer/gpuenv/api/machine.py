"""The machine, for the running Python."""

import functools
import sys
from pathlib import Path

from gpuenv.catalog.loader import load_recipes
from gpuenv.catalog.recipes import Recipes
from gpuenv.host.detect import detect_host, platform_of
from gpuenv.host.system import System
from gpuenv.model.host import Host


@functools.cache
def recipes() -> Recipes:
    return load_recipes().on(platform_of(System()))


def detect() -> Host:
    """This machine's GPUs, drivers and toolkits, as `gpuenv detect` shows them. Every call looks again."""
    return detect_host(System(), recipes, Path(sys.prefix))


def bundle_family(gfx: str) -> str | None:
    """The name of the prebuilt ROCm bundle that has code for this target, or None if there is none."""
    target = gfx.strip().lower().partition(":")[0]
    return next((name for name, family in recipes().bundle_family.items() if target in family.targets), None)
