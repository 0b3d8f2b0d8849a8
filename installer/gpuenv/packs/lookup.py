"""Find the files of installed packages whose origin gpuenv has no record of."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv.catalog.recipes import VENDOR_WHEELS
from gpuenv.clients.uv import Uv
from gpuenv.environment.brought import read_brought
from gpuenv.environment.distributions import Distribution, location_of, matches, read_distributions
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import known_as
from gpuenv.model.lock import Locked
from gpuenv.model.requested import DEFAULT_INDEX
from gpuenv.model.solved import SolvedPackage
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.privacy import concealed
from gpuenv.progress import Progress
from gpuenv.solve.compiling import Question, Resolver, Unsolved
from gpuenv.wording import counted, some_of

_WAY_ON = "Nothing was written. Install it with `gpuenv add` from its index, URL or file, or uninstall it."


class Lookup:
    def __init__(self, situation: Situation, folder: Path, progress: Progress) -> None:
        self._situation, self._folder, self._progress = situation, folder, progress
        self._prefix, host = situation.environment.prefix, situation.host
        self._resolver = Resolver(
            WheelTarget(self._prefix.python or "", host.machine, host.glibc or "", host.platform), self._prefix, folder
        )

    def files_of(self, dists: Sequence[Distribution]) -> dict[str, SolvedPackage]:
        """Each where gpuenv would take it from, and only if the file there is the one that is installed."""
        situation, by_index = self._situation, defaultdict(list)
        for dist in dists:
            by_index[_index_of(dist, situation)].append(dist)
        found: dict[str, SolvedPackage] = {}
        for index, group in by_index.items():
            self._progress.step(f"Looking up {counted(len(group), 'package')} whose files gpuenv has no record of")
            uv = Uv(
                self._prefix.path, situation.environ, self._progress, index, None if index else situation.intent.wanted
            )
            packages = _ask(self._resolver, uv, group)
            _refuse_namesakes(group, packages, situation, uv, self._folder / f"copy-{len(found)}")
            found |= {name: _as_solved(package, index) for name, package in packages.items()}
        return found

    def published(self, files: Mapping[str, SolvedPackage]) -> dict[str, SolvedPackage]:
        """The files from a folder of wheels that PyPI has too, by their hashes, with the addresses there."""
        local = {n: f for n, f in files.items() if f.url.startswith("file:") and not (f.is_direct or f.index)}
        try:
            theirs = self._on_pypi([f"{name}==={file.version}" for name, file in local.items()])
        except GpuenvError:
            return {}  # Their paths serve too.
        same = (package for package in theirs if set(package.hashes) & set(local[package.name].hashes))
        return {package.name: _as_solved(package, None) for package in same}

    def _on_pypi(self, pins: list[str]) -> list[Locked]:
        """Those that it has. One that it lacks fails the whole question, so that is asked again in halves."""
        if not pins:
            return []
        uv = Uv(self._prefix.path, self._situation.environ, self._progress)
        try:
            return list(self._resolver.ask(uv, Question(pins, options=["--no-deps", "--no-build"])).packages.values())
        except Unsolved:
            half = len(pins) // 2
            return [*self._on_pypi(pins[:half]), *self._on_pypi(pins[half:])] if half else []


def _index_of(dist: Distribution, situation: Situation) -> str | None:
    """None for the user's usual indexes."""
    for requested in situation.intent.wanted.requirements:
        if requested.name == dist.name and requested.index not in ("", DEFAULT_INDEX):
            return requested.index
    if "+" not in dist.version and not matches(dist.name, situation.recipes.names(VENDOR_WHEELS)):
        return None
    build = known_as(situation.installed, situation.host.machine, situation.recipes)
    return situation.intent.index_url or (build.runtime.index if build and not situation.intent.pypi_only else None)


def _ask(resolver: Resolver, uv: Uv, dists: Sequence[Distribution]) -> dict[str, Locked]:
    lines = [f"{d.name} @ {location_of(d)}" if location_of(d) else f"{d.name}==={d.version}" for d in dists]
    try:
        return resolver.ask(uv, Question(lines, options=["--no-deps"])).packages
    except Unsolved as failure:
        raise Refusal(f"an installed package is on no index that gpuenv knows: {failure.neutral}", _WAY_ON) from None


def _refuse_namesakes(
    dists: Sequence[Distribution], packages: Mapping[str, Locked], situation: Situation, uv: Uv, folder: Path
) -> None:
    """What the user installed may be from anywhere, and a stranger's package may have its name and version."""
    brought = read_brought(situation.environment.prefix)
    theirs = [dist for dist in dists if dist.name not in brought and not location_of(dist)]
    if built := [dist.name for dist in theirs if packages[dist.name].from_source]:
        raise Refusal(f"{some_of(built)} has no wheel there that could be compared with the installed one", _WAY_ON)
    if not theirs:
        return
    lines, no_limits = [f"{dist.name}==={dist.version}" for dist in theirs], folder.with_suffix(".txt")
    no_limits.touch()
    uv.install(folder, lines, no_limits, ["--no-deps", "--only-binary=:all:"])
    copies = read_distributions(next(folder.rglob("*-packages")))
    if others := [dist.name for dist in theirs if _digests(dist) != _digests(copies[dist.name])]:
        raise GpuenvError(f"the index's {some_of(others)} is not the one that is installed", _WAY_ON)


def _digests(dist: Distribution) -> set[str]:
    """Of the files that every installer takes from the wheel as they are."""
    rows = (row for row in csv.reader(dist.record) if len(row) > 1 and not row[0].startswith(".."))
    return {f"{row[0]} {row[1]}" for row in rows if _is_from_the_wheel(row[0], dist)}


def _is_from_the_wheel(path: str, dist: Distribution) -> bool:
    if path.startswith(f"{dist.info.name}/"):
        return path.endswith("/METADATA")
    return not path.endswith(".pyc")


def _as_solved(package: Locked, index: str | None) -> SolvedPackage:
    url = concealed(package.url)
    return SolvedPackage(package.version, "", url, package.hashes, package.size, index or "", is_direct=package.direct)
