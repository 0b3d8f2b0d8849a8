"""The intent of an environment whose state records none: the least that explains what was installed."""

import itertools
from dataclasses import replace

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build, Stack
from gpuenv.model.intent import Intent
from gpuenv.model.needs import Driver, Needs
from gpuenv.model.state import State
from gpuenv.model.vendors import CPU
from gpuenv.rules.evidence import backend_from_gpus
from gpuenv.rules.lines import line_of
from gpuenv.solve.arch_flag import ArchList
from gpuenv.solve.selection import first_fit, names_release, stacks_of


def infer_intent(situation: Situation, state: State) -> Intent:
    """A bare `install` with it keeps the environment as it is, on the machine that it was made on."""
    intent = Intent(
        backend=state.backend if _backend_was_named(situation, state) else None,
        arch=str(ArchList(state.archs, state.ptx)) if state.archs and not state.detected else None,
        devel=bool(state.toolchain and state.toolchain.kind.endswith("-devel")),
        index_url=state.index_url,
    )
    builds = FRAMEWORK.builds(state.backend, situation.host.machine, situation.recipes)
    for release, driver in itertools.product(_possible_releases(state), _possible_drivers(situation, state, builds)):
        if _would_give(state, situation, builds, release, driver):
            return replace(intent, release=release, driver=driver)
    return intent


def _backend_was_named(situation: Situation, state: State) -> bool:
    preferred = backend_from_gpus(situation.host.gpus)
    is_overruled = preferred and preferred.backend != state.backend and situation.host.gpus_for(state.backend)
    return state.backend == CPU or bool(is_overruled)


def _possible_releases(state: State) -> list[str | None]:
    """What --torch may have been, the least telling first."""
    return [None, state.build.partition("+")[0], state.build] if state.build else [None]


def _possible_drivers(situation: Situation, state: State, builds: list[Build]) -> list[str | None]:
    """What --driver may have been."""
    if state.detected:
        return [None]
    version = next((build.runtime.version for build in builds if build.label == state.build), None)
    version = version or (state.toolchain.version if state.toolchain else "")
    return [None, backend_named(state.backend).drivers.oldest(version, state.archs, situation.recipes)]


def _would_give(
    state: State, situation: Situation, builds: list[Build], release: str | None, driver: str | None
) -> bool:
    allowed = [build for build in builds if not release or names_release(release, build.release, build.tag)]
    chosen = first_fit(stacks_of(allowed), _needs(situation, state, driver or state.driver), situation.recipes)
    return bool(chosen and _explains(chosen, state, situation.recipes))


def _needs(situation: Situation, state: State, driver: str | None) -> Needs:
    host, python = situation.host, situation.environment.prefix.python
    drivers = (Driver(driver),) if driver else ()
    return Needs(state.archs, host.machine, host.glibc or "", python, drivers, demands=situation.demands)


def _explains(stack: Stack, state: State, recipes: Recipes) -> bool:
    if state.build:
        return stack.label == state.build
    if not state.toolchain:
        return True
    lines = {line_of(state.backend, version, recipes) for version in (stack.runtime.version, state.toolchain.version)}
    return len(lines) == 1
