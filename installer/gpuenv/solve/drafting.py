"""A candidate becomes a solution that has yet to be locked. No index is asked."""

from dataclasses import replace

from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.model import archs
from gpuenv.model.builds import Runtime
from gpuenv.model.notes import Notebook
from gpuenv.model.toolchain import Provision
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.context import Context, Discoveries
from gpuenv.solve.decisions import note_decisions
from gpuenv.solve.packages import beside_the_installed, is_from_vendor, stack_packages, with_goals_own
from gpuenv.solve.placement import check_folder_name, planned_prefix
from gpuenv.solve.solution import Packages, Solution
from gpuenv.solve.workload import workload_of


def draft(candidate: Candidate, discoveries: Discoveries) -> Solution:
    """The candidate's stack with its toolchain, and the requirements that uv is to be asked for."""
    context, stack, notes = _with_devel(candidate), candidate.stack, Notebook(candidate.context.notes)
    note_decisions(candidate, discoveries, notes)
    companions = _companions(candidate, discoveries)
    # A project's file must name the whole stack, also where that stays as it is.
    is_untouched = context.goal.toolchain == "untouched" and not context.goal.project
    said = Notebook() if context.goal.toolchain == "untouched" else notes
    spec = _spec(candidate, context, companions, said)
    provision = Provision() if is_untouched else _provide(spec, context, said)
    if context.goal.toolchain != "untouched":
        check_folder_name(spec.prefix, context.backend, provision.toolchain, notes)
    packages = beside_the_installed(spec, companions) if is_untouched else stack_packages(spec, provision, said)
    packages = with_goals_own(_with_rebuilt(packages, candidate), context.situation, notes)
    workload = workload_of(candidate, companions, packages, discoveries)
    build = stack.build.label if stack.build else None
    return Solution(context, spec, provision.toolchain, packages, workload, notes.closed(), build)


def _with_devel(candidate: Candidate) -> Context:
    """A package that needs the devel SDK brings it."""
    context = candidate.context
    sdks = [choice.variant.sdk for choice in candidate.variants if not choice.kept]
    if not any(sdk and sdk.devel for sdk in sdks):
        return context
    return replace(context, situation=context.situation.intending(devel=True))


def _companions(candidate: Candidate, discoveries: Discoveries) -> list[str]:
    """Those that are named, needed or installed; all of them where nothing at all is named."""
    situation, build = candidate.context.situation, candidate.stack.build
    if not build:
        return []
    is_open = not situation.goal.minimal and not situation.goal.project
    if is_open and all(requested.added for requested in situation.requirements):
        return list(build.companions)
    wanted = {*discoveries.arriving, *(requested.name for requested in candidate.requirements.family)}
    wanted |= situation.environment.distributions.keys() & situation.standing.keys()
    return [name for name in build.companions if name in wanted]


def _spec(candidate: Candidate, context: Context, companions: list[str], notes: Notebook) -> ToolchainSpec:
    """Beside other packages, PyPI's companions are left to the resolver."""
    situation, stack = context.situation, candidate.stack
    are_pinned = not situation.requested or (stack.build and is_from_vendor(stack.build, situation))
    return ToolchainSpec(
        situation,
        stack,
        _compile_archs(context, stack.runtime, notes),
        context.needs,
        planned_prefix(situation, context.python),
        companions if are_pinned else (),
        libraries=any(choice.variant.sdk for choice in candidate.variants),
    )


def _compile_archs(context: Context, runtime: Runtime, notes: Notebook) -> tuple[str, ...]:
    recipes, backend = context.situation.recipes, context.backend
    codes = {gpu: backend.compile_target(runtime, gpu, recipes) or gpu for gpu in context.targets.archs}
    notes.warnings += (f"{gpu} runs code built for {code} here" for gpu, code in codes.items() if gpu != code)
    return archs.oldest_first(codes.values())


def _provide(spec: ToolchainSpec, context: Context, notes: Notebook) -> Provision:
    if not spec.targets:
        return Provision()
    own = Notebook()
    provision = context.backend.toolchains.provide(spec, own)
    is_optional = context.goal.toolchain != "provided" and not context.situation.environment.toolchain
    if is_optional and not _is_at_hand(provision, context):
        return Provision()
    notes.include(own.closed())
    return provision


def _is_at_hand(provision: Provision, context: Context) -> bool:
    """Whether it needs no download, or comes with a build that is downloaded anyway."""
    toolchain = provision.toolchain
    if not toolchain or toolchain.from_conda_forge or provision.pypi:
        return False
    return not provision.vendor or context.goal.stack == "rebuilt"


def _with_rebuilt(packages: Packages, candidate: Candidate) -> Packages:
    """An installed build leaves where another of the same version may take its place."""
    leaving = [
        choice.requirement.present.dist.name
        for choice in candidate.variants
        if choice.requirement.present and not choice.kept and (choice.variant.compiled or choice.index)
    ]
    return replace(packages, replace=tuple(dict.fromkeys((*packages.replace, *leaving))))
