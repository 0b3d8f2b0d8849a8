"""Frameworks that need code. Every other GPU package is recipe data."""

from gpuenv.catalog.recipes import Recipes
from gpuenv.frameworks.protocol import Framework
from gpuenv.frameworks.torch import Torch
from gpuenv.model.builds import Build, InstalledBuild

FRAMEWORK: Framework = Torch()
"""The framework that comes when nothing else is named, and that the flags and JSON keys refer to."""


def known_as(installed: InstalledBuild | None, machine: str, recipes: Recipes) -> Build | None:
    """The recipes' entry for an installed build."""
    if not installed:
        return None
    builds = FRAMEWORK.builds(installed.backend, machine, recipes)
    return next((build for build in builds if build.label == installed.version), None)
