"""Which runtime a plan with no framework of its own is made around."""

from dataclasses import replace

from gpuenv.backends.protocol import Backend
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.needs import Needs
from gpuenv.model.notes import Notebook
from gpuenv.model.vendors import CPU
from gpuenv.solve.selection import first_fit, nothing_fits, stacks_of


def runtime_alone(
    situation: Situation, backend: Backend, builds: list[Build], needs: Needs, notes: Notebook
) -> Runtime:
    """That of an installed SDK or framework, else of the build that would be chosen, else the newest."""
    needs, installed = replace(needs, demands={}, pypi_only=False), situation.installed
    if backend.name == CPU:
        return Runtime(CPU)
    if version := backend.toolchains.adopted_version(situation, needs.archs):
        # The recipes may know the index that has the rest of it.
        known = first_fit(stacks_of(builds_for_sdk(builds, version)), replace(needs, python=None), situation.recipes)
        return known.runtime if known else Runtime(backend.name, version, needs.archs, style="multi-arch")
    bare = [Stack(runtime) for runtime in backend.runtimes(builds, situation.recipes)]
    if installed and installed.backend == backend.name:
        return _of_the_framework(situation, backend, bare, needs, notes)
    return _recorded(situation, bare, needs) or _best(situation, builds, bare, needs, notes)


def builds_for_sdk(builds: list[Build], version: str) -> list[Build]:
    """Those that run on an SDK of this release."""
    return [build for build in builds if build.runtime.version == version and not build.runtime.self_contained]


def _of_the_framework(
    situation: Situation, backend: Backend, bare: list[Stack], needs: Needs, notes: Notebook
) -> Runtime:
    installed = situation.installed
    assert installed
    own = [stack for stack in bare if stack.runtime.version == installed.runtime]
    matching = first_fit(own, needs, situation.recipes, notes)
    if own and not matching:
        refusal = nothing_fits(own, needs, situation.recipes, f"compiler for the installed {installed}")
        raise Refusal(refusal.message, "Leave out --no-torch to replace it with a build that fits.")
    if needs.devel and not own:
        raise Refusal(f"no devel SDK is known for the installed {installed}", "Leave out --no-torch to replace it.")
    notes.reasons.append(f"toolchain {installed.runtime}: the version of the installed {installed}")
    if matching:
        return matching.runtime
    return replace(backend.runtime_of(situation, None, needs.archs), targets=needs.archs, overrides={})


def _recorded(situation: Situation, bare: list[Stack], needs: Needs) -> Runtime | None:
    """A minimal change keeps the compiler that is there, while it fits."""
    toolchain = situation.environment.toolchain
    if not situation.goal.minimal or not toolchain or toolchain.kind == "system":
        return None
    same = first_fit([stack for stack in bare if stack.runtime.version == toolchain.version], needs, situation.recipes)
    return same.runtime if same else None


def _best(situation: Situation, builds: list[Build], bare: list[Stack], needs: Needs, notes: Notebook) -> Runtime:
    recipes, any_python = situation.recipes, replace(needs, python=None)
    stacks = stacks_of(build for build in builds if not build.runtime.self_contained)
    if stack := first_fit(stacks, needs, recipes) or first_fit(stacks, any_python, recipes):
        if not situation.goal.minimal:
            notes.reasons.append(f"no {FRAMEWORK.name}; the newest that would fit is {stack.label}")
        return stack.runtime
    if not (stack := first_fit(bare, needs, recipes, notes)):
        raise nothing_fits(bare, any_python, recipes, "toolchain")
    notes.reasons.append(f"toolchain {stack.runtime.version}: the newest that fits")
    return stack.runtime
