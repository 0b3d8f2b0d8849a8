"""The constraints that keep a later `pip install` from replacing the GPU build."""

from packaging.requirements import Requirement

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.environment.distributions import Distribution, follow, matches
from gpuenv.environment.facts import Environment
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.state import State

CONSTRAINTS_FILE = "constraints.txt"
GUARD_VARIABLES = ("PIP_CONSTRAINT", "UV_CONSTRAINT")


def is_guarded(state: State | None) -> bool:
    """A repair that only sets variables leaves an environment without a guard."""
    return bool(state and GUARD_VARIABLES[0] in state.activation.prepends)


def stack_roots(environment: Environment, recipes: Recipes) -> list[str]:
    """Requirements that lead to the framework, the compiler and all their GPU wheels."""
    roots = [
        *FRAMEWORK.family,
        *(name for name in environment.distributions if matches(name, recipes.names(VENDOR_WHEELS))),
    ]
    if state := environment.state:
        roots += backend_named(state.backend).toolchain_wheels(state.toolchain, recipes)
    return roots


def guard_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """Pins for the framework, the compiler, and the GPU wheels that those two need. Other GPU wheels stay free."""
    installed, state = environment.distributions, environment.state
    reached, _ = follow(map(Requirement, stack_roots(environment, recipes)), installed, environment.prefix.python or "")
    guarded = (*FRAMEWORK.family, *recipes.names("guarded"))
    lines = [_exactly(installed[name]) for name in sorted(reached) if matches(name, guarded)]
    if state and state.toolchain:
        lines += backend_named(state.backend).held_back(state.toolchain, recipes)
    return lines


def _exactly(dist: Distribution) -> str:
    # `==2.16.0` would also let 2.16.0+cpu in.
    untagged = dist.name in FRAMEWORK.family and "+" not in dist.version
    return f"{dist.name}{'===' if untagged else '=='}{dist.version}"
