"""Say why a candidate's stack and variants were taken, and what they cost."""

from collections.abc import Sequence
from dataclasses import replace

from gpuenv.model.builds import Stack
from gpuenv.model.dating import NOW
from gpuenv.model.needs import Needs
from gpuenv.model.notes import Decision, Notebook
from gpuenv.rules.ranges import within
from gpuenv.solve.candidates import Candidate, needs_beside
from gpuenv.solve.choosing import VariantChooser
from gpuenv.solve.context import Discoveries
from gpuenv.solve.explanations import describe, why_not
from gpuenv.solve.fit import stack_misfits
from gpuenv.solve.selection import grouped_misfits
from gpuenv.solve.variants import GpuRequirement, VariantChoice


def note_decisions(candidate: Candidate, discoveries: Discoveries, notes: Notebook) -> None:
    context, chooser = candidate.context, VariantChooser(candidate.context, discoveries)
    needs = needs_beside(context, candidate.variants)
    notes.include(candidate.tier.notes)
    if (as_of := context.goal.intent.as_of) and context.situation.requested and not context.goal.project:
        notes.reasons.append(
            f"releases of {context.day or 'today'}: {as_of.why if context.day or as_of.day == NOW else '--upgrade'}"
        )
    _note_stack(candidate, discoveries, needs, notes)
    for choice in candidate.variants:
        _note_variant(choice, candidate.stack, chooser, notes)
    served = {choice.requirement.name for choice in candidate.variants}
    for requirement in candidate.requirements.gpu:
        if requirement.name not in served:
            notes.warnings.append(_unserved(requirement, candidate.stack, chooser))
    if candidate.stack.incoming and context.goal.stack != "installed":
        faults = stack_misfits(candidate.stack, needs, context.situation.recipes)
        notes.warnings += (f"{fault.text}; it may stop working" for fault in faults if fault.constraint == "packages")
    if candidate.cost.undescribed:
        runtime = candidate.stack.runtime
        notes.warnings.append(f"the requirements were written for another runtime; {runtime} takes its place")


def _note_stack(candidate: Candidate, discoveries: Discoveries, needs: Needs, notes: Notebook) -> None:
    stack, is_requested = candidate.stack, candidate.context.situation.requested
    is_newer = stack.build in discoveries.builds
    reason = _with_packages(candidate, discoveries) if is_requested or is_newer else candidate.tier.reason
    reason = reason.replace("{build}", str(stack.build)).replace("{runtime}", str(stack.runtime))
    if not stack.build or candidate.context.goal.stack == "installed":
        notes.reasons += [reason] if reason else []
        return
    notes.decide(stack.build.package, reason)
    passed_over = _passed_over(candidate, needs)
    notes.decisions += (Decision(stack.build.package, f"passed over {text}") for text in passed_over)
    if not is_requested:
        notes.passed_over += passed_over


def _with_packages(candidate: Candidate, discoveries: Discoveries) -> str:
    stack, installed = candidate.stack, candidate.context.situation.installed
    if stack.build and installed and stack.label == installed.version:
        return f"{stack.build} stays"
    if stack.build in discoveries.builds:
        return f"{stack.build}: newer than the recipes, so it is judged by its metadata and by the audit"
    return f"{stack.build or stack.runtime}: it fits the packages and {candidate.context.needs.in_words()}"


def _passed_over(candidate: Candidate, needs: Needs) -> list[str]:
    """The builds of its tier that would have come first, and do not fit the machines or what is installed."""
    considered: Sequence[Stack] = candidate.tier.considered
    earlier = considered[: considered.index(candidate.stack)] if candidate.stack in considered else ()
    if candidate.cost.broken:
        needs = needs.alone()
    needs = replace(needs, native_compiler=not candidate.cost.foreign_code)
    return grouped_misfits(earlier, candidate.stack, needs, candidate.context.situation.recipes)


def _note_variant(choice: VariantChoice, stack: Stack, chooser: VariantChooser, notes: Notebook) -> None:
    requirement, variant, archs = choice.requirement, choice.variant, chooser.context.needs.archs
    if choice.kept:
        notes.reasons.append(f"{requirement.present} stays")
        return
    root, how = choice.root(archs), _how_it_comes(choice, archs)
    notes.reasons.append(f"{requirement.requested.name}: {root}{how}")
    notes.decisions.append(Decision(choice.distribution, f"{root} is the variant for {stack.runtime}{how}"))
    if ceiling := chooser.discoveries.ceilings.get(requirement.requested.name):
        notes.decide(
            choice.distribution,
            f"  no later than {ceiling}, which is older than usual: the other packages ask for that",
        )
    if variant.on_cpu:
        notes.warnings.append(f"{choice.distribution} will run on the CPU{f': {variant.note}' if variant.note else ''}")
    elif variant.note and stack.build and not within(stack.build.release, variant.expects):
        notes.warnings.append(f"{choice.distribution} beside {stack.build}: {variant.note}")
    newer = chooser.newer_than(choice)
    for other in newer[:1] if variant.below else newer[-1:]:
        if misfit := why_not(chooser, requirement, other, stack):
            notes.decide(choice.distribution, f"  not {describe(requirement, replace(other, below=''))}: {misfit.text}")


def _how_it_comes(choice: VariantChoice, archs: Sequence[str]) -> str:
    if choice.variant.compiled:
        return f", compiled here for {', '.join(archs)}"
    return f", from {choice.index}" if choice.index else ""


def _unserved(requirement: GpuRequirement, stack: Stack, chooser: VariantChooser) -> str:
    if why := requirement.package.unavailable:
        return f"{requirement.name} will not use the GPU: {why}. For that, use {chooser.context.needs.traits.way_out}"
    reasons = (why_not(chooser, requirement, variant, stack) for variant in reversed(chooser.candidates(requirement)))
    why = next((misfit.text for misfit in reasons if misfit), f"it has no build for {stack.runtime}")
    return f"{requirement.present or requirement.name} may not work on the GPU: {why}"
