"""NumPy, MKL and glibc, where they break a GPU package."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.environment.distributions import Distribution, allows, matches, name_of
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.rules.ranges import within
from gpuenv.toolchain.elf import open_elf
from gpuenv.versions import at_least

_NO_EXECUTABLE_STACK_FROM = "2.41"


def clashes(inspection: Inspection) -> Iterator[Problem]:
    """The pairs that the recipes list, the strictest limit first."""
    environment, reported = inspection.environment, set()
    for clash in inspection.recipes.clash.values():
        name = name_of(clash.keep)
        neighbour = environment.conda_packages.get(name) if clash.symbol else inspection.distributions.get(name)
        if not neighbour or (name, clash.package) in reported or allows(Requirement(clash.keep), neighbour.version):
            continue
        for dist in (dist for own, dist in inspection.distributions.items() if matches(own, [clash.package])):
            if within(dist.version, clash.versions) and (not clash.symbol or _uses(dist, clash.symbol)):
                reported.add((name, clash.package))
                by_conda = bool(clash.symbol) or environment.conda_owns(name)
                repair = Repair(conda=(clash.keep,)) if by_conda else Repair(pypi=(clash.keep,))
                summary, remedy = (
                    f"{name} {neighbour.version} breaks {dist.name} {dist.version}",
                    f"{BY_FIX} to install {clash.keep}.",
                )
                clues = (clash.symbol,) if clash.symbol else ()
                yield Problem(
                    "base-stack-clash", "error", summary, (clash.reason,), remedy, repair, (name, dist.name), clues
                )


def _uses(dist: Distribution, symbol: str) -> bool:
    for library in libraries_of(dist) or dist.info.parent.glob(f"{dist.name}/lib/*.so"):
        with open_elf(library) as elf:
            if elf and symbol.encode() in elf.names() and symbol in elf.undefined():
                return True
    return False


def executable_stacks(inspection: Inspection) -> Iterator[Problem]:
    """Newer glibcs refuse to load a library that asks for one."""
    glibc = inspection.host.glibc or ""
    if not at_least(glibc, _NO_EXECUTABLE_STACK_FROM) or "execstack=2" in inspection.variables.get(
        "GLIBC_TUNABLES", ""
    ):
        return
    known = {found.dist.name: found.name for found in inspection.gpu_packages}
    with_gpu_code = (
        name for name, extension in inspection.extensions.items() if extension.runtimes or extension.targets
    )
    for name in sorted({*known, *with_gpu_code, *FRAMEWORK.family} & inspection.distributions.keys()):
        dist = inspection.distributions[name]
        if library := next(filter(_wants_executable_stack, libraries_of(dist)), None):
            summary = f"{name} {dist.version} asks for an executable stack, which glibc {glibc} refuses"
            repair = Repair(packages=(f"{known[name]}>{dist.version}",)) if name in known else None
            remedy = (
                f"{BY_FIX} to install a later release."
                if repair
                else f"Upgrade it, or run `patchelf --clear-execstack {shlex.quote(str(library))}`."
            )
            yield Problem(
                "executable-stack",
                "error",
                summary,
                (f"{library} asks for it",),
                remedy,
                repair,
                (name,),
                (library.name,),
            )


def _wants_executable_stack(library: Path) -> bool:
    with open_elf(library) as elf:
        return bool(elf and elf.wants_executable_stack())


CHECKS = (clashes, executable_stacks)
