"""Installed Python distributions, read from their metadata without importing anything."""

import contextlib
import csv
import fnmatch
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from gpuenv.platform import PLATFORM


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@cache
def name_of(requirement: str) -> str:
    """The normalised name in a requirement."""
    return normalise(Requirement(requirement).name)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return bool(_any_of(tuple(patterns)).match(name))


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    info: Path

    @cached_property
    def header(self) -> str:
        """The metadata without its long description."""
        for path in (self.info / "METADATA", self.info / "PKG-INFO", self.info):
            with contextlib.suppress(OSError), path.open(encoding="utf-8", errors="replace") as stream:
                return "".join(iter(lambda: stream.readline().lstrip("\r\n"), ""))
        return ""

    @property
    def core_metadata(self) -> str:
        """What a resolver needs of it, in a form that every installer accepts."""
        needs = re.findall(r"(?m)^Requires-Dist: (.*)$", self.header)
        lines = [
            f"Name: {self.name}",
            f"Version: {self.version}",
            *(f"Provides-Extra: {extra}" for extra in self.extras),
        ]
        return "\n".join(["Metadata-Version: 2.1", *lines, *(f"Requires-Dist: {need}" for need in needs), ""])

    @property
    def extras(self) -> list[str]:
        return re.findall(r"(?m)^Provides-Extra: (\S+)", self.header)

    def requirements(self, python: str, extras: Iterable[str] = (), starting: str = "") -> list[Requirement]:
        """What it needs on this Python, with these extras, among the names with this start."""
        version = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}
        asked, needed = {normalise(extra) for extra in extras}, []
        for line in re.findall(rf"(?m)^Requires-Dist: ((?i:{re.escape(starting)}).*)$", self.header):
            # Parsing is slow, and most lines belong to extras that nobody asked for.
            named = [extra for extra in asked if extra in normalise(line.partition(";")[2])]
            if "extra ==" in line and not named:
                continue
            with contextlib.suppress(InvalidRequirement, ValueError):
                requirement = Requirement(line)
                settings = ({**version, "extra": extra} for extra in ("", *named))
                if not requirement.marker or any(map(requirement.marker.evaluate, settings)):
                    needed.append(requirement)
        return needed

    @cached_property
    def record(self) -> list[str]:
        try:
            return (self.info / "RECORD").read_text(encoding="utf-8", errors="surrogateescape").splitlines()
        except OSError:
            return []

    def _egg_files(self) -> list[Path]:
        """As pip finds them: from its list if it has one, else from its top-level names."""
        if (listed := self.info / "installed-files.txt").exists():
            return [
                Path(os.path.normpath(self.info / line)) for line in listed.read_text(errors="replace").splitlines()
            ]
        names = self.info / "top_level.txt"
        if not names.exists() or (self.info / "namespace_packages.txt").exists():
            return []
        tops = [self.info.parent / name for name in names.read_text(errors="replace").split() if name.isidentifier()]
        return [file for top in tops for file in (top.with_suffix(".py"), *top.rglob("*")) if file.is_file()]

    def files(self, containing: str = "") -> list[Path]:
        """What its RECORD lists, whether or not it is still on disk."""
        if self.info.suffix == ".egg-info":
            return [file for file in self._egg_files() if containing in str(file)]
        try:
            lines = (line for line in self.record if containing in line)
            return [Path(os.path.normpath(self.info.parent / row[0])) for row in csv.reader(lines) if row and row[0]]
        except csv.Error:
            return []


def all_records(site: Path | None) -> list[Distribution]:
    """Every record in one folder. A package that was installed over itself has two."""
    if not site or not os.path.isdir(site):
        return []
    found = []
    for entry in sorted(os.listdir(site)):
        # A leading ~ marks what an interrupted pip left behind.
        if parts := re.fullmatch(r"([^-~.][^-]*)(?:-([^-]+)(?:-.*)?)?\.(?:dist|egg)-info", entry):
            dist = Distribution(normalise(parts[1]), parts[2] or "", site / entry)
            stated = None if parts[2] else re.search(r"(?m)^Version: (\S+)", dist.header)
            found.append(replace(dist, version=stated[1]) if stated else dist)
    return found


def read_distributions(site: Path | None) -> dict[str, Distribution]:
    """Those in one site-packages folder, by normalised name."""
    return {dist.name: dist for dist in all_records(site)}


def follow(
    requirements: Iterable[Requirement], installed: Mapping[str, Distribution], python: str
) -> tuple[set[str], list[Requirement]]:
    """Walk the dependency graph. Returns the installed names reached, and the requirements not met."""
    pending, visited, unmet = list(requirements), set(), []
    while pending:
        requirement = pending.pop()
        found = installed.get(normalise(requirement.name))
        if not found or not allows(requirement, found.version):
            unmet.append(requirement)
        if found and (key := (found.name, frozenset(requirement.extras))) not in visited:
            visited.add(key)
            pending += found.requirements(python, requirement.extras)
    return {name for name, _ in visited}, unmet


def allows(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.specifier.contains(version, prereleases=True)
    except ValueError:
        return not requirement.specifier


def location_of(dist: Distribution) -> str:
    """The URL that it was installed from, or nothing if it came from an index."""
    try:
        return str(json.loads((dist.info / "direct_url.json").read_bytes())["url"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""


def source_folder(dist: Distribution) -> tuple[Path, bool] | None:
    """The local folder that it was installed from, and whether the install is editable."""
    try:
        origin = json.loads((dist.info / "direct_url.json").read_bytes())
        return Path(PLATFORM.path_of_url(origin["url"])), bool(origin["dir_info"].get("editable"))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None
