"""Why a stack does not fit."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.model.builds import Build, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.rules.fit import PYTHON, misfits
from gpuenv.rules.known_bad import bad_build
from gpuenv.rules.ranges import within
from gpuenv.rules.wheel_facts import WheelFacts, facts_of_build, facts_of_metadata
from gpuenv.solve.context import Context


def stack_misfits(stack: Stack, needs: Needs, recipes: Recipes) -> list[Misfit]:
    """Why the stack does not fit the machines or the installed packages. The hardware's reasons come first."""
    found = backend_named(stack.runtime.backend).misfits(stack, needs, recipes)
    if stack.build:
        found += _build_misfits(stack.build, needs, recipes)
        found += _broken_demands(stack, stack.build, needs)
    for name, line in needs.lines.items():
        if misfits(WheelFacts(sources=("recipe",), lines=(line,)), None, stack):
            found.append(Misfit("packages", f"the installed {name} is built for {line}"))
    return found


def machine_misfits(stack: Stack, context: Context) -> list[Misfit]:
    """Why it cannot run on the machines at all, whatever is installed and however old the compiler's targets."""
    lenient = replace(context.needs.alone(), native_compiler=False)
    return stack_misfits(stack, lenient, context.situation.recipes)


def fitting_stacks(stacks: Iterable[Stack], context: Context) -> list[Stack]:
    return [stack for stack in stacks if not machine_misfits(stack, context)]


def _build_misfits(build: Build, needs: Needs, recipes: Recipes) -> Iterator[Misfit]:
    for misfit in misfits(facts_of_build(build), needs, None):
        if misfit.constraint == PYTHON:
            yield Misfit(PYTHON, f"no wheel for Python {needs.python}", _other_pythons(build))
        else:
            yield misfit
    if build.unlisted:
        text = f"the index lists no such {build.unlisted} for Python {needs.python} on {needs.traits.title}"
        yield Misfit("index", text, "another Python, or another index with --index-url")
    if needs.pypi_only and not build.on_pypi and not build.installed:
        yield Misfit("index", "it is not on PyPI, and --pypi-only was given", "leaving out --pypi-only")
    for arch in needs.archs:
        if bad := bad_build(build.tag, arch, recipes):
            yield Misfit("known-bad", f"known to be bad on {arch}: {bad.reason}")


def _broken_demands(stack: Stack, build: Build, needs: Needs) -> Iterator[Misfit]:
    for name, specifier in needs.demands.items():
        if misfits(facts_of_metadata(framework=specifier), None, stack):
            yield Misfit("packages", f"the installed {name} requires {build.package}{specifier}")


def _other_pythons(build: Build) -> str:
    if not (fitting := pythons_for(build)):
        return ""
    return f"Python {fitting[-1]} to {fitting[0]} (`--python {fitting[0]}` with a new --env)"


def pythons_for(build: Build) -> list[str]:
    """The supported minor versions that the build has wheels for, newest first."""
    return [f"3.{minor}" for minor in range(30, 9, -1) if within(f"3.{minor}", build.python)]
