"""Which indexes belong to the vendors."""

from urllib.parse import urlsplit

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.privacy import expanded


def is_vendors(url: str, recipes: Recipes) -> bool:
    """Whether gpuenv's own choice of index replaces this one."""
    parts = urlsplit(expanded(url))
    places = (parts.hostname or "", f"{parts.hostname}{parts.path}")
    return any(matches(place, recipes.names("vendor-hosts")) for place in places)
