"""The goal that carries out a repair: the smallest change that cures what doctor has found."""

from dataclasses import replace

from gpuenv.facts.situation import Situation
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.goal import Cures, StackPolicy, Targets, ToolchainPolicy
from gpuenv.model.problem import Repair
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import BackendName
from gpuenv.plan.intent import for_another_backend
from gpuenv.solve.targets import diagnosed_targets


def repairing(situation: Situation, backend: BackendName, repair: Repair) -> Situation:
    """The same situation with the repair as its goal. `backend` is the one that was diagnosed."""
    goal, state = situation.goal, situation.environment.state
    if state and state.backend != backend:
        goal = replace(goal, intent=for_another_backend(goal.intent, goal.remembered))
    toolchain, situation = _toolchain_policy(repair, situation), replace(situation, goal=goal)
    goal = replace(
        goal,
        requirements=_requirements(repair, situation),
        # A project's own files name what else the repair brings.
        pins=() if goal.project else repair.pypi,
        vendor_pins=() if goal.project else repair.vendor,
        conda_specs=repair.conda,
        remove=repair.replace,
        targets=Targets(backend) if toolchain == "untouched" else diagnosed_targets(situation, backend),
        stack=_stack_policy(repair, situation),
        toolchain=toolchain,
        minimal=True,
        cures=Cures(repair.sets, repair.drops, repair.library_folders),
    )
    return replace(situation, goal=goal)


def _requirements(repair: Repair, situation: Situation) -> tuple[Requested, ...]:
    """A project's lock is made anew, so all that it asks for takes part."""
    own = (replace(parse_requirement(text), added=True, reason="the repair") for text in repair.packages)
    return (*own, *(situation.intent.wanted.requirements if situation.goal.project else ()))


def _stack_policy(repair: Repair, situation: Situation) -> StackPolicy:
    if repair.build and situation.installed:
        return "rebuilt"
    return "best" if repair.packages else "installed"


def _toolchain_policy(repair: Repair, situation: Situation) -> ToolchainPolicy:
    if repair.toolchain:
        return "provided"
    return "if-at-hand" if repair.touches_activation or repair.packages or situation.goal.project else "untouched"
