"""Read one release's metadata and binaries, at the least cost, and remember them by the wheel's hash."""

import contextlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import platformdirs

from gpuenv import __version__
from gpuenv.clients.uv import Uv
from gpuenv.environment.distributions import Distribution, normalise, read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.facts.declarations import Declared, read_declared
from gpuenv.facts.first_imports import first_imports
from gpuenv.facts.wheel_reading import read_distribution
from gpuenv.model.lock import Locked
from gpuenv.model.platforms import LINUX
from gpuenv.model.requested import RequirementSet
from gpuenv.progress import Progress
from gpuenv.records import decode, encode
from gpuenv.rules.surveyed import surveyed
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.solve.context import Context
from gpuenv.wording import size_in_words

LARGEST_READ = 2 * 10**9
_LARGEST_SCANNED = 50 * 10**6
_SMALL = 2 * 10**6
"""Up to this size, the whole wheel comes sooner than its byte ranges."""


@dataclass(frozen=True)
class _Remembered:
    declared: Declared | None = None
    facts: WheelFacts | None = None
    modules: tuple[str, ...] = ()
    imports: tuple[str, ...] | None = None


class WheelReader:
    """A wheel is fetched through uv's cache, so that installing it downloads nothing again."""

    def __init__(self, context: Context, sources: RequirementSet, folder: Path, progress: Progress) -> None:
        self._context, self._sources, self._folder, self._progress = context, sources, folder, progress
        self._unpacked: dict[str, Distribution | None] = {}

    def declared(self, package: Locked) -> Declared | None:
        """None if it cannot be read."""
        return self._recalled(package, lambda known: known.declared is not None, self._with_declared).declared

    def facts(self, package: Locked) -> WheelFacts | None:
        """The survey's, or else what the binaries say."""
        if facts := self.facts_at_hand(package):
            return facts
        if self._context.needs.platform != LINUX:  # Only ELF files are read so closely.
            return None
        return self._recalled(package, lambda known: known.facts is not None, self._with_facts).facts

    def facts_at_hand(self, package: Locked) -> WheelFacts | None:
        """Those that take no download."""
        if is_pure(package):
            return WheelFacts(sources=("metadata",), code="pure")
        is_surveyed = self._context.needs.kind_of_machine == "x86_64" and not self._sources.extra_indexes
        return (surveyed(package.name, package.version) if is_surveyed else None) or self._stored(package).facts

    def was_read(self, package: Locked) -> bool:
        """Whether an earlier run has found GPU code in this very wheel."""
        facts = self._stored(package).facts
        return bool(facts and facts.code == "gpu")

    def modules(self, package: Locked) -> tuple[str, ...]:
        """What it is imported as, if its wheel was read."""
        return self._stored(package).modules

    def imports(self, package: Locked, declared: Declared) -> tuple[str, ...]:
        """What its main module cannot be imported without. A large wheel is not fetched for that."""
        if (package.size or 0) > (_LARGEST_SCANNED if declared.mentions_gpus else _SMALL):
            return ()
        return self._recalled(package, lambda known: known.imports is not None, self._with_imports).imports or ()

    def _with_imports(self, package: Locked, known: _Remembered) -> _Remembered:
        if not (dist := self._unpack(package)):
            return known
        modules = _modules_in(dist)
        main = [module for module in modules if normalise(module) == package.name or len(modules) == 1]
        return replace(known, imports=tuple(sorted(first_imports(dist.info.parent, main))))

    def _with_declared(self, package: Locked, known: _Remembered) -> _Remembered:
        text = self._from_afar(package)
        if text is None and (dist := self._unpack(package)):
            text = (dist.info / "METADATA").read_text(encoding="utf-8", errors="replace")
        return replace(known, declared=read_declared(text, self._context.wheel_target)) if text else known

    def _from_afar(self, package: Locked) -> str | None:
        if not package.url.startswith("http") or ((package.size or 0) <= _SMALL and not package.from_source):
            return None
        from gpuenv.clients.downloads import Downloader  # Its HTTP client is slow to import.
        from gpuenv.clients.remote_wheels import remote_metadata, source_metadata

        situation = self._context.situation
        downloader = Downloader(situation.environment.prefix.path, situation.environ, Progress())
        if package.from_source:
            return source_metadata(downloader, package.url)
        return remote_metadata(downloader, package.url, package.size or 0)

    def _with_facts(self, package: Locked, known: _Remembered) -> _Remembered:
        if not (dist := self._unpack(package)):
            return known
        built = date.fromisoformat(package.uploaded) if package.uploaded else None
        facts = read_distribution(dist, self._context.situation.recipes, built)
        return replace(known, facts=facts, modules=_modules_in(dist))

    def _unpack(self, package: Locked) -> Distribution | None:
        if package.url not in self._unpacked:
            is_beyond_reach = package.from_source or (package.size or 0) > LARGEST_READ
            self._unpacked[package.url] = None if is_beyond_reach else self._fetched(package)
        return self._unpacked[package.url]

    def _fetched(self, package: Locked) -> Distribution | None:
        situation, target = self._context.situation, self._context.wheel_target
        if (package.size or 0) > _SMALL:
            self._progress.step(f"Reading {package.name} {package.version} ({size_in_words(package.size or 0)})")
        site = Path(tempfile.mkdtemp(dir=self._folder))
        uv = Uv(situation.environment.prefix.path, situation.environ, Progress(), sources=self._sources)
        uv.unpack(f"{package.name}==={package.version}", site, target)
        return read_distributions(site).get(package.name)

    def _recalled(
        self,
        package: Locked,
        is_known: Callable[[_Remembered], bool],
        learn: Callable[[Locked, _Remembered], _Remembered],
    ) -> _Remembered:
        if is_known(known := self._stored(package)):
            return known
        if (learnt := learn(package, known)) == known:
            return known
        with contextlib.suppress(OSError):  # It is only a cache.
            (file := self._file_for(package)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(encode(learnt), encoding="utf-8")
        return learnt

    def _stored(self, package: Locked) -> _Remembered:
        try:
            return decode(_Remembered, json.loads(self._file_for(package).read_text(encoding="utf-8")), package.name)
        except (OSError, ValueError, GpuenvError):
            return _Remembered()

    def _file_for(self, package: Locked) -> Path:
        """Without a hash, the same name may be another file tomorrow. Markers make the metadata one Python's."""
        if not package.hashes:
            return self._folder / f"{package.name}-{package.version}.json"
        digest = "".join(filter(str.isalnum, package.hashes[0]))
        name = f"{digest}-{self._context.python.version}-{self._context.needs.kind_of_machine}.json"
        return platformdirs.user_cache_path("gpuenv") / "wheels" / __version__ / name


def is_pure(package: Locked) -> bool:
    """Whether its wheel is for every system, and so has no binaries."""
    return package.url.endswith("-none-any.whl")


def _modules_in(dist: Distribution) -> tuple[str, ...]:
    return tuple(sorted({path.name.partition(".")[0] for path in dist.info.parent.iterdir() if _is_module(path)}))


def _is_module(path: Path) -> bool:
    return (path / "__init__.py").exists() or path.suffix in (".py", ".so")
