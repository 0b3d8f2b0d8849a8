"""Who requires whom among the installed packages, by their own metadata."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuenv.environment.distributions import Distribution, normalise


class Edge(NamedTuple):
    requirer: str
    requirement: Requirement


class Graph:
    def __init__(self, installed: Mapping[str, Distribution], python: str, roots: Iterable[Requirement]) -> None:
        """The roots say which extras count. A package that none of them leads to counts without extras."""
        self._installed, self._python = installed, python
        self._followed: set[tuple[str, frozenset[str]]] = set()
        self._edges: dict[str, dict[str, Edge]] = defaultdict(dict)
        self._reached_from: dict[str, str | None] = {}
        self._walk(roots)
        self.reached = set(self._reached_from)
        """The installed packages that the roots lead to."""
        self._walk(map(Requirement, sorted(installed.keys() - self.reached)))

    def _walk(self, roots: Iterable[Requirement]) -> None:
        """Breadth first, so that each package is first reached by a shortest chain."""
        pending: deque[tuple[str | None, Requirement]] = deque((None, root) for root in roots)
        while pending:
            requirer, requirement = pending.popleft()
            name = normalise(requirement.name)
            if name not in self._installed:
                continue
            if requirer and requirer != name:
                self._edges[name].setdefault(requirer, Edge(requirer, requirement))
            self._reached_from.setdefault(name, requirer)
            if (key := (name, frozenset(requirement.extras))) not in self._followed:
                self._followed.add(key)
                pending += (
                    (name, need) for need in self._installed[name].requirements(self._python, requirement.extras)
                )

    def requirers(self, name: str) -> list[Edge]:
        return list(self._edges[name].values())

    def chain(self, name: str) -> list[str]:
        """The package, then each that leads to it, up to a root or to one that nothing requires."""
        names = [name]
        while requirer := self._reached_from[names[-1]]:
            names.append(requirer)
        return names
