"""Packages whose files a power cut has emptied, or another package's removal has taken along."""

import os
import shlex
from collections.abc import Iterator

from gpuenv.doctor.loading.modules import is_public
from gpuenv.doctor.packages import framework_needs, reinstalling
from gpuenv.environment.distributions import Distribution, location_of
from gpuenv.environment.emptied import deleted_package, emptied_files
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.platform import PLATFORM
from gpuenv.wording import counted


def emptied(inspection: Inspection) -> Iterator[Problem]:
    """Files that are shorter than their package's RECORD says."""
    installed = inspection.environment.distributions
    for name, files in emptied_files(installed.values()).items():
        dist = installed[name]
        if inspection.environment.conda_owns(name) and files[0].name == "RECORD":
            continue  # Some conda packages empty it on purpose, to keep pip from removing them.
        summary = f"{name} has {counted(len(files), 'file')} with the content lost"
        evidence = tuple(f"{file} is empty or cut short" for file in files[:3])
        yield _damaged(inspection, dist, summary, evidence, tuple(map(str, files[:3])))


def deleted(inspection: Inspection) -> Iterator[Problem]:
    """Packages that are listed as installed, and whose code is gone. What is left of the folder may even import."""
    for name, dist in inspection.environment.distributions.items():
        if not inspection.environment.conda_owns(name) and (folder := deleted_package(dist, is_public)):
            evidence = (f"{folder} lacks its __init__.py, and most of its code",)
            yield _damaged(inspection, dist, f"{name} {dist.version} has lost its files", evidence, ())


def lost_gpu_libraries(inspection: Inspection) -> Iterator[Problem]:
    """Other packages open these only at their first use. The framework's own have a check of their own."""
    own = inspection.environment.distributions.keys() - framework_needs(inspection)[0]
    for dist in inspection.named("gpu-stack"):
        if dist.name in own and (lost := [file for file in libraries_of(dist) if not os.path.exists(file)]):
            clue = lost[0].name.removeprefix("lib").partition(".")[0]  # As in "Unable to load cuSPARSE".
            yield _damaged(inspection, dist, f"{dist.name} has lost files", (f"{lost[0]} is missing",), (clue,))


def _damaged(
    inspection: Inspection, dist: Distribution, summary: str, evidence: tuple[str, ...], clues: tuple[str, ...]
) -> Problem:
    repair = _repair(inspection, dist)
    remedy = f"{BY_FIX} to reinstall it." if repair else _by_hand(inspection, dist)
    return Problem("package-damaged", "error", summary, evidence, remedy, repair, (dist.name,), clues)


def _repair(inspection: Inspection, dist: Distribution) -> Repair | None:
    """None where the default index might serve a stranger's package of that name."""
    if inspection.environment.conda_owns(dist.name) or location_of(dist) or _may_be_private(inspection, dist):
        return None
    requirement = f"{dist.name}=={dist.version}"
    if dist.name in inspection.recipes.packages_by_name and dist.name not in FRAMEWORK.family:
        return Repair(packages=(requirement,), replace=(dist.name,))
    again = reinstalling(inspection, requirement)
    return again and again | Repair(replace=(dist.name,))


def _may_be_private(inspection: Inspection, dist: Distribution) -> bool:
    if dist in inspection.named("gpu-stack") or dist.name in FRAMEWORK.family:
        return False
    wanted = inspection.situation.intent.wanted
    bound = any(requested.index for requested in wanted.requirements if requested.name == dist.name)
    return bool(bound or wanted.index or wanted.extra_indexes or wanted.links)


def _by_hand(inspection: Inspection, dist: Distribution) -> str:
    if inspection.environment.conda_owns(dist.name):
        return f"Run `conda install --force-reinstall -p {shlex.quote(str(inspection.prefix.path))}` with its package."
    source, python = location_of(dist) or f"{dist.name}=={dist.version}", str(inspection.prefix.interpreter)
    command = PLATFORM.join_command(
        ["uv", "pip", "install", "--python", python, "--reinstall", "--no-cache", "--no-deps", source]
    )
    return f"Run `{command}`, with the index that it came from."


CHECKS = (emptied, deleted, lost_gpu_libraries)
