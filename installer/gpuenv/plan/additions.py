"""Make the plan for `gpuenv add`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv.environment.distributions import normalise
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.model.state import State
from gpuenv.plan.guard import guard_lines
from gpuenv.plan.model import Packages, Plan
from gpuenv.plan.repairs import plan_of_packages_alone
from gpuenv.rules.pins import Pin, pin_of


def make_addition_plan(
    situation: Situation, names: Sequence[str], files: Sequence[Path], bundle_url: str | None
) -> Plan:
    """The user's packages and bundles, under the guard."""
    state, known = situation.environment.state, {normalise(name): name for name in situation.recipes.bundle}
    assert state
    wanted = tuple(name for name in names if normalise(name) not in known)
    pins = _absent_companions(situation, state)
    named = {normalise(re.split(r"[^\w.-]", text)[0]) for text in wanted}
    vendor = tuple(pin.requirement for name, pin in pins.items() if name in named and pin.from_vendor)
    build = known_as(situation.installed, situation.host.machine, situation.recipes)
    packages = Packages(
        vendor=vendor,
        index=(situation.intent.index_url or build.runtime.index) if vendor and build else None,
        constraints=(*_held(situation), *(re.sub(r"\[.*\]", "", pin.requirement) for pin in pins.values())),
        wanted=wanted,
        files=tuple(files),
    )
    bundles = tuple(dict.fromkeys(known[normalise(name)] for name in names if normalise(name) in known))
    return replace(
        plan_of_packages_alone(situation, state.backend), packages=packages, bundles=bundles, bundle_url=bundle_url
    )


def _absent_companions(situation: Situation, state: State) -> dict[str, Pin]:
    build = known_as(situation.installed, situation.host.machine, situation.recipes)
    if not build:
        return {}
    absent = [name for name in build.companions if name not in situation.environment.distributions]
    return {name: pin_of(build, name, state.archs, bool(situation.intent.index_url)) for name in absent}


def _held(situation: Situation) -> Iterator[str]:
    """The guard, and what the framework itself needs."""
    environment = situation.environment
    yield from guard_lines(environment, situation.recipes)
    if not situation.installed:
        yield f"{FRAMEWORK.name}<0"
    for name in filter(environment.distributions.__contains__, FRAMEWORK.family):
        needs = environment.distributions[name].requirements(environment.prefix.python or "")
        yield from (
            f"{need.name}{need.specifier}" for need in needs if need.specifier and need.name not in FRAMEWORK.family
        )
