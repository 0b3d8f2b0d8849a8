"""The setting in which `gpuenv add` plans: the environment's own targets, whatever this machine has."""

from collections.abc import Sequence
from dataclasses import replace

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import normalise
from gpuenv.facts.situation import Situation
from gpuenv.model.needs import Driver
from gpuenv.model.notes import Notebook, Notes
from gpuenv.model.prefix import Interpreter
from gpuenv.plan.needs import gather_needs
from gpuenv.plan.planner import Setting
from gpuenv.plan.targets import Targets


def settle_addition(situation: Situation) -> Setting:
    """On a machine with no driver, the one that was planned for still counts."""
    state, python = situation.environment.state, situation.environment.prefix.python
    assert state and python
    backend = backend_named(state.backend)
    needs = gather_needs(situation, backend, state.archs, python, Notebook())
    if state.driver and not needs.drivers:
        needs = replace(needs, drivers=(Driver(state.driver),))
    return Setting(situation, Targets(backend, state.archs, state.ptx), Interpreter(python), needs, Notes())


def split_bundles(names: Sequence[str], recipes: Recipes) -> tuple[list[str], tuple[str, ...]]:
    """The names that are packages, and the bundles among them."""
    known = {normalise(name): name for name in recipes.bundle}
    bundles = tuple(dict.fromkeys(known[normalise(name)] for name in names if normalise(name) in known))
    return [name for name in names if normalise(name) not in known], bundles
