"""NumPy, MKL and glibc, where they break a GPU package."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.catalog.package_entries import Clash
from gpuenv.environment.distributions import Distribution, allows, matches, name_of
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection, only_on
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.rules.ranges import within
from gpuenv.toolchain.elf import open_elf
from gpuenv.versions import at_least

_NO_EXECUTABLE_STACK_FROM = "2.41"


def clashes(inspection: Inspection) -> Iterator[Problem]:
    """A neighbour that breaks a GPU package, as the recipes list them. Only the strictest limit is reported."""
    environment, reported = inspection.environment, set()
    for clash in inspection.recipes.clash.values():
        name = name_of(clash.keep)
        neighbour = environment.conda_packages.get(name) if clash.symbol else inspection.distributions.get(name)
        if not neighbour or (name, clash.package) in reported or allows(Requirement(clash.keep), neighbour.version):
            continue
        for dist in inspection.distributions.values():
            if _suffers_from(clash, dist):
                reported.add((name, clash.package))
                yield _clash_problem(inspection, clash, neighbour.version, dist)


def _suffers_from(clash: Clash, dist: Distribution) -> bool:
    if not matches(dist.name, [clash.package]) or not within(dist.version, clash.versions):
        return False
    return not clash.symbol or _uses(dist, clash.symbol)


def _clash_problem(inspection: Inspection, clash: Clash, version: str, victim: Distribution) -> Problem:
    name, repair = name_of(clash.keep), Repair(pypi=(clash.keep,))
    if clash.symbol or inspection.environment.conda_owns(name):
        repair = Repair(conda=(clash.keep,))
    summary, remedy = f"{name} {version} breaks {victim.name} {victim.version}", f"{BY_FIX} to install {clash.keep}."
    clues = (clash.symbol,) if clash.symbol else ()
    return Problem("base-stack-clash", "error", summary, (clash.reason,), remedy, repair, (name, victim.name), clues)


def _uses(dist: Distribution, symbol: str) -> bool:
    for library in libraries_of(dist) or dist.info.parent.glob(f"{dist.name}/lib/*.so"):
        with open_elf(library) as elf:
            if elf and symbol.encode() in elf.names() and symbol in elf.undefined():
                return True
    return False


def executable_stacks(inspection: Inspection) -> Iterator[Problem]:
    """A GPU package's library that asks for an executable stack, which newer glibcs refuse."""
    if not _refuses_executable_stacks(inspection):
        return
    known = {found.dist.name for found in inspection.gpu_packages}
    with_gpu_code = {name for name, extension in inspection.extensions.items() if extension.has_gpu_code}
    for name in sorted({*known, *with_gpu_code, *FRAMEWORK.family} & inspection.distributions.keys()):
        dist = inspection.distributions[name]
        if library := next(filter(_wants_executable_stack, libraries_of(dist)), None):
            yield _executable_stack(inspection, dist, library)


def _refuses_executable_stacks(inspection: Inspection) -> bool:
    is_allowed = "execstack=2" in inspection.variables.get("GLIBC_TUNABLES", "")
    return at_least(inspection.host.glibc or "", _NO_EXECUTABLE_STACK_FROM) and not is_allowed


def _executable_stack(inspection: Inspection, dist: Distribution, library: Path) -> Problem:
    summary = f"{dist.name} {dist.version} asks for an executable stack, which glibc {inspection.host.glibc} refuses"
    repair, remedy = None, f"Upgrade it, or run `patchelf --clear-execstack {shlex.quote(str(library))}`."
    if known := inspection.recipes.packages_by_name.get(dist.name):
        repair, remedy = Repair(packages=(f"{known[0]}>{dist.version}",)), f"{BY_FIX} to install a later release."
    evidence = (f"{library} asks for it",)
    return Problem("executable-stack", "error", summary, evidence, remedy, repair, (dist.name,), (library.name,))


def _wants_executable_stack(library: Path) -> bool:
    with open_elf(library) as elf:
        return bool(elf and elf.wants_executable_stack())


CHECKS = (clashes, *only_on(LINUX, executable_stacks))
