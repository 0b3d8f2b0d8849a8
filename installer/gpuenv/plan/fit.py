"""Why a stack does not fit."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.model.builds import Build, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.rules.known_bad import bad_build
from gpuenv.versions import at_least, major_of


def misfits(stack: Stack, needs: Needs, recipes: Recipes) -> list[Misfit]:
    """The hardware's reasons come first."""
    found = backend_named(stack.runtime.backend).misfits(stack, needs, recipes)
    if stack.build:
        found += _build_misfits(stack.build, needs, recipes)
    for name, line in needs.lines.items():
        if line.backend == stack.runtime.backend and line.major != major_of(stack.runtime.version):
            found.append(Misfit("packages", f"the installed {name} is built for {line}"))
    return found


def _build_misfits(build: Build, needs: Needs, recipes: Recipes) -> Iterator[Misfit]:
    if needs.python and build.python and not python_fits(needs.python, build.python):
        fitting = pythons_for(build)
        cure = f"Python {fitting[-1]} to {fitting[0]} (`--python {fitting[0]}` with a new --env)" if fitting else ""
        yield Misfit("python", f"no wheel for Python {needs.python}", cure)
    if build.glibc and not at_least(needs.glibc, build.glibc):
        cure = f"glibc {build.glibc} (a newer distribution or container)"
        yield Misfit("glibc", f"needs glibc {build.glibc}, not {needs.glibc}", cure)
    if needs.pypi_only and not build.on_pypi and not build.installed:
        yield Misfit("index", "it is not on PyPI", "leaving out --pypi-only")
    for arch in needs.archs:
        if bad := bad_build(build.tag, arch, recipes):
            yield Misfit("known-bad", f"known to be bad on {arch}: {bad.reason}")
    for name, specifier in needs.demands.items():
        if not SpecifierSet(specifier).contains(build.label, prereleases=True):
            yield Misfit("packages", f"the installed {name} requires {build.package}{specifier}")


def python_fits(python: str, specifier: str) -> bool:
    """Whether this version lies in that range."""
    return SpecifierSet(specifier).contains(python, prereleases=True)


def pythons_for(build: Build) -> list[str]:
    """The supported minor versions that the build has wheels for, newest first."""
    return [f"3.{minor}" for minor in range(30, 9, -1) if python_fits(f"3.{minor}", build.python)]
