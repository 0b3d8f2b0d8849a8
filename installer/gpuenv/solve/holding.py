"""The constraints that hold an installed stack where it is."""

from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.environment.distributions import Distribution, allows, follow, matches, name_of
from gpuenv.environment.facts import Environment
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.platform import PLATFORM
from gpuenv.rules.pins import companion_range
from gpuenv.rules.ranges import within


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


def stack_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """The framework's and the compiler's part of the guard."""
    installed, state = environment.distributions, environment.state
    reached, _ = follow(map(Requirement, stack_roots(environment, recipes)), installed, environment.prefix.python or "")
    guarded = guarded_names(recipes)
    ranges = _companion_ranges(environment, recipes)
    lines = [ranges.get(name) or exact_pin(installed[name]) for name in sorted(reached) if matches(name, guarded)]
    if state and state.toolchain:
        lines += backend_named(state.backend).toolchains.pins(state.toolchain, recipes).constraints
    return lines


def _companion_ranges(environment: Environment, recipes: Recipes) -> dict[str, str]:
    """Only PyPI's build can take other releases of its companions from PyPI."""
    machine = PLATFORM.identity()[1]
    build = known_as(FRAMEWORK.read(environment.prefix.site, environment.distributions), machine, recipes)
    dist = environment.distributions.get(FRAMEWORK.name)
    if not build or not build.on_pypi or not dist or "+" in dist.version:
        return {}
    builds = FRAMEWORK.builds(build.runtime.backend, machine, recipes)
    ranges = {name: companion_range(build, name, builds) for name in build.companions}
    installed = {name: dist for name, dist in environment.distributions.items() if name in ranges}
    return {name: name + ranges[name] for name, dist in installed.items() if within(dist.version, ranges[name])}


def is_met_or_absent(constraint: str, installed: Mapping[str, Distribution]) -> bool:
    """A limit that is broken already would only block unrelated installs."""
    dist = installed.get(name_of(constraint))
    return not dist or allows(Requirement(constraint), dist.version)


def exact_pin(dist: Distribution) -> str:
    """The constraint that only this very build meets."""
    # `==2.16.0` would also let 2.16.0+cpu in.
    untagged = dist.name in FRAMEWORK.family and "+" not in dist.version
    return f"{dist.name}{'===' if untagged else '=='}{dist.version}"


def frameworks_needs(environment: Environment) -> Iterator[str]:
    """The limits that the installed framework and its companions set on other packages."""
    for name in filter(environment.distributions.__contains__, FRAMEWORK.family):
        for need in environment.distributions[name].requirements(environment.prefix.python or ""):
            if need.specifier and need.name not in FRAMEWORK.family:
                yield f"{need.name}{need.specifier}"
