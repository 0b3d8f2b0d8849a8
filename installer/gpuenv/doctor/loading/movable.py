"""Which installed packages a cure may put at another release."""

from collections.abc import Iterable

from gpuenv.environment.distributions import location_of, matches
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
