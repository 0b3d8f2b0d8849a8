"""Why a GPU package gets an older variant, or none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.errors import Conflict
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.model.needs import Misfit
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.rules.fit import RUNTIME, built_for, misfits
from gpuenv.rules.pins import bracketed
from gpuenv.rules.ranges import within
from gpuenv.rules.wheel_facts import facts_of_variant
from gpuenv.solve.choosing import VariantChooser
from gpuenv.solve.context import Context
from gpuenv.solve.fit import machine_misfits
from gpuenv.solve.variants import GpuRequirement
from gpuenv.wording import some_of


def why_not(chooser: VariantChooser, requirement: GpuRequirement, variant: Variant, stack: Stack) -> Misfit | None:
    """Where the stack's runtime is the obstacle, this looks behind it for what rules the right runtime out."""
    context, misfit = chooser.context, chooser.misfit(requirement, variant, stack)
    if not misfit or misfit.constraint != RUNTIME:
        return misfit
    recipes = context.situation.recipes
    runtimes = context.backend.runtimes(FRAMEWORK.builds(context.backend.name, context.needs.machine, recipes), recipes)
    right = (Stack(runtime) for runtime in runtimes if within(runtime.version, variant.runtime))
    faults = [machine_misfits(stack, context) for stack in right]
    if not faults or not all(faults):
        return misfit
    return faults[0][0]._replace(text=f"it is built for {built_for(facts_of_variant(variant))}; {faults[0][0].text}")


def describe(requirement: GpuRequirement, variant: Variant) -> str:
    """`vllm>=0.20`, `jax[cuda13]` or `flash-attn from source`."""
    name = f"{variant.distribution_of(requirement.name)}{bracketed(variant.asked_as[:1])}{variant.versions}"
    if variant.compiled:
        return f"{name} from source"
    return f"{name} prebuilt" if variant.index and not variant.from_index else name


def no_variant(requirement: GpuRequirement, context: Context) -> Conflict:
    """The refusal for a package of which the recipes know nothing that could run on this backend."""
    backend, package, culprits = context.targets.backend, requirement.package, (requirement.requested.name,)
    if package.unavailable:
        traits, other = context.needs.traits, package.substitute_for(ANY_BACKEND)
        ways = ", or ".join(filter(None, [traits.way_out, other]))
        summary = f"{requirement.name} cannot use a GPU on {traits.title}: {package.unavailable}"
        return Conflict(summary, f"Nothing was downloaded. Use {ways}.", culprits=culprits)
    own = [variant for variant in package.variants if variant.backend in (backend, ANY_BACKEND)]
    if not own:
        other = package.substitute_for(backend)
        way_out = f"Use {other}." if other else "Leave it out, or give it an environment of its own with --cpu."
        summary = f"{requirement.name} has no build for {RUNTIME_TITLES[backend]}"
        return Conflict(summary, f"Nothing was downloaded. {way_out}", culprits=culprits)
    known = ", ".join(dict.fromkeys(describe(requirement, variant) for variant in own if not variant.only_if_asked))
    return Conflict(
        f"{requirement.requested} has no build for {RUNTIME_TITLES[backend]} that gpuenv knows; it knows {known}",
        f"Ask for plain {requirement.name}, which becomes the variant that fits.",
        culprits=culprits,
    )


def nothing_together(chooser: VariantChooser, named: Sequence[GpuRequirement], stacks: list[Stack]) -> Conflict:
    """The refusal for a package that fits nowhere, or else for packages that need different stacks."""
    lines = []
    for requirement in named:
        labels = dict.fromkeys(stack.label for stack in stacks if chooser.choose(requirement, stack))
        if not labels:
            return _fits_nowhere(chooser, requirement, stacks)
        lines.append(f"  {requirement.name}: {some_of(list(labels))}")
    return Conflict(
        "\n".join(["these packages need different stacks:", *lines]),
        "Give each an environment of its own, with --env.",
        culprits=tuple(requirement.requested.name for requirement in named),
    )


def _fits_nowhere(chooser: VariantChooser, requirement: GpuRequirement, stacks: list[Stack]) -> Conflict:
    reasons = {}
    for variant in reversed(chooser.candidates(requirement)) if stacks else ():
        stack = next((stack for stack in stacks if not misfits(facts_of_variant(variant), None, stack)), stacks[0])
        if misfit := why_not(chooser, requirement, variant, stack):
            reasons[f"  {describe(requirement, variant)}: {misfit.text}"] = misfit.cure
    cures = "; or ".join(_cures(chooser, requirement, reasons.values())) or "another release or GPU"
    summary = f"no build of {requirement.requested} fits {chooser.context.needs.in_words()}:"
    return Conflict(
        "\n".join([summary, *reasons]), f"What would help: {cures}.", culprits=(requirement.requested.name,)
    )


def _cures(chooser: VariantChooser, requirement: GpuRequirement, of_misfits: Iterable[str]) -> list[str]:
    cures = [cure for cure in dict.fromkeys(of_misfits) if cure]
    plain = replace(requirement, requested=Requested(requirement.name))
    if len(chooser.candidates(requirement)) < len(chooser.candidates(plain)):
        cures.append(f"asking for plain {requirement.name}, which becomes the variant that fits")
    if not cures and (other := requirement.package.substitute_for(chooser.context.targets.backend)):
        cures.append(f"using {other}")
    return cures
