"""Why a GPU package gets an older variant, or none."""

from dataclasses import replace

from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.errors import Conflict
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.model.needs import Misfit
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.model.wishes import Wish
from gpuenv.plan.asks import Ask, Pick
from gpuenv.plan.fit import stack_misfits
from gpuenv.plan.picking import Picker
from gpuenv.plan.planner import Setting
from gpuenv.rules.fit import built_for, misfits
from gpuenv.rules.pins import bracketed
from gpuenv.rules.ranges import within
from gpuenv.rules.wheel_facts import facts_of_variant
from gpuenv.wording import some_of


def newer_variants(picker: Picker, pick: Pick) -> list[Variant]:
    """Those that would have been preferred."""
    candidates = picker.candidates(pick.ask)
    return candidates[candidates.index(pick.variant) + 1 :] if pick.variant in candidates else []


def why_not(picker: Picker, ask: Ask, variant: Variant, stack: Stack) -> Misfit | None:
    """Where the stack's runtime is the obstacle, this looks behind it for what rules the right runtime out."""
    setting, misfit = picker.setting, picker.misfit(ask, variant, stack)
    if not misfit or misfit.constraint != "runtime":
        return misfit
    backend, recipes = setting.targets.backend, setting.situation.recipes
    runtimes = backend.runtimes(FRAMEWORK.builds(backend.name, setting.needs.machine, recipes), recipes)
    lenient = replace(setting.needs.alone(), native_compiler=False)
    faults = [
        stack_misfits(Stack(runtime), lenient, recipes)
        for runtime in runtimes
        if within(runtime.version, variant.runtime)
    ]
    if faults and all(faults):
        return faults[0][0]._replace(
            text=f"it is built for {built_for(facts_of_variant(variant))}; {faults[0][0].text}"
        )
    return misfit


def describe(ask: Ask, variant: Variant) -> str:
    """`vllm>=0.20`, `jax[cuda13]` or `flash-attn from source`."""
    name = f"{variant.distribution_of(ask.name)}{bracketed(variant.asked_as[:1])}{variant.versions}"
    return (
        name
        + (" from source" if variant.compiled else "")
        + (" prebuilt" if variant.index and not variant.from_index else "")
    )


def no_variant(ask: Ask, setting: Setting) -> Conflict:
    """For a package of which the recipes know nothing that could run on this backend."""
    backend = setting.targets.backend.name
    own = [variant for variant in ask.package.variants if variant.backend in (backend, ANY_BACKEND)]
    if not own:
        other = ask.package.substitute_for(backend)
        substitute = f"Use {other}." if other else "Leave it out, or give it an environment of its own with --cpu."
        return Conflict(
            f"{ask.name} has no build for {RUNTIME_TITLES[backend]}", f"Nothing was downloaded. {substitute}"
        )
    known = ", ".join(dict.fromkeys(describe(ask, variant) for variant in own if not variant.only_if_asked))
    return Conflict(
        f"{ask.wish} has no build for {RUNTIME_TITLES[backend]} that gpuenv knows; it knows {known}",
        f"Ask for plain {ask.name}, which becomes the variant that fits.",
    )


def nothing_together(picker: Picker, asks: list[Ask], stacks: list[Stack]) -> Conflict:
    """A package that fits nowhere, or else the packages that need different stacks."""
    served = {ask.name: [stack for stack in stacks if picker.pick(ask, stack)] for ask in asks}
    if hopeless := next((ask for ask in asks if not served[ask.name]), None):
        return _fits_nowhere(picker, hopeless, stacks)
    lines = [f"  {name}: {some_of(list(dict.fromkeys(s.label for s in own)))}" for name, own in served.items()]
    return Conflict(
        "\n".join(["these packages need different stacks:", *lines]), "Give each an environment of its own, with --env."
    )


def _fits_nowhere(picker: Picker, ask: Ask, stacks: list[Stack]) -> Conflict:
    reasons = {}
    for variant in reversed(picker.candidates(ask)):
        stack = next((stack for stack in stacks if not misfits(facts_of_variant(variant), None, stack)), stacks[0])
        if misfit := why_not(picker, ask, variant, stack):
            reasons[f"  {describe(ask, variant)}: {misfit.text}"] = misfit.cure
    cures = [cure for cure in dict.fromkeys(reasons.values()) if cure]
    if len(picker.candidates(ask)) < len(picker.candidates(replace(ask, wish=Wish(ask.name)))):
        cures.append(f"asking for plain {ask.name}, which becomes the variant that fits")
    if not cures and (other := ask.package.substitute_for(picker.setting.targets.backend.name)):
        cures.append(f"using {other}")
    summary = f"no build of {ask.wish} fits {picker.setting.needs.in_words()}:"
    return Conflict(
        "\n".join([summary, *reasons]), f"What would help: {'; or '.join(cures) or 'another release or GPU'}."
    )
