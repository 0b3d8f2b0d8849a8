"""The constraints that keep a later `pip install` from replacing the GPU build."""

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.facts import Environment
from gpuenv.facts.packages import gpu_packages
from gpuenv.model.builds import Runtime
from gpuenv.model.state import State
from gpuenv.rules.variants import limits_for
from gpuenv.solve.holding import exact_pin, is_met_or_absent, stack_lines


def is_guarded(state: State | None) -> bool:
    """A repair that only sets variables leaves an environment without a guard."""
    return bool(state and state.activation.with_own_guard().guarded)


def guard_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """Pins for the framework, the compiler, the wheels that those need, and the other GPU builds."""
    return [*stack_lines(environment, recipes), *_package_lines(environment, recipes)]


def _package_lines(environment: Environment, recipes: Recipes) -> list[str]:
    """Each GPU build at its version, and nothing that would overwrite one."""
    state, installed = environment.state, environment.distributions
    pins, barred = [], []
    for found in gpu_packages(environment, recipes, state.backend if state else None):
        if found.variant and not found.variant.on_cpu:
            names = (found.dist.name, found.variant.sign, *found.variant.from_index)
            pins += [exact_pin(installed[name]) for name in names if name in installed]
            barred += [f"{name}<0" for name in found.variant.excludes]
    lines = dict.fromkeys((*pins, *barred, *_runtime_limits(state, recipes)))
    return [line for line in lines if is_met_or_absent(line, installed)]


def _runtime_limits(state: State | None, recipes: Recipes) -> list[str]:
    if not state or not state.toolchain:
        return []
    return limits_for(Runtime(state.backend, state.toolchain.version), state.archs, recipes)
