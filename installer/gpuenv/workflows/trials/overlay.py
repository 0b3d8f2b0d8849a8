"""Other releases in a folder that comes first on the import path. The environment itself is only read."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuenv.clients.uv import Uv
from gpuenv.doctor.examination import inspect
from gpuenv.doctor.loader import library_folders
from gpuenv.doctor.loading.movable import is_fixed, movable
from gpuenv.environment.distributions import Distribution, allows, follow, normalise, read_distributions
from gpuenv.environment.prefix import site_for
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.platform import PLATFORM
from gpuenv.progress import Progress
from gpuenv.rules.ranges import within
from gpuenv.workflows.trials.lines import users_limits

_STUB_MARK = "gpuenv-stub"
# Python reads none in a folder of PYTHONPATH, and setuptools provides distutils through one.
_READ_PTH_FILES = "import os, site; site.addsitedir(os.path.dirname(__file__))"


class Overlay(NamedTuple):
    site: Path
    moved: dict[str, Distribution]

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """Under which Python imports from here first."""
        return {**base, "PYTHONPATH": os.pathsep.join(filter(None, (str(self.site), base.get("PYTHONPATH"))))}

    def applied_to(self, inspection: Inspection) -> Inspection:
        """The environment as the checks would find it after this change."""
        environment = replace(inspection.environment, distributions=inspection.environment.distributions | self.moved)
        return inspect(replace(inspection.situation, environment=environment), inspection.system)


@contextlib.contextmanager
def overlay_with(
    pins: Mapping[str, str], inspection: Inspection, scratch: Path, may_follow: Callable[[str], bool]
) -> Iterator[Overlay]:
    """These releases, and what they need that is not installed. Only wheels are taken, so nothing is built.

    A package whose requirement they break takes a release that accepts them, if it may follow.
    """
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as name:
        folder, prefix = Path(name), inspection.prefix
        site = site_for(folder, prefix.python or "")
        site.mkdir(parents=True)
        # uv refuses to work beside a version that it cannot read.
        installed = [dist for dist in inspection.distributions.values() if within(dist.version, ">=0.dev0")]
        for dist in installed:
            _write_stub(site, dist, is_fixed(dist.name, inspection))
        following = [dist.name for dist in installed if _objects_to(pins, dist, inspection) and may_follow(dist.name)]
        following += _dependencies_of(pins, inspection)
        limits = _limits(installed, {*pins, *following}, inspection)
        (folder / "limits.txt").write_text("".join(f"{line}\n" for line in limits))
        wanted = [*(f"{name}=={version}" for name, version in pins.items()), *following]
        uv = Uv(prefix.path, inspection.situation.environ, Progress())
        uv.install(folder, wanted, folder / "limits.txt", ["--only-binary=:all:"])
        for mark in list(site.glob(f"*/{_STUB_MARK}")):
            shutil.rmtree(mark.parent)
        _link_libraries(site, inspection)
        if any(site.glob("*.pth")):
            (site / "sitecustomize.py").write_text(_READ_PTH_FILES)
        yield Overlay(site, read_distributions(site))


def _write_stub(site: Path, dist: Distribution, is_settled: bool) -> None:
    """uv takes it for the package. What a package that cannot move requires is not this trial's concern."""
    info = site / f"{dist.name.replace('-', '_')}-{dist.version}.dist-info"
    info.mkdir()
    lines = dist.core_metadata.splitlines(keepends=True)
    metadata = "".join(line for line in lines if not (is_settled and line.startswith("Requires-Dist")))
    files = {"METADATA": metadata, _STUB_MARK: ""}
    files["RECORD"] = "".join(f"{info.name}/{name},,\n" for name in (*files, "RECORD"))
    for name, text in files.items():
        (info / name).write_text(text, encoding="utf-8")


def _dependencies_of(pins: Mapping[str, str], inspection: Inspection) -> list[str]:
    """Another release may need others of these, so what they require today must not hold it back."""
    reached = follow(map(Requirement, pins), inspection.distributions, inspection.prefix.python or "")[0]
    return sorted(movable(reached - pins.keys(), inspection))


def _objects_to(pins: Mapping[str, str], dist: Distribution, inspection: Inspection) -> bool:
    needs = (need for need in _met_requirements(dist, inspection) if normalise(need.name) in pins)
    return dist.name not in pins and any(not allows(need, pins[normalise(need.name)]) for need in needs)


def _limits(installed: list[Distribution], moving: Collection[str], inspection: Inspection) -> Iterator[str]:
    """The framework and the user's pins stay, and no requirement that is met now may break."""
    present = inspection.distributions
    if FRAMEWORK.name not in present:
        yield f"{FRAMEWORK.name}<0"
    for dist in installed:
        yield from (f"{dist.name}{limit}" for limit in users_limits(dist.name, inspection))
        if is_fixed(dist.name, inspection):
            yield f"{dist.name}=={dist.version}"
        if dist.name not in moving:
            yield from (f"{need.name}{need.specifier}" for need in _met_requirements(dist, inspection))


def _met_requirements(dist: Distribution, inspection: Inspection) -> Iterator[Requirement]:
    for need in dist.requirements(inspection.prefix.python or ""):
        there = inspection.distributions.get(normalise(need.name))
        if there and need.specifier and allows(need, there.version):
            yield need


def _link_libraries(site: Path, inspection: Inspection) -> None:
    """An extension finds the GPU's libraries by a path that starts at its own. A DLL has no such path."""
    if not PLATFORM.HAS_LINKS:
        return
    for folder in library_folders(inspection):
        assert inspection.site
        top = folder.relative_to(inspection.site).parts[0]
        if folder.exists() and not os.path.lexists(site / top):
            (site / top).symlink_to(inspection.site / top)
