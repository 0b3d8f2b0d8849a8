"""The goal of `gpuenv remove`: the named packages leave, with what only they needed, and are no longer wanted."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.environment.brought import read_brought
from gpuenv.environment.distributions import follow, normalise
from gpuenv.environment.graph import Graph
from gpuenv.environment.solution_file import read_solution
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.project import Project
from gpuenv.model.requested import Requested, RequirementSet
from gpuenv.rules.pins import bracketed
from gpuenv.wording import some_of
from gpuenv.workflows.explaining import graph_of, installed_as, not_installed, users_roots
from gpuenv.workflows.goals import keeping_the_stack
from gpuenv.workflows.projects import in_project, project_of

_Roots = list[tuple[str, Requested]]


def removing(situation: Situation, names: Sequence[str]) -> tuple[Situation, list[str]]:
    """The situation with that goal, and a remark on each package that is no longer wanted and yet must stay."""
    environment, recipes = situation.environment, situation.recipes
    named = {name: installed_as(name, environment, recipes) for name in map(normalise, names)}
    asked, theirs = set(filter(None, named.values())), users_roots(environment, recipes)
    project = project_of(environment.prefix.path, situation.environ)
    leaving, remarks = _leaving(situation, asked, theirs, project)
    situation, forgotten = _no_longer_wanting(situation, named, theirs, project)
    for name in named.keys() - forgotten:
        if not named[name]:
            raise not_installed(name, environment)
    if remarks and not forgotten and not leaving:
        raise Refusal(remarks[0], "Nothing was changed. To remove it, name what needs it too.")
    goal = keeping_the_stack(situation).goal
    if goal.project and goal.project.tool == "uv":  # Its new lock decides about what the old one had.
        leaving -= goal.project.locked.keys()
    return replace(situation, goal=replace(goal, remove=tuple(sorted(leaving)))), remarks


def _no_longer_wanting(
    situation: Situation, named: dict[str, str | None], theirs: _Roots, project: Project | None
) -> tuple[Situation, set[str]]:
    """Also returns the names that were wanted, by the environment or by its project's file."""
    forgotten = _forgotten(situation, named, theirs)
    if project:
        from gpuenv.inputs.removals import without_requirements  # tomlkit is slow to import.

        edited, dropped = without_requirements(project, {*named, *filter(None, named.values())})
        if dropped:
            bare = situation.intending(wanted=RequirementSet()).goal
            goal = in_project(bare, edited, situation.environment.prefix.path, situation.environ)
            return replace(situation, goal=goal), forgotten | dropped
    return _forgetting(situation, named, theirs), forgotten


def _forgotten(situation: Situation, named: dict[str, str | None], theirs: _Roots) -> set[str]:
    """Those of the names that the environment remembers a request for."""
    remembered = {requested.name for requested in situation.intent.wanted.requirements}
    return {name for name, dist in named.items() if name in remembered or any(root == dist for root, _ in theirs)}


def _forgetting(situation: Situation, named: dict[str, str | None], theirs: _Roots) -> Situation:
    intent, gone = situation.intent, [requested for root, requested in theirs if root in named.values()]
    kept = tuple(found for found in intent.wanted.requirements if found.name not in named and found not in gone)
    release = None if FRAMEWORK.name in named else intent.release
    situation = situation.intending(wanted=replace(intent.wanted, requirements=kept), release=release)
    return replace(situation, goal=replace(situation.goal, requirements=()))


def _leaving(
    situation: Situation, asked: set[str], theirs: _Roots, project: Project | None
) -> tuple[set[str], list[str]]:
    """What nothing else needs, of the named packages and of what gpuenv brought for them."""
    environment = situation.environment
    going, staying = _split([*theirs, *((root.name, root) for root in read_solution(environment.prefix).roots)], asked)
    if project:  # gpuenv's pins in its file hold the stack.
        staying.append((FRAMEWORK.name, Requested(FRAMEWORK.name)))
    below = graph_of(environment, [*going, *((name, Requested(name)) for name in asked)]).reached
    candidates = asked | (below & read_brought(environment.prefix))
    needs = [*_as_requirements(staying), *_needs_of_others(situation, candidates)]
    leaving = candidates - follow(needs, environment.distributions, environment.prefix.python or "")[0]
    graph = graph_of(environment, staying)
    return leaving, [_why_it_stays(name, graph, leaving) for name in sorted(asked - leaving)]


def _split(roots: _Roots, asked: Collection[str]) -> tuple[_Roots, _Roots]:
    """Those that go with the named packages, and the others."""
    going = [(name, root) for name, root in roots if name in asked or root.brought_for in asked]
    return going, [root for root in roots if root not in going]


def _why_it_stays(name: str, graph: Graph, leaving: Collection[str]) -> str:
    requirers = [edge.requirer for edge in graph.requirers(name) if edge.requirer not in leaving]
    return f"{name} stays: it is needed by {some_of(requirers) or 'the project'}"


def _as_requirements(roots: _Roots) -> Iterator[Requirement]:
    return (Requirement(name + bracketed(requested.extras)) for name, requested in roots)


def _needs_of_others(situation: Situation, candidates: Collection[str]) -> Iterator[Requirement]:
    environment = situation.environment
    for name, dist in environment.distributions.items():
        if name not in candidates:
            yield from dist.requirements(environment.prefix.python or "")
