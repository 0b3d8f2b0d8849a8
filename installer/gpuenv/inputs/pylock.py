"""A pylock.toml (PEP 751), as `packaging` reads it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging import pylock
from packaging.markers import UndefinedEnvironmentName, default_environment
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from gpuenv.errors import Refusal
from gpuenv.inputs.pyproject import refuse_unknown
from gpuenv.model.project import Selection
from gpuenv.model.requested import Requested
from gpuenv.model.wheel_target import WheelTarget

_Source = (
    pylock.PackageVcs | pylock.PackageDirectory | pylock.PackageArchive | pylock.PackageWheel | pylock.PackageSdist
)


def parse_lock(data: Mapping[str, Any], path: Path) -> pylock.Pylock:
    try:
        return pylock.Pylock.from_dict(data)
    except pylock.PylockValidationError as error:
        raise Refusal(f"{path} is not a lock that gpuenv can read: {error}", "Have its tool write it again.") from None


def locked_requirements(lock: pylock.Pylock, path: Path, target: WheelTarget, selection: Selection) -> list[Requested]:
    """Each package that the lock has for this target, as the very file that it names."""
    refuse_unknown(path, "extra", selection.extras, lock.extras or ())
    refuse_unknown(path, "group", selection.groups, (*(lock.dependency_groups or ()), *(lock.default_groups or ())))
    environment = default_environment()
    environment.update(target.markers)  # type: ignore[typeddict-item]
    if target.python.count(".") == 1:  # A Python that has yet to be fetched will be the newest of its line.
        environment["python_full_version"] += ".99"
    chosen = lock.select(
        environment=environment,
        tags=target.tags,
        extras=selection.extras,
        dependency_groups=(*(lock.default_groups or ()), *selection.groups),
    )
    try:
        return [replace(_requested(package, source, path.parent), origin=str(path)) for package, source in chosen]
    except (pylock.PylockSelectError, UndefinedEnvironmentName) as error:
        raise Refusal(
            f"{path} does not serve Python {target.python} on {target.machine}: {error}",
            "Choose another --python, or have its tool lock for this machine.",
        ) from None


def _requested(package: pylock.Package, source: _Source, folder: Path) -> Requested:
    url = (folder / source.path).resolve().as_uri() if source.path else getattr(source, "url", "")
    hashes = tuple(f"{algorithm}:{digest}" for algorithm, digest in getattr(source, "hashes", {}).items())
    if isinstance(source, pylock.PackageWheel | pylock.PackageSdist):
        version = package.version or _version_in(source)
        return Requested(package.name, specifier=f"=={version}", hashes=hashes, index=package.index or "", file=url)
    if isinstance(source, pylock.PackageDirectory):
        place = (folder / source.path / (source.subdirectory or "")).resolve()
        return Requested(package.name, location=place.as_uri(), editable=bool(source.editable))
    if isinstance(source, pylock.PackageVcs):
        url = f"{source.type}+{url}@{source.commit_id}"
    inside = f"#subdirectory={source.subdirectory}" if source.subdirectory else ""
    return Requested(package.name, location=url + inside, hashes=hashes)


def _version_in(source: pylock.PackageWheel | pylock.PackageSdist) -> str:
    parse = parse_wheel_filename if isinstance(source, pylock.PackageWheel) else parse_sdist_filename
    return str(parse(source.filename)[1])
