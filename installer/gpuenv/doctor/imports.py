"""What Python would really import: other copies that come first, double records, and conda's records."""

import itertools
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.doctor.packages import reinstalling
from gpuenv.environment.distributions import Distribution, all_records, matches, name_of, read_distributions
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import DROP_REMEDY
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.rules.ranges import within
from gpuenv.solve.holding import is_met_or_absent


def _is_watched(name: str, inspection: Inspection) -> bool:
    recipes = inspection.recipes
    parts = (part for package in recipes.package.values() for part in package.parts)
    return name in recipes.packages_by_name or matches(name, (*FRAMEWORK.family, *recipes.names("guarded"), *parts))


def other_copies(inspection: Inspection) -> Iterator[Problem]:
    """A folder that comes before the environment's own, and holds one of its GPU packages."""
    environment, site = inspection.environment, inspection.prefix.site
    earlier = itertools.takewhile(lambda folder: not site or folder != site.resolve(), environment.import_path)
    watched = [dist for name, dist in environment.distributions.items() if _is_watched(name, inspection)]
    for folder in earlier:
        theirs = read_distributions(folder)
        rivals = [dist for dist in watched if _has_rival(dist, folder, theirs)]
        rivals += (environment.distributions[name] for name in _breaking(theirs, inspection))
        if rivals:
            yield _shadowed(inspection, folder, rivals, theirs)


def _shadowed(
    inspection: Inspection, folder: Path, rivals: list[Distribution], theirs: Mapping[str, Distribution]
) -> Problem:
    evidence = []
    for dist in rivals[:3]:
        other = theirs[dist.name].version if dist.name in theirs else "files"
        evidence.append(f"{folder} has {dist.name} {other}; the environment has {dist.version}")
    repair, remedy = _way_around(folder, inspection)
    summary = f"Python imports another copy of {rivals[0].name} than the environment's"
    subjects = tuple(dist.name for dist in rivals)
    return Problem("import-shadowed", "error", summary, tuple(evidence), remedy, repair, subjects, (str(folder),))


def _breaking(theirs: Mapping[str, Distribution], inspection: Inspection) -> set[str]:
    """The neighbours, such as NumPy, whose other copy is one that breaks a GPU package here."""
    own = inspection.environment.distributions
    return {
        name_of(clash.keep)
        for clash in inspection.recipes.clash.values()
        if name_of(clash.keep) in own and not clash.symbol and not is_met_or_absent(clash.keep, theirs)
        if any(matches(name, [clash.package]) and within(dist.version, clash.versions) for name, dist in own.items())
    }


def _has_rival(dist: Distribution, folder: Path, theirs: Mapping[str, Distribution]) -> bool:
    if dist.name in theirs:
        return True
    module = dist.name.replace("-", "_")
    return (folder / module / "__init__.py").exists() or (folder / f"{module}.py").exists()


def _way_around(folder: Path, inspection: Inspection) -> tuple[Repair | None, str]:
    for entry in inspection.entries("PYTHONPATH"):
        if Path(os.path.realpath(entry)) == folder:
            return Repair(drops=(("PYTHONPATH", entry),)), DROP_REMEDY
    variables = inspection.variables
    usual = (f"{variables.get('HOME')}/.local", f"{variables.get('APPDATA')}/Python")
    if any(
        folder.is_relative_to(os.path.realpath(base))
        for base in (variables.get("PYTHONUSERBASE") or usual[0], usual[1])
    ):
        return Repair(sets=(("PYTHONNOUSERSITE", "1"),)), f"{BY_FIX} to leave your own site-packages out at activation."
    return None, f"Remove that copy from {folder}, or the .pth line that puts the folder first."


def double_records(inspection: Inspection) -> Iterator[Problem]:
    """One version was installed over another, so its files may be of both."""
    records: dict[str, list[Distribution]] = {}
    for dist in all_records(inspection.prefix.site):
        records.setdefault(dist.name, []).append(dist)
    for name, twins in records.items():
        if len({dist.version for dist in twins}) < 2 or not _is_watched(name, inspection):
            continue
        last = max(twins, key=lambda dist: dist.info.stat().st_mtime_ns)
        repair = Repair(build=True) if name in FRAMEWORK.family else reinstalling(inspection, f"{name}=={last.version}")
        remedy = f"{BY_FIX} to remove both and install one." if repair else f"Uninstall {name} twice, then install it."
        evidence = tuple(f"{dist.info} exists" for dist in twins)
        yield Problem(
            "package-twice",
            "error",
            f"{name} is installed twice",
            evidence,
            remedy,
            repair and repair | Repair(replace=(name,)),
            (name,),
        )


def conda_records(inspection: Inspection) -> Iterator[Problem]:
    """A conda package of the framework whose files are gone, with nothing in their place."""
    if inspection.installed or FRAMEWORK.name in inspection.distributions or not inspection.prefix.site:
        return
    telling = str((inspection.prefix.site / FRAMEWORK.version_file).relative_to(inspection.prefix.path))
    for package in inspection.environment.conda_packages.values():
        if FRAMEWORK.name in package.name and telling in package.files:
            evidence = (f"conda's record {package.record.name} lists {telling}, which is missing",)
            repair = Repair(conda=(package.spec,), replace=(package.name,)) if package.from_conda_forge else None
            remedy = f"{BY_FIX} to install it again through conda."
            if not repair:
                remedy = (
                    f"Run `conda install --force-reinstall -p {shlex.quote(str(inspection.prefix.path))} "
                    f"{package.spec}` with its channel."
                )
            summary = f"conda's {package.name} has lost its files"
            yield Problem(f"{FRAMEWORK.name}-damaged", "error", summary, evidence, remedy, repair, (FRAMEWORK.name,))


CHECKS = (other_copies, double_records, conda_records)
