"""The packages that the user asked for."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

DEFAULT_INDEX = "default"
"""In place of an index's URL: PyPI, or the user's mirror of it."""


@dataclass(frozen=True)
class Wish:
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

    def with_addresses(self, change: Callable[[str], str]) -> "Wish":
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
class Wanted:
    """Packages, and what their files say about where they come from."""

    wishes: tuple[Wish, ...] = ()
    constraints: tuple[Wish, ...] = ()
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
    preferred: tuple[Wish, ...] = ()
    """The versions in a project's lock, which are kept where they can be."""
    project_file: str = ""
    """A pyproject.toml that uv is to read itself. The wishes from it only tell the planner what to expect."""

    def __bool__(self) -> bool:
        return bool(self.wishes or self.project_file)

    def then(self, later: "Wanted") -> "Wanted":
        """Both together. A later wish replaces the earlier ones for its package, and keeps their index."""
        bindings = {wish.name: wish.index for wish in self.wishes if wish.index}
        wishes = [_still_bound(wish, bindings) for wish in later.wishes]
        return replace(
            later,
            wishes=_renewed(self.wishes, wishes, wishes),
            constraints=_renewed(self.constraints, later.constraints, (*later.constraints, *wishes)),
            extra_indexes=tuple(dict.fromkeys((*later.extra_indexes, *self.extra_indexes))),
            links=tuple(dict.fromkeys((*later.links, *self.links))),
            runtime=later.runtime or self.runtime,
            fallback_indexes=tuple(dict.fromkeys((*later.fallback_indexes, *self.fallback_indexes))),
        )

    def with_addresses(self, change: Callable[[str], str]) -> "Wanted":
        """The same, with `change` applied to each URL."""
        return replace(
            self,
            wishes=tuple(wish.with_addresses(change) for wish in self.wishes),
            constraints=tuple(wish.with_addresses(change) for wish in self.constraints),
            index=change(self.index),
            extra_indexes=tuple(map(change, self.extra_indexes)),
            links=tuple(map(change, self.links)),
            fallback_indexes=tuple(map(change, self.fallback_indexes)),
        )


def _still_bound(wish: Wish, bindings: Mapping[str, str]) -> Wish:
    """Only a file that can name a package's index can also take it away."""
    if wish.index or wish.location or wish.origin.lower().endswith(".toml"):
        return wish
    return replace(wish, index=bindings.get(wish.name, ""))


def _renewed(earlier: Iterable[Wish], later: Iterable[Wish], overruling: Iterable[Wish]) -> tuple[Wish, ...]:
    taken = {key for wish in overruling for key in (wish.name, wish.location) if key}
    return (*later, *(wish for wish in earlier if taken.isdisjoint((wish.name, wish.location))))
