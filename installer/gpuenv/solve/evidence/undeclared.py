"""What packages need and do not declare: a framework to compute with, and GPU libraries."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.catalog.undeclared import Choice, undeclared_need
from gpuenv.environment.distributions import name_of, normalise
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.requested import Requested
from gpuenv.solve.context import Context, Discoveries


def undeclared_frameworks(
    context: Context, requirements: Sequence[Requested], discoveries: Discoveries
) -> tuple[Requested, ...]:
    """Those of which none is named, installed or on its way."""
    situation = context.situation
    if context.goal.project:
        return ()
    known = situation.recipes.packages_by_name
    names = {*(requested.name for requested in requirements), *situation.standing, *discoveries.arriving}
    there = names | {known[name][0] for name in names if name in known}
    needs = [*_by_name(requirements, there), *_by_binaries(discoveries), *_by_imports(discoveries, situation.recipes)]
    if situation.intent.no_framework or (context.goal.minimal and not situation.installed):
        needs = [(name, text) for name, text in needs if name_of(text) not in FRAMEWORK.family]
    listed = {requested.name for requested in requirements}
    return tuple({name_of(text): brought(text, name) for name, text in needs if name_of(text) not in listed}.values())


def brought(text: str, name: str) -> Requested:
    """A requirement that gpuenv adds for the package of this name."""
    return replace(parse_requirement(text), reason=f"gpuenv brings it for {name}", brought_for=name)


def _by_name(requirements: Sequence[Requested], there: Collection[str]) -> Iterator[tuple[str, str]]:
    for requested in requirements:
        need = None if requested.location else undeclared_need(requested.name)
        if need and not any(_is_met(choice, there) for choice in need.choices):
            begun = (choice for choice in need.choices if name_of(choice.requires[0]) in there)
            yield from ((requested.name, text) for text in next(begun, need.choices[0]).requires)


def _by_binaries(discoveries: Discoveries) -> Iterator[tuple[str, str]]:
    for study in discoveries.studies.values():
        if study.facts and study.facts.undeclared and study.facts.code == "gpu":
            yield study.name, study.facts.extends


def _by_imports(discoveries: Discoveries, recipes: Recipes) -> Iterator[tuple[str, str]]:
    """Only the framework and the recipes' packages, since a module's name does not say who publishes it."""
    known = {name: name for name in FRAMEWORK.family} | {n: own for n, (own, _) in recipes.packages_by_name.items()}
    for study in discoveries.studies.values():
        declared = {known.get(name_of(text)) for text in study.declared.with_extras(study.requested.extras)}
        imported = (name for name in map(normalise, study.imports) if name in known)
        yield from ((study.name, name) for name in imported if known[name] not in declared)


def _is_met(choice: Choice, there: Collection[str]) -> bool:
    return all(name_of(text) in there for text in choice.requires)


def choosing_variables(names: Collection[str], there: Collection[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that tell these packages which framework to use. The user's own choice stays, if it is there."""
    variables: dict[str, str] = {}
    for need in filter(None, map(undeclared_need, names)):
        met = [choice.variables for choice in need.choices if _is_met(choice, there)]
        theirs = [choice for choice in met if choice.items() <= environ.items()]
        variables.update(next(iter(theirs or met), {}))
    return variables
