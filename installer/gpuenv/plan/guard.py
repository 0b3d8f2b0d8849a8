"""The constraints that keep a later `pip install` from replacing the GPU build."""

import os
from collections.abc import Mapping

from packaging.requirements import Requirement

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.environment.distributions import Distribution, allows, follow, matches, name_of
from gpuenv.environment.facts import Environment
from gpuenv.facts.packages import gpu_packages
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.model.builds import Runtime
from gpuenv.model.state import State
from gpuenv.rules.pins import companion_range
from gpuenv.rules.ranges import within
from gpuenv.rules.variants import limits_for


def is_guarded(state: State | None) -> bool:
    """A repair that only sets variables leaves an environment without a guard."""
    return bool(state and state.activation.with_own_guard().guarded)


def guarded_names(recipes: Recipes) -> tuple[str, ...]:
    """Patterns for the packages whose versions are gpuenv's to decide."""
    return (*FRAMEWORK.family, *recipes.names("guarded"))


def stack_roots(environment: Environment, recipes: Recipes) -> list[str]:
    """Requirements that lead to the framework, the compiler and all their GPU wheels."""
    roots = [
        *FRAMEWORK.family,
        *(name for name in environment.distributions if matches(name, recipes.names(VENDOR_WHEELS))),
    ]
    if (state := environment.state) and state.toolchain:
        roots += backend_named(state.backend).toolchains.pins(state.toolchain, recipes).pypi
    return roots


def guard_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """Pins for the framework, the compiler, the wheels that those need, and the other GPU builds."""
    return [*stack_lines(environment, recipes), *_package_lines(environment, recipes)]


def stack_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """The framework's and the compiler's part of the guard."""
    installed, state = environment.distributions, environment.state
    reached, _ = follow(map(Requirement, stack_roots(environment, recipes)), installed, environment.prefix.python or "")
    guarded = guarded_names(recipes)
    ranges = _companion_ranges(environment, recipes)
    lines = [ranges.get(name) or _exactly(installed[name]) for name in sorted(reached) if matches(name, guarded)]
    if state and state.toolchain:
        lines += backend_named(state.backend).toolchains.pins(state.toolchain, recipes).constraints
    return lines


def _companion_ranges(environment: Environment, recipes: Recipes) -> dict[str, str]:
    """Only PyPI's build can take other releases of its companions from PyPI."""
    machine = os.uname().machine
    build = known_as(FRAMEWORK.read(environment.prefix.site, environment.distributions), machine, recipes)
    dist = environment.distributions.get(FRAMEWORK.name)
    if not build or not build.on_pypi or not dist or "+" in dist.version:
        return {}
    builds = FRAMEWORK.builds(build.runtime.backend, machine, recipes)
    ranges = {name: companion_range(build, name, builds) for name in build.companions}
    installed = {name: dist for name, dist in environment.distributions.items() if name in ranges}
    return {name: name + ranges[name] for name, dist in installed.items() if within(dist.version, ranges[name])}


def _package_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """Each GPU build at its version, and nothing that would overwrite one."""
    state, installed = environment.state, environment.distributions
    present = gpu_packages(environment, recipes, state.backend if state else None)
    builds = [(found, found.variant) for found in present if found.variant and not found.variant.on_cpu]
    held = [name for found, v in builds for name in (found.dist.name, v.sign, *v.from_index) if name in installed]
    lines = [_exactly(installed[name]) for name in held]
    lines += (f"{name}<0" for _, variant in builds for name in variant.excludes)
    if state and state.toolchain:
        lines += limits_for(Runtime(state.backend, state.toolchain.version), state.archs, recipes)
    return [line for line in dict.fromkeys(lines) if is_met_or_absent(line, installed)]


def is_met_or_absent(constraint: str, installed: Mapping[str, Distribution]) -> bool:
    """A limit that is broken already would only block unrelated installs."""
    dist = installed.get(name_of(constraint))
    return not dist or allows(Requirement(constraint), dist.version)


def _exactly(dist: Distribution) -> str:
    # `==2.16.0` would also let 2.16.0+cpu in.
    untagged = dist.name in FRAMEWORK.family and "+" not in dist.version
    return f"{dist.name}{'===' if untagged else '=='}{dist.version}"
