"""Sort the requirements into the framework's, the runtime's, GPU packages and the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.errors import Conflict, Refusal
from gpuenv.facts.packages import Present, gpu_packages
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import CPU, VENDORS
from gpuenv.solve.context import Context, Discoveries
from gpuenv.solve.evidence.undeclared import undeclared_frameworks
from gpuenv.solve.variants import GpuRequirement


@dataclass(frozen=True)
class SortedRequirements:
    family: tuple[Requested, ...]
    """For the framework and its companions."""
    family_constraints: tuple[Requested, ...]
    runtime_pins: tuple[Requested, ...]
    """Those of a `pip freeze`, which describe a stack and do not bind it."""
    gpu: tuple[GpuRequirement, ...]
    others: tuple[Requested, ...]
    constraints: tuple[Requested, ...]
    locked: tuple[Requested, ...]
    """The versions in a project's lock."""

    @property
    def family_pins(self) -> list[Requested]:
        """All that limits the framework's version or a companion's."""
        return [requested for requested in (*self.family, *self.family_constraints) if requested.specifier]


def sort_requirements(context: Context, discoveries: Discoveries) -> SortedRequirements:
    """Only those count whose markers hold for the environment's Python."""
    situation, wanted = context.situation, context.situation.intent.wanted
    requirements = _applying(situation.requirements, context)
    _refuse_condas_names(requirements, situation.recipes)
    requirements += undeclared_frameworks(context, requirements, discoveries)
    constraints = _applying(wanted.constraints, context) if situation.requested else ()
    family, rest = _split_family(requirements)
    family_constraints, constraints = _split_family(constraints)
    if any(relaxed.name in FRAMEWORK.family for relaxed in context.notes.relaxed):  # They have given way with the pins.
        family_constraints = ()
    pins = _runtime_pins(context, rest, beside_framework=bool(family))
    gpu = _gpu_requirements(context, requirements, constraints, discoveries)
    named = {requirement.requested.name for requirement in gpu if requirement.named}
    others = [found for found in rest if found not in pins and (found.location or found.name not in named)]
    locked = _applying(wanted.preferred, context)
    return SortedRequirements(family, family_constraints, pins, gpu, tuple(others), constraints, locked)


def _applying(requirements: Iterable[Requested], context: Context) -> tuple[Requested, ...]:
    target = context.wheel_target
    return tuple(requested for requested in requirements if target.meets(requested.marker))


def _split_family(requirements: Sequence[Requested]) -> tuple[tuple[Requested, ...], tuple[Requested, ...]]:
    family = tuple(requested for requested in requirements if requested.name in FRAMEWORK.family)
    return family, tuple(requested for requested in requirements if requested not in family)


def _refuse_condas_names(requirements: Iterable[Requested], recipes: Recipes) -> None:
    for requested in requirements:
        entry = recipes.conda_name.get(requested.name)
        if entry and entry.package == FRAMEWORK.name != requested.name and not requested.location:
            raise Refusal(
                f"{requested.name} is conda's name, and on PyPI an empty placeholder", f"Ask for {entry.package}."
            )


def _runtime_pins(context: Context, requirements: Iterable[Requested], beside_framework: bool) -> tuple[Requested, ...]:
    """Without the framework, a pin of one of this backend's own wheels is meant as it stands."""
    if not beside_framework and context.targets.backend == VENDORS[0].backend:
        return ()
    wheels = context.situation.recipes.names("runtime-wheels")
    return tuple(found for found in requirements if found.specifier.startswith("==") and matches(found.name, wheels))


def _gpu_requirements(
    context: Context, requirements: Sequence[Requested], constraints: Sequence[Requested], discoveries: Discoveries
) -> tuple[GpuRequirement, ...]:
    if context.targets.backend == CPU or not context.situation.requested:
        return ()
    known, present = context.situation.recipes.packages_by_name, _present(context)
    named = [requested for requested in requirements if requested.name in known and not requested.location]
    limits = [*named, *constraints, *(Requested(n, specifier=f"<={v}") for n, v in discoveries.ceilings.items())]
    found: dict[str, GpuRequirement] = {}
    for requested in (*named, *_unnamed(context, present.values(), discoveries)):
        name, package = known[requested.name]
        if name not in found:
            joined = _joined(requested, limits)
            found[name] = GpuRequirement(name, package, joined, requested in named, present.get(name))
        elif requested in named:
            _refuse_twins(found[name], requested)
    return tuple(filter(_is_for_the_gpu, found.values()))


def _present(context: Context) -> dict[str, Present]:
    situation = context.situation
    installed = gpu_packages(situation.environment, situation.recipes, context.targets.backend)
    return {found.name: found for found in installed if found.dist.name not in context.goal.remove}


def _unnamed(context: Context, present: Iterable[Present], discoveries: Discoveries) -> list[Requested]:
    """The GPU packages that arrive as dependencies or are installed, but for those that come from a folder or URL."""
    situation = context.situation
    names = sorted(discoveries.arriving & situation.recipes.packages_by_name.keys())
    names += (found.name for found in present if found.variant and found.dist.name in situation.standing)
    located = {
        found.name for found in (*situation.requirements, *situation.intent.wanted.requirements) if found.location
    }
    return [Requested(name) for name in names if name not in located]


def _joined(requested: Requested, limits: Iterable[Requested]) -> Requested:
    same_name = [other for other in limits if other.name == requested.name]
    specifier = ",".join(dict.fromkeys(other.specifier for other in same_name if other.specifier))
    extras = sorted({extra for other in same_name for extra in other.extras})
    return replace(requested, specifier=specifier, extras=tuple(extras))


def _is_for_the_gpu(requirement: GpuRequirement) -> bool:
    return set(requirement.requested.extras).isdisjoint(requirement.package.cpu.extras)


def _refuse_twins(first: GpuRequirement, second: Requested) -> None:
    if second.name != first.requested.name:
        raise Conflict(
            f"{first.requested.name} and {second.name} are the same package, and would overwrite each other",
            f"Ask for one of them, or for {first.name}, which becomes the variant that fits.",
            culprits=(first.requested.name, second.name),
        )
