"""What each installed package is built for, from its binaries and from the recipes."""

from collections.abc import Collection
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.extensions import Extension, is_built_here
from gpuenv.facts.packages import Present
from gpuenv.model.builds import InstalledBuild
from gpuenv.rules.lines import line_of
from gpuenv.rules.wheel_facts import WheelFacts, facts_of_variant


def facts_of_binaries(extension: Extension, without: Collection[str] = ()) -> WheelFacts:
    """What its libraries link and hold code for. The runtime libraries in `without` are left out."""
    runtimes = {library: line for library, line in extension.runtimes.items() if library not in without}
    return WheelFacts(
        sources=("binaries",),
        backends=tuple(dict.fromkeys(line.backend for line in runtimes.values())),
        libraries=tuple(runtimes),
        lines=tuple(runtimes.values()),
        targets=tuple(extension.targets),
    )


def facts_of_framework(installed: InstalledBuild, recipes: Recipes) -> WheelFacts:
    """The backend and the line of runtime that the framework's own files state."""
    line = line_of(installed.backend, installed.runtime, recipes)
    return WheelFacts(sources=("metadata",), backends=(installed.backend,), lines=(line,))


def facts_of_package(found: Present, extension: Extension | None) -> WheelFacts:
    """What a package that the recipes know is built for. Where they name no one runtime, its binaries do."""
    facts = _from_recipes(found, extension)
    if found.line:
        return replace(facts, lines=(found.line,))
    if not extension or not extension.runtimes:
        return facts
    linked = facts_of_binaries(extension)
    facts = replace(facts, sources=(*facts.sources, *linked.sources), libraries=linked.libraries, lines=linked.lines)
    if found.variant and found.variant.on_cpu:
        return facts
    return replace(facts, backends=linked.backends)


def _from_recipes(found: Present, extension: Extension | None) -> WheelFacts:
    variant = found.variant
    if not variant:
        return WheelFacts(sources=())
    facts = facts_of_variant(variant)
    if variant.on_cpu:
        facts = replace(facts, backends=())
    # The recipes' limits describe neither a later release nor one that was compiled here.
    if found.is_newer_than_known or (extension and is_built_here(found.dist)):
        return WheelFacts(sources=facts.sources, backends=facts.backends)
    if found.package.picks_library:  # The library that it would pick tells, and a variable can change the pick.
        return replace(facts, runtime="")
    if variant.compiled:  # Its range of the framework says what it builds against, and it is built already.
        return replace(facts, framework="")
    return facts
