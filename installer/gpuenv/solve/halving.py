"""Find a smallest part of a list that has some property."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def smallest_failing(suspects: list[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """By halving, as Junker's QuickXplain does. Earlier suspects are preferred as culprits."""

    def among(rest: list[T], given: list[T], has_grown: bool) -> list[T]:
        if has_grown and fails(given):
            return []
        if len(rest) == 1:
            return rest
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        in_second = among(second, given + first, has_grown=True)
        return among(first, given + in_second, has_grown=bool(in_second)) + in_second

    return among(suspects, [], has_grown=False)
