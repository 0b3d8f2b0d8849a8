"""A Poetry project's requirements and sources, as poetry-core reads them."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from poetry.core.constraints.version import Version, VersionConstraint, VersionRangeConstraint
from poetry.core.factory import Factory
from poetry.core.masonry.builders.wheel import WheelBuilder
from poetry.core.masonry.utils.module import Module, ModuleOrPackageNotFoundError
from poetry.core.packages.dependency import Dependency
from poetry.core.packages.project_package import ProjectPackage
from poetry.core.pyproject.toml import PyProjectTOML
from poetry.core.version.markers import MarkerUnion, parse_marker

from gpuenv.environment.distributions import normalise
from gpuenv.errors import Refusal
from gpuenv.inputs.pyproject import refuse_unknown
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.project import OWN_GROUP, Project
from gpuenv.model.requested import DEFAULT_INDEX, Requested, RequirementSet
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.privacy import admitted
from gpuenv.textfiles import parse_toml

Table = Mapping[str, Any]
_PYPI = "pypi"


class _Parsed(PyProjectTOML):
    """A file that gpuenv has read already, and may have added to."""

    def __init__(self, path: Path, data: dict[str, Any]) -> None:
        super().__init__(path)
        self._data = data


def _load(project: Project) -> tuple[ProjectPackage, Table]:
    data = parse_toml(project.texts[project.file], project.file)
    settings = data.setdefault("tool", {}).setdefault("poetry", {})
    if not isinstance(settings.get("group", {}).pop(OWN_GROUP, {}).get("dependencies", {}), dict):
        raise TypeError(f"the group {OWN_GROUP} has no table of dependencies")
    package = Factory.get_package(data.get("project", {}).get("name") or settings.get("name", "-"), "0")
    Factory.configure_package(package, _Parsed(project.file, data), project.folder)
    return package, settings


def declared_for_poetry(project: Project, default_groups: bool) -> RequirementSet:
    """What `poetry install` takes, with the versions in poetry.lock as preferences."""
    package, settings = _load(project)
    selection, sources = project.selection, _Sources(settings, project.file)
    refuse_unknown(project.file, "extra", selection.extras, package.extras)
    refuse_unknown(project.file, "group", selection.groups, package.dependency_group_names(include_optional=True))
    usual = package.dependency_group_names() if default_groups else {"main"} & package.dependency_group_names()
    needs = [need for group in sorted({*usual, *selection.groups}) for need in _needs_of(package, group)]
    extras = _with_own_extras(package, needs, set(selection.extras))
    commits = _locked_commits(project)
    requirements = [
        replace(_requested(need, commits), index=sources.index_of(need), origin=str(project.file))
        for need in needs
        if need.name != package.name and _is_active(need, extras)
    ]
    return replace(
        sources.wanted(),
        requirements=tuple(dict.fromkeys(requirements)),
        constraints=_limits_besides(requirements, package, project.file),
        preferred=tuple(_as_locked(entry, sources) for entry in _lock_entries(project)),
    )


def _limits_besides(requirements: list[Requested], package: ProjectPackage, path: Path) -> tuple[Requested, ...]:
    asked = {(requested.name, requested.specifier, requested.ranges) for requested in requirements}
    limits = (limit for limit in _constraints(package) if (limit.name, limit.specifier, limit.ranges) not in asked)
    return tuple(replace(limit, origin=str(path)) for limit in limits)


def left_out(project: Project, target: WheelTarget) -> list[Requested]:
    """The requirements that Poetry would lock and not install there, without their markers."""
    package, settings = _load(project)
    sources = _Sources(settings, project.file)
    installed = {
        requested.name
        for requested in declared_for_poetry(project, True).requirements
        if target.meets(requested.marker)
    }
    groups = sorted(package.dependency_group_names(include_optional=True))
    needs = (need for group in groups for need in _needs_of(package, group) if not need.is_direct_origin())
    requirements = {
        need.name: replace(_requested(need, {}), marker="", index=sources.index_of(need))
        for need in needs
        if need.python_constraint.allows_any(package.python_constraint)
    }
    return [requested for name, requested in requirements.items() if name not in (*installed, package.name)]


def _needs_of(package: ProjectPackage, group: str) -> list[Dependency]:
    return package.dependency_group(group).dependencies_for_locking


def _with_own_extras(package: ProjectPackage, needs: list[Dependency], extras: set[str]) -> set[str]:
    """`myapp[test]` in myapp's own file means its own extra."""
    more = {extra for need in needs if need.name == package.name and _is_active(need, extras) for extra in need.extras}
    return extras if more <= extras else _with_own_extras(package, needs, extras | more)


def _is_active(need: Dependency, extras: set[str]) -> bool:
    if need.is_optional() and extras.isdisjoint(need.in_extras):
        return False
    return need.marker.only("extra").validate({"extra": extras})


def _constraints(package: ProjectPackage) -> Iterator[Requested]:
    """Poetry locks every group and extra together, so those that are not installed limit the versions too."""
    groups = sorted(package.dependency_group_names(include_optional=True))
    for needs in (_needs_of(package, group) for group in groups):
        for need in needs:
            has_alternatives = sum(_overlap(need, other) for other in needs) > 1
            if not (has_alternatives or need.is_direct_origin() or need.constraint.is_any()):
                yield replace(_requested(need, {}), extras=())


def _overlap(one: Dependency, other: Dependency) -> bool:
    """Whether both are for one package on one system, so that only an extra can choose between them."""
    if one.name != other.name:
        return False
    return not one.marker.without_extras().intersect(other.marker.without_extras()).is_empty()


def _requested(need: Dependency, commits: Mapping[str, str]) -> Requested:
    marker = need.marker.without_extras()
    requested = Requested(need.name, tuple(sorted(need.extras)), marker="" if marker.is_any() else str(marker))
    if need.is_direct_origin():
        place = parse_requirement(_place_of(need, commits), editable=bool(getattr(need, "develop", False)))
        return replace(place, name=requested.name, extras=requested.extras, marker=requested.marker)
    if str(need.source_name).startswith(OWN_GROUP):
        return requested  # An earlier release wrote its own pin here, in place of the user's range.
    return with_ranges(requested, need.constraint)


def _place_of(need: Dependency, commits: Mapping[str, str]) -> str:
    url = need.source_url or ""
    if need.source_type in ("file", "directory"):
        return url
    if need.source_type == "git":
        url = re.sub(r"^([\w.-]+@[\w.-]+):", r"ssh://\1/", url)
        revision = commits.get(f"{need.name} {need.source_reference}") or need.source_reference
        url = f"git+{url}" + (f"@{revision}" if revision not in (None, "HEAD") else "")
    return url + (f"#subdirectory={need.source_subdirectory}" if need.source_subdirectory else "")


def with_ranges(requested: Requested, constraint: VersionConstraint) -> Requested:
    """A standard specifier has no "or", so a union becomes its span and its ranges."""
    parts = constraint.flatten()
    if not parts:
        raise ValueError(f"no version of {requested.name} lies in its range")
    if len(parts) == 1:
        return replace(requested, specifier=_specifier(parts[0], parts[0]))
    ranges = tuple(_specifier(part, part) for part in parts)
    return replace(requested, specifier=_specifier(parts[0], parts[-1]), ranges=ranges)


def _specifier(lowest: VersionRangeConstraint, highest: VersionRangeConstraint) -> str:
    if lowest is highest and isinstance(lowest, Version):
        return f"=={lowest.to_string()}"
    bounds = []
    if lowest.min:
        bounds.append(f"{'>=' if lowest.include_min else '>'}{_bound(lowest.min)}")
    if highest.max:
        bounds.append(f"{'<=' if highest.include_max else '<'}{_bound(highest.max)}")
    return ",".join(bounds)


def _bound(version: Version) -> str:
    """A bound can hold no build tag, and poetry-core's `1.dev0` for `1.*` would let pre-releases in."""
    return version.without_local().to_string().removesuffix(".dev0")


def _lock_entries(project: Project) -> list[Table]:
    return list(parse_toml(project.texts.get(project.lock_file, ""), project.lock_file).get("package", ()))


def _as_locked(entry: Table, sources: "_Sources") -> Requested:
    """Its markers are one text, or one for each of its groups that has any."""
    markers = entry.get("markers", "")
    by_group = [markers.get(group, "") for group in entry.get("groups", markers)] if isinstance(markers, dict) else []
    marker = MarkerUnion.of(*map(parse_marker, by_group or [markers or ""]))
    text = "" if marker.without_extras().is_any() else str(marker.without_extras())
    index = admitted(sources.index_in_lock(entry.get("source", {})))
    return Requested(normalise(entry["name"]), specifier=f"=={entry['version']}", marker=text, index=index)


def _locked_commits(project: Project) -> dict[str, str]:
    sources = ((normalise(entry["name"]), entry.get("source", {})) for entry in _lock_entries(project))
    return {f"{name} {s.get('reference')}": s["resolved_reference"] for name, s in sources if "resolved_reference" in s}


class _Sources:
    def __init__(self, settings: Table, path: Path) -> None:
        theirs = [source for source in settings.get("source", ()) if not source["name"].startswith(OWN_GROUP)]
        self._urls = {source["name"].lower(): _address(source) for source in theirs}
        self._priorities = {source["name"].lower(): _priority(source) for source in theirs}
        self._path = path

    def index_of(self, need: Dependency) -> str:
        name = (need.source_name or "").lower()
        if not name or name.startswith(OWN_GROUP) or need.is_direct_origin():
            return ""
        if name not in (*self._urls, _PYPI):
            raise Refusal(f"{self._path} has no source {need.source_name}, which {need.name} names", "Add it.")
        return self._urls.get(name, DEFAULT_INDEX)

    def index_in_lock(self, source: Table) -> str:
        """Empty where the project no longer has that source."""
        if not source:
            return DEFAULT_INDEX if _PYPI in self._urls or "primary" not in self._priorities.values() else ""
        return self._urls.get(source["reference"].lower(), "") if source.get("type") == "legacy" else ""

    def wanted(self) -> RequirementSet:
        """PyPI counts only where no primary source takes its place, or where it is listed."""
        primary = [self._urls[name] for name, priority in self._priorities.items() if priority == "primary"]
        supplemental = [self._urls[name] for name, priority in self._priorities.items() if priority == "supplemental"]
        if not primary and _PYPI not in self._urls:
            primary = [DEFAULT_INDEX]
        if not primary:
            primary, supplemental = supplemental[:1] or [DEFAULT_INDEX], supplemental[1:]
        return RequirementSet(
            index="" if primary[-1] == DEFAULT_INDEX else primary[-1],
            extra_indexes=tuple(primary[:-1]),
            fallback_indexes=tuple(supplemental),
            merges_indexes=True,
        )


def _priority(source: Table) -> str:
    priority = str(source.get("priority") or ("secondary" if source.get("secondary") else "primary"))
    priority = {"default": "primary", "secondary": "supplemental"}.get(priority, priority)
    if priority not in ("primary", "supplemental", "explicit"):
        raise ValueError(f"the priority of {source['name']} is none of primary, supplemental and explicit")
    return priority


def _address(source: Table) -> str:
    """With the login that Poetry takes from variables."""
    url, stem = str(source.get("url", DEFAULT_INDEX)), re.sub(r"\W", "_", f"POETRY_HTTP_BASIC_{source['name']}").upper()
    login = [quote(os.environ.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(login)}@", 1) if any(login) and "@" not in url else url


def python_range(project: Project) -> Requested:
    """The Pythons that the project allows."""
    return with_ranges(Requested("python"), _load(project)[0].python_constraint)


def own_package(project: Project) -> Requested | None:
    """The project itself, where `poetry install` would install it."""
    package, settings = _load(project)
    if not settings.get("package-mode", True) or package.name == "-":
        return None
    with contextlib.suppress(ModuleOrPackageNotFoundError, ValueError):
        Module(package.name, project.folder.as_posix(), packages=package.packages)
        return Requested(package.name, location=project.folder.as_uri(), editable=True)
    return None


def editable_wheel(project: Project, folder: Path) -> Path | None:
    """The project as `poetry install` links it, whatever its [build-system]. None if it has a script to build it."""
    if _load(project)[0].build_script:
        return None
    try:
        poetry = Factory().create_poetry(project.folder, with_groups=False)
        for need in (need for need in poetry.package.requires if not need.is_direct_origin()):
            # Metadata has no "or", and no build tag in a bound.
            need.constraint = with_ranges(Requested(need.name), need.constraint).specifier or "*"
        return folder / WheelBuilder.make_in(poetry, folder, editable=True)
    except (RuntimeError, ValueError, OSError) as error:
        raise Refusal(
            f"poetry-core cannot install {project.folder}: {str(error).strip()}",
            f"The environment is as it was. Correct {project.file}, or set `package-mode = false` there.",
        ) from None
