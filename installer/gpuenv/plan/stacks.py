"""Which stack a plan is made around, and which Python goes with it."""

from dataclasses import replace
from typing import NamedTuple

from gpuenv.backends.protocol import Backend
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.model.builds import Build, Stack
from gpuenv.model.needs import Needs
from gpuenv.model.notes import Notebook
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.plan.fit import pythons_for, stack_misfits
from gpuenv.plan.runtimes import builds_for_sdk, runtime_alone
from gpuenv.plan.selection import first_fit, is_wished, nothing_fits, stacks_of


class Choice(NamedTuple):
    stack: Stack
    python: str | None = None
    """Set where the Python at hand will not do."""


def choose_stack(situation: Situation, backend: Backend, needs: Needs, notes: Notebook) -> Choice:
    """The newest build that fits, unless the environment or the intent calls for another."""
    builds = FRAMEWORK.builds(backend.name, needs.machine, situation.recipes)
    if situation.request.repair and situation.installed:
        return Choice(_for_repair(situation, backend, builds, needs, notes))
    if not builds:
        raise Refusal(f"the recipes have no {_subject(backend)} for {needs.machine}", "--cpu installs without a GPU.")
    if situation.intent.no_framework:
        return Choice(Stack(runtime_alone(situation, backend, builds, needs, notes)))
    if stack := _staying(situation, backend, needs, notes) or _for_adopted_sdk(
        situation, backend, builds, needs, notes
    ):
        return Choice(stack)
    return _newest(situation, backend, builds, needs, notes)


def _subject(backend: Backend) -> str:
    return f"{RUNTIME_TITLES[backend.name]} build of {FRAMEWORK.name}"


def _newest(situation: Situation, backend: Backend, builds: list[Build], needs: Needs, notes: Notebook) -> Choice:
    recipes, wish, subject = situation.recipes, situation.intent.release, _subject(backend)
    if wish is not None:
        builds, subject = _wished(wish, builds, subject), f"{subject} {wish.strip()}"
    python, stack = None, first_fit(stacks_of(builds), needs, recipes, notes)
    if not stack and not situation.request.python and not situation.environment.prefix.python:
        stack = first_fit(stacks_of(filter(pythons_for, builds)), replace(needs, python=None), recipes, notes)
        if stack and stack.build:
            python = pythons_for(stack.build)[0]
            notes.reasons.append(f"Python {python}: no fitting build has a wheel for Python {needs.python}")
    if not stack:
        raise nothing_fits(stacks_of(builds), needs, recipes, subject)
    among = "of those that --torch allows, " if wish else ""
    fitted = replace(needs, python=python or needs.python).in_words()
    notes.reasons.append(f"{stack.build}: {among}the newest build that fits {fitted}")
    return Choice(stack, python)


def _wished(text: str, builds: list[Build], subject: str) -> list[Build]:
    if wished := [build for build in builds if is_wished(text, build.release, build.tag)]:
        return wished
    same_release = [build.label for build in builds if is_wished(text.partition("+")[0], build.release, build.tag)]
    known = dict.fromkeys(same_release or [build.release for build in builds])
    raise Refusal(f"the recipes have no {subject} {text.strip()}", f"They have {', '.join(known)}.")


def _for_adopted_sdk(
    situation: Situation, backend: Backend, builds: list[Build], needs: Needs, notes: Notebook
) -> Stack | None:
    version, installed = backend.toolchains.adopted_version(situation, needs.archs), situation.installed
    if not version or situation.intent.release is not None:
        return None
    candidates = sorted(builds_for_sdk(builds, version), key=lambda b: not installed or b.label != installed.version)
    if stack := first_fit(stacks_of(candidates), needs, situation.recipes):
        notes.reasons.append(f"{stack.build}: it is built for the environment's {stack.runtime}")
    return stack


def as_it_stands(situation: Situation, backend: Backend, needs: Needs) -> Stack:
    """The installed build, to stay as it is."""
    installed = situation.installed
    assert installed
    runtime = backend.runtime_of(situation, known_as(installed, needs.machine, situation.recipes), needs.archs)
    return Stack.of(
        Build(installed.package, installed.release, installed.tag, runtime, runtime.targets, installed=True)
    )


def _staying(situation: Situation, backend: Backend, needs: Needs, notes: Notebook) -> Stack | None:
    """A fitting build stays if conda owns it, or if it belongs to an SDK that is being adopted."""
    installed, wish = situation.installed, situation.intent.release
    if not installed or installed.backend != backend.name:
        return None
    if wish is not None and not is_wished(wish, installed.release, installed.tag):
        return None
    # What the recipes pin is planned as usual, which also completes a partial install.
    unknown = installed.targets and not known_as(installed, needs.machine, situation.recipes)
    from_jetpack = unknown and any(driver.jetson for driver in needs.drivers)
    if (
        not installed.conda_owned
        and not from_jetpack
        and not (unknown and backend.toolchains.adopted_version(situation, needs.archs) == installed.runtime)
    ):
        return None
    stack = as_it_stands(situation, backend, needs)
    if found := stack_misfits(stack, replace(needs.alone(), native_compiler=False), situation.recipes):
        notes.passed_over.append(f"the installed {installed.version}: {found[0].text}")
        return None
    why = "conda owns it" if installed.conda_owned else "it belongs to the SDK at hand"
    notes.reasons.append(f"{installed} stays: {why}, and it fits")
    return stack


def _for_repair(situation: Situation, backend: Backend, builds: list[Build], needs: Needs, notes: Notebook) -> Stack:
    """The installed build unless it is the fault; else the release that was asked for, its own, or the newest."""
    installed, repair, wish = situation.installed, situation.request.repair, situation.intent.release
    assert installed and repair
    if not repair.build and installed.backend == backend.name:
        return as_it_stands(situation, backend, needs)
    if not repair.build:
        return Stack(runtime_alone(situation, backend, builds, needs, notes))
    wished = [build for build in builds if wish and is_wished(wish, build.release, build.tag)]
    same = [build for build in builds if build.release == installed.release]
    for candidates, why in ((wished, "the release that --torch named"), (same, "the installed release")):
        candidates.sort(key=lambda build: (build.label != installed.version, build.release != installed.release))
        if stack := first_fit(stacks_of(candidates), replace(needs, demands={}), situation.recipes, notes):
            notes.reasons.append(f"{stack.build}: {why}, in a build that fits")
            return stack
    if not (stack := first_fit(stacks_of(builds), needs, situation.recipes, notes)):
        raise nothing_fits(stacks_of(builds), needs, situation.recipes, _subject(backend))
    notes.reasons.append(f"{stack.build}: the newest build that fits; none of the installed release does")
    return stack
