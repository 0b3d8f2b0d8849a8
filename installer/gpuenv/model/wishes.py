"""The packages that the user asked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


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

    @property
    def tag(self) -> str:
        """The build tag that it pins, such as cu121."""
        return self.specifier.partition("+")[2].partition(",")[0]

    @property
    def releases(self) -> str:
        """Its specifier without a build tag."""
        return re.sub(r"\+[\w.]+", "", self.specifier).replace("===", "==")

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
    """Packages, and what their requirements files say about where they come from."""

    wishes: tuple[Wish, ...] = ()
    constraints: tuple[Wish, ...] = ()
    index: str = ""
    extra_indexes: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """Further lines of a requirements file, which are uv's to read."""

    runtime: str = ""
    """The release of the runtime that an environment.yml pins."""

    def __bool__(self) -> bool:
        return bool(self.wishes)

    def then(self, later: "Wanted") -> "Wanted":
        """Both together. A later wish replaces the earlier ones for its package."""
        return Wanted(
            _renewed(self.wishes, later.wishes, later.wishes),
            _renewed(self.constraints, later.constraints, (*later.constraints, *later.wishes)),
            later.index,
            tuple(dict.fromkeys((*later.extra_indexes, *self.extra_indexes))),
            tuple(dict.fromkeys((*later.links, *self.links))),
            later.options,
            later.runtime or self.runtime,
        )


def _renewed(earlier: Iterable[Wish], later: Iterable[Wish], overruling: Iterable[Wish]) -> tuple[Wish, ...]:
    taken = {key for wish in overruling for key in (wish.name, wish.location) if key}
    return (*later, *(wish for wish in earlier if taken.isdisjoint((wish.name, wish.location))))
