"""The goals of the commands that change packages in an environment whose stack stays."""

from dataclasses import replace

from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.goal import Targets
from gpuenv.model.requested import Requested


def keeping_the_stack(situation: Situation) -> Situation:
    """The environment's own targets count, whatever this machine has, and its toolchain and activation stay."""
    state = situation.environment.state
    assert state
    targets = Targets(state.backend, state.archs, state.ptx, state.detected, state.driver)
    goal = replace(situation.goal, targets=targets, stack="installed", toolchain="untouched", minimal=True)
    return replace(situation, goal=goal)


def adding(situation: Situation) -> Situation:
    """Only the packages that this run names are solved for. They join those that the environment remembers."""
    goal, wanted = keeping_the_stack(situation).goal, situation.intent.wanted
    new = tuple(found for found in wanted.requirements if found not in goal.remembered.wanted.requirements)
    intent = replace(goal.intent, wanted=replace(wanted, requirements=_to_remember(situation)))
    return replace(situation, goal=replace(goal, intent=intent, requirements=new))


def _to_remember(situation: Situation) -> tuple[Requested, ...]:
    """A package that `install` named stays named. The framework is not `add`'s to ask for."""
    state = situation.environment.state
    earlier = state.intent.wanted.requirements if state and state.intent else ()
    named = {found.name for found in earlier if found.name and not found.added}
    kept = (found for found in situation.intent.wanted.requirements if found.name != FRAMEWORK.name or not found.added)
    return tuple(replace(found, added=False) if found.name in named else found for found in kept)


def installing_instead(situation: Situation) -> Situation:
    """The goal of `install` with the packages that `add` was given."""
    wanted = situation.intent.wanted
    named = replace(wanted, requirements=tuple(replace(found, added=False) for found in wanted.requirements))
    return situation.intending(release=None, wanted=named)
