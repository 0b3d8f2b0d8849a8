"""What each CUDA release can build and run."""

import re
from collections.abc import Collection, Iterable, Sequence

from gpuenv.backends.cuda.drivers import driver_misfit
from gpuenv.catalog.entries import CudaRelease
from gpuenv.catalog.recipes import Recipes
from gpuenv.model import archs
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.rules.code import has_code_for, runs_on
from gpuenv.rules.toolkits import Part, unbuildable
from gpuenv.versions import major_of, numbers

PARTS = (
    Part("include", "runtime headers of its own release"),
    Part("lib", "the runtime library"),
    Part("linker", "the linker name libcudart.so", essential=False),
    Part("lib64", "lib64", essential=False, layout="pip"),
)
_SPELLING = re.compile(r"(?:sm|compute|cc)?[_-]?(\d{1,2})[._]?(\d)([af]?)(-real|-virtual)?(\+ptx)?", re.ASCII)


def expand(word: str, recipes: Recipes) -> list[str]:
    """`8.6`, `86-real` and `compute_86` are all sm_86."""
    if not (found := _SPELLING.fullmatch(word)):
        return []
    name, suffix = f"sm_{int(found[1])}{found[2]}", found[3]
    entry = recipes.nvidia_arch.get(name)
    return [name + suffix] if entry and suffix in entry.suffixes else []


def runtimes(builds: Sequence[Build], recipes: Recipes) -> list[Runtime]:
    """Every release, newest first, whether or not a framework is built for it."""
    return [
        Runtime("cuda", version, archs.sm_names(release.targets), toolkit_pin=release.pip)
        for version, release in sorted(recipes.cuda.items(), key=lambda item: numbers(item[0]), reverse=True)
    ]


def nearest_release(version: str, recipes: Recipes) -> CudaRelease:
    """A system toolkit may be a release that the recipes lack; its nearest neighbour's limits then stand in."""
    older = [known for known in recipes.cuda if numbers(known) <= numbers(version)]
    return recipes.cuda[max(older, key=numbers) if older else min(recipes.cuda, key=numbers)]


def nvcc_lacks(version: str, listed: Collection[str], targets: Iterable[str], recipes: Recipes) -> list[str]:
    """The targets that this nvcc, ptxas or NVRTC cannot build."""
    return unbuildable(listed, nearest_release(version, recipes).suffixes, targets)


def release_lacks(version: str, targets: Iterable[str], recipes: Recipes) -> list[str]:
    """The targets that the recipes say this release cannot build. Nothing is held against an unknown release."""
    release = recipes.cuda.get(version)
    return nvcc_lacks(version, archs.sm_names(release.targets), targets, recipes) if release else []


def works_with(compiler: str, runtime: str) -> bool:
    """Extension builders refuse another major, and only warn about another minor."""
    return major_of(compiler) == major_of(runtime)


def compile_target(runtime: Runtime, arch: str, recipes: Recipes) -> str | None:
    """A chip that nvcc does not know runs the newest code of its generation."""
    if not release_lacks(runtime.version, [arch], recipes):
        return arch
    own_code = {name for name, entry in recipes.nvidia_arch.items() if entry.own_code}
    if archs.suffix(arch) or arch in own_code:
        return None
    newest_first = archs.sm_names(sorted(recipes.cuda[runtime.version].targets, reverse=True))
    return next((name for name in newest_first if name not in own_code and runs_on(name, arch)), None)


def misfits(stack: Stack, needs: Needs, recipes: Recipes) -> list[Misfit]:
    """The oldest driver that cannot run the stack, and each GPU that it has no code or no compiler for."""
    version = stack.runtime.version
    found = [misfit for driver in needs.drivers if (misfit := driver_misfit(version, driver, recipes))][:1]
    found += _jetpack_misfits(stack.build, needs, recipes)
    for arch in needs.archs:
        target = compile_target(stack.runtime, arch, recipes)
        if not has_code_for(stack.targets, arch, version, recipes):
            found.append(Misfit(arch, f"no code for {arch}"))
        elif target is None or (target != arch and needs.native_compiler):
            found.append(Misfit(arch, f"nvcc {version} cannot build {arch}"))
    return found


def _jetpack_misfits(build: Build | None, needs: Needs, recipes: Recipes) -> list[Misfit]:
    """A build for one JetPack serves no GPU of any other machine."""
    if not build or not build.only_on:
        return []
    if any(major_of(driver.jetson or "") == int(build.only_on) for driver in needs.drivers):
        return []
    return [Misfit(arch, f"it is for JetPack {recipes.jetpack[build.only_on].name} alone") for arch in needs.archs]
