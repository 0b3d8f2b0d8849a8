"""Why a package is in an environment, and at this release. Nothing here asks an index."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.brought import read_brought
from gpuenv.environment.distributions import Distribution, location_of, normalise
from gpuenv.environment.facts import Environment
from gpuenv.environment.graph import Edge, Graph
from gpuenv.environment.solution_file import read_solution
from gpuenv.errors import Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.requested import Requested
from gpuenv.model.solved import SolvedPackage, StoredSolution
from gpuenv.rules.pins import bracketed


class Requirer(NamedTuple):
    name: str
    version: str
    requirement: str
    through: tuple[str, ...]
    """The packages that lead to it, nearest first."""
    origin: str
    """Who asked for the last of those, or for it if there are none. Empty if nobody did."""


@dataclass(frozen=True)
class Explanation:
    name: str
    version: str
    source: str
    """Who installed it, when and from where."""
    requested: tuple[Requested, ...]
    required_by: tuple[Requirer, ...]
    reasons: tuple[str, ...]


def installed_as(name: str, environment: Environment, recipes: Recipes) -> str | None:
    """The installed distribution that this name stands for: itself, or its variant."""
    known, name = recipes.packages_by_name, normalise(name)
    if name in environment.distributions or name not in known:
        return name if name in environment.distributions else None
    return next((other for other in environment.distributions if known.get(other, ("",))[0] == known[name][0]), None)


def not_installed(name: str, environment: Environment) -> Refusal:
    close = difflib.get_close_matches(normalise(name), environment.distributions, n=1)
    hint = f"Did you mean {close[0]}?" if close else "Check the name, or name another environment with --env."
    return Refusal(f"{name[:80]} is not installed in {environment.prefix.path}", hint)


def users_roots(environment: Environment, recipes: Recipes) -> list[tuple[str, Requested]]:
    """Each remembered requirement that is installed, with the name of its distribution."""
    intent = environment.state.intent if environment.state else None
    if not intent:
        return []
    flag = [Requested(FRAMEWORK.name, specifier=f" {intent.release}", reason="--torch")] if intent.release else []
    found = ((_distribution_of(r, environment, recipes), r) for r in (*intent.wanted.requirements, *flag))
    return [(name, requested) for name, requested in found if name]


def _distribution_of(requested: Requested, environment: Environment, recipes: Recipes) -> str | None:
    if requested.name:
        return installed_as(requested.name, environment, recipes)
    place = requested.location.removeprefix("git+").partition("#")[0].rstrip("/")
    origins = ((name, location_of(dist).rstrip("/")) for name, dist in environment.distributions.items())
    return next((name for name, origin in origins if origin and f"{place}@".startswith(f"{origin}@")), None)


def graph_of(environment: Environment, roots: list[tuple[str, Requested]]) -> Graph:
    requirements = (Requirement(name + bracketed(requested.extras)) for name, requested in roots)
    return Graph(environment.distributions, environment.prefix.python or "", requirements)


def explain(asked: str, environment: Environment, recipes: Recipes) -> Explanation:
    if not (name := installed_as(asked, environment, recipes)):
        raise not_installed(asked, environment)
    stored, theirs = read_solution(environment.prefix), users_roots(environment, recipes)
    roots = [*theirs, *((root.name, root) for root in stored.roots)]
    graph, origins = graph_of(environment, roots), {root: found.provenance for root, found in reversed(roots)}
    edges = sorted(graph.requirers(name), key=lambda edge: _importance(edge, graph, origins))
    dist = environment.distributions[name]
    return Explanation(
        name,
        _version_of(dist, environment),
        _source(dist, stored.packages.get(name), environment),
        tuple(found for root, found in theirs if root == name) or _own_requests(name, stored),
        tuple(_requirer(edge, graph, origins, environment) for edge in edges),
        tuple(_reasons(name, stored, environment)),
    )


def _own_requests(name: str, stored: StoredSolution) -> tuple[Requested, ...]:
    return tuple(replace(root, extras=()) for root in stored.roots if root.name == name)


def _version_of(dist: Distribution, environment: Environment) -> str:
    """With the build tag, which the framework's metadata on PyPI lacks."""
    build = FRAMEWORK.read(environment.prefix.site, environment.distributions) if dist.name == FRAMEWORK.name else None
    return build.version if build else dist.version


def _importance(edge: Edge, graph: Graph, origins: Mapping[str, str]) -> tuple[bool, bool, bool, int, str]:
    """What was asked for comes first, then what keeps the version down, then what is nearest to a request."""
    chain = graph.chain(edge.requirer)
    is_cap = any(part.operator in ("==", "===", "~=", "<", "<=") for part in edge.requirement.specifier)
    return chain[-1] not in origins, len(chain) > 1, not is_cap, len(chain), edge.requirer


def _requirer(edge: Edge, graph: Graph, origins: Mapping[str, str], environment: Environment) -> Requirer:
    need, chain = edge.requirement, graph.chain(edge.requirer)
    text = f"{normalise(need.name)}{bracketed(sorted(need.extras))}{need.specifier}"
    version = environment.distributions[edge.requirer].version
    return Requirer(edge.requirer, version, text, tuple(chain[1:]), origins.get(chain[-1], ""))


def _source(dist: Distribution, solved: SolvedPackage | None, environment: Environment) -> str:
    place = location_of(dist) or (solved.index if solved else "")
    where = f", from {place}" if place else ""
    if environment.conda_owns(dist.name):
        return "installed by conda"
    if solved:
        return f"installed by gpuenv on {solved.date}{where}"
    return (
        f"installed by gpuenv{where}"
        if dist.name in read_brought(environment.prefix)
        else f"not gpuenv's choice{where}"
    )


def _reasons(name: str, stored: StoredSolution, environment: Environment) -> Iterator[str]:
    for relaxation in stored.relaxed:
        if relaxation.name == name:
            yield f"your pin {relaxation.asked} gave way to --nearest: {relaxation.why}"
    if not (solved := stored.packages.get(name)):
        yield "no reason is recorded: it was there before, came with a build, or another tool has installed it since"
        return
    # Of reasons with one cause, the last is the most exact.
    yield from {reason.partition(": ")[2] or reason: reason for reason in solved.reasons}.values()
    yield from (f"it is held to {limit}" for limit in solved.limits)
    if not solved.reasons and not solved.is_direct:
        yield f"the newest that uv could fit with all the rest on {solved.date}, for Python {environment.prefix.python}"
