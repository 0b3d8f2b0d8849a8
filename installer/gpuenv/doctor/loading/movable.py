"""Which packages a cure may put at another release, or bring."""

from collections.abc import Iterable

from packaging.requirements import Requirement

from gpuenv.doctor.loading.failures import Failure
from gpuenv.environment.distributions import location_of, matches, normalise
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK


def is_fixed(name: str, inspection: Inspection) -> bool:
    """Whether it belongs to the framework's build, or came from elsewhere than the default index."""
    environment, recipes = inspection.environment, inspection.recipes
    dist = environment.distributions.get(name)
    if not dist or "+" in dist.version or location_of(dist) or environment.conda_owns(name):
        return True
    if any(found.name == name and found.index for found in inspection.situation.intent.wanted.requirements):
        return True
    return matches(name, (*FRAMEWORK.family, *recipes.names("gpu-stack"), *recipes.names("runtime-wheels")))


def movable(names: Iterable[str], inspection: Inspection) -> list[str]:
    """Those among these of which another release may be tried."""
    return [name for name in names if not is_fixed(name, inspection)]


def provider_of(failure: Failure, inspection: Inspection) -> Requirement | None:
    """What should have the absent module, by the recipes or by an extra of the package that imports it.

    A module's name alone is never taken for a package's, which may be a stranger's.
    """
    top = (failure.absent_module or "").partition(".")[0]
    known = inspection.recipes.module.get(top)
    needs = [Requirement(known.requirement)] if known else _extras_named(top, failure.raiser, inspection)
    return next((need for need in needs if _may_come(normalise(need.name), inspection)), None)


def _extras_named(module: str, importer: str | None, inspection: Inspection) -> list[Requirement]:
    if not module or not importer or is_fixed(importer, inspection):
        return []
    dist = inspection.distributions[importer]
    optional = dist.requirements(inspection.prefix.python or "", dist.extras)
    named = (need for need in optional if normalise(need.name) == normalise(module) and not need.url)
    return [Requirement(f"{normalise(need.name)}{need.specifier}") for need in named]


def _may_come(name: str, inspection: Inspection) -> bool:
    """A GPU package needs its variant chosen, which `add` does."""
    if name in inspection.distributions:
        return not is_fixed(name, inspection)
    recipes = inspection.recipes
    return name not in recipes.packages_by_name and not matches(name, (*FRAMEWORK.family, *recipes.names("gpu-stack")))
