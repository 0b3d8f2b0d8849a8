"""The packages that the user asked for."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from gpuenv.records import STORED_AS

DEFAULT_INDEX = "default"
"""In place of an index's URL: PyPI, or the user's mirror of it."""


@dataclass(frozen=True)
class Requested:
    name: str = ""
    """Normalised. Empty for a folder or URL that does not tell."""
    extras: tuple[str, ...] = ()
    specifier: str = ""
    marker: str = ""
    location: str = ""
    """A URL, where it does not come from an index."""
    editable: bool = False
    hashes: tuple[str, ...] = ()
    added: bool = False
    """It came through `add`, and so has no say in which framework `install` brings."""
    index: str = ""
    """The one index that a project's file allows for it."""
    ranges: tuple[str, ...] = ()
    """Specifiers of which one must hold, as in Poetry's `^1 || ^3`. `specifier` then spans them all."""
    file: str = ""
    """The URL of the very file that a lock names."""
    origin: str = field(default="", compare=False)
    """The file that asks for it. Empty for the command line."""
    line: int = field(default=0, compare=False)
    """Its line in that file, where the file is made of lines."""
    included_by: str = field(default="", compare=False)
    """The file on the command line, where that one includes `origin`."""
    reason: str = field(default="", compare=False)
    """Where it comes from in words, for a requirement that gpuenv makes or rewrites."""
    brought_for: str = field(default="", compare=False)
    """The package that needs it and does not declare it."""

    @property
    def provenance(self) -> str:
        """Who asks for it: gpuenv with its reason, a file with the line, or the command line."""
        if self.reason or not self.origin:
            return self.reason or "the command line"
        path = os.path.relpath(self.origin) if self.origin.startswith(f"{os.getcwd()}/") else self.origin
        return f"{path}:{self.line}" if self.line else path

    @property
    def is_typed(self) -> bool:
        """Whether the user named it on a command line, as against in a file."""
        return bool(self.name) and not self.origin and not self.reason

    @property
    def tag(self) -> str:
        """The build tag that it pins, such as cu121."""
        return self.specifier.partition("+")[2].partition(",")[0]

    @property
    def releases(self) -> str:
        """Its specifier without a build tag."""
        return re.sub(r"\+[\w.]+", "", self.specifier).replace("===", "==")

    @property
    def has_its_own_source(self) -> bool:
        """Whether the usual indexes may know nothing of it, or only a stranger's package of its name."""
        return bool(self.location or self.index or self.file or self.origin.lower().endswith(".toml"))

    def with_addresses(self, change: Callable[[str], str]) -> "Requested":
        """The same, with `change` applied to each URL."""
        return replace(self, location=change(self.location), index=change(self.index), file=change(self.file))

    def __str__(self) -> str:
        """As a line of a requirements file, without its marker."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if not self.location:
            return f"{self.name}{extras}{self.specifier}"
        if self.name and not self.editable:
            return f"{self.name}{extras} @ {self.location}"
        return f"{'-e ' if self.editable else ''}{self.location}{extras}"


@dataclass(frozen=True)
class RequirementSet:
    """Packages, and what their files say about where they come from."""

    requirements: tuple[Requested, ...] = field(default=(), metadata={STORED_AS: "wishes"})
    constraints: tuple[Requested, ...] = ()
    index: str = ""
    extra_indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Further lines of a requirements file, which are uv's to read."""
    runtime: str = ""
    """The release of the runtime that an environment.yml pins."""
    fallback_indexes: tuple[str, ...] = ()
    """Those that serve only what no other index can: Poetry's supplemental sources."""
    merges_indexes: bool = False
    """The best release on any index counts, as among Poetry's primary sources."""
    preferred: tuple[Requested, ...] = ()
    """The versions in a project's lock, which are kept where they can be."""
    project_file: str = ""
    """A pyproject.toml that uv is to read itself. The requirements from it only tell the planner what to expect."""
    files: tuple[str, ...] = ()
    """Those that were read for it."""
    pypi_alone: bool = False
    """None of the user's further indexes counts, not even those in pip's or uv's settings."""

    def __bool__(self) -> bool:
        return bool(self.requirements or self.project_file)

    def bound_as_in(self, earlier: "RequirementSet") -> "RequirementSet":
        """The same, where each package keeps the index that it had there."""
        bindings = {requested.name: requested.index for requested in earlier.requirements if requested.index}
        return replace(self, requirements=tuple(_still_bound(found, bindings) for found in self.requirements))

    def then(self, later: "RequirementSet") -> "RequirementSet":
        """Both together. A later requirement replaces the earlier ones for its package."""
        requirements = later.requirements
        return replace(
            later,
            requirements=_renewed(self.requirements, requirements, requirements),
            constraints=_renewed(self.constraints, later.constraints, (*later.constraints, *requirements)),
            extra_indexes=tuple(dict.fromkeys((*later.extra_indexes, *self.extra_indexes))),
            links=tuple(dict.fromkeys((*later.links, *self.links))),
            runtime=later.runtime or self.runtime,
            fallback_indexes=tuple(dict.fromkeys((*later.fallback_indexes, *self.fallback_indexes))),
        )

    def without_lines_of(self, files: Collection[str]) -> "RequirementSet":
        """Without what these files gave, themselves or through those that they include."""

        def others(listed: Iterable[Requested]) -> tuple[Requested, ...]:
            return tuple(found for found in listed if found.origin not in files and found.included_by not in files)

        return replace(self, requirements=others(self.requirements), constraints=others(self.constraints))

    def with_addresses(self, change: Callable[[str], str]) -> "RequirementSet":
        """The same, with `change` applied to each URL."""
        return replace(
            self,
            requirements=tuple(requested.with_addresses(change) for requested in self.requirements),
            constraints=tuple(requested.with_addresses(change) for requested in self.constraints),
            index=change(self.index),
            extra_indexes=tuple(map(change, self.extra_indexes)),
            links=tuple(map(change, self.links)),
            fallback_indexes=tuple(map(change, self.fallback_indexes)),
        )


def _still_bound(requested: Requested, bindings: Mapping[str, str]) -> Requested:
    """Only a file that can name a package's index can also take it away."""
    if requested.index or requested.location or requested.origin.lower().endswith(".toml"):
        return requested
    return replace(requested, index=bindings.get(requested.name, ""))


def _renewed(
    earlier: Iterable[Requested], later: Iterable[Requested], overruling: Iterable[Requested]
) -> tuple[Requested, ...]:
    taken = {key for requested in overruling for key in (requested.name, requested.location) if key}
    return (*later, *(requested for requested in earlier if taken.isdisjoint((requested.name, requested.location))))
