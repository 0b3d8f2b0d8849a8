"""Dotted version numbers of drivers, toolkits and compilers, which do not follow PEP 440."""

import re
from functools import cache

DOTTED = re.compile(r"\d+(?:\.\d+)+")


@cache
def numbers(version: str) -> tuple[int, ...]:
    """`570.133.07-x` gives (570, 133, 7); text that starts with no number gives ()."""
    found = re.match(r"\d{1,9}(?:\.\d{1,9})*", version, re.ASCII)
    return tuple(map(int, found[0].split("."))) if found else ()


def at_least(version: str, floor: str) -> bool:
    """Compare on the parts that both state, so that a bare `525` meets `525.60.13`."""
    have, need = numbers(version), numbers(floor)
    return have >= need[: len(have)] if have else False


def major_of(version: str) -> int:
    """0 for text that is no version."""
    return (numbers(version) or (0,))[0]


def major_minor(version: str) -> str:
    """`12.8.1` gives `12.8`."""
    return ".".join(map(str, numbers(version)[:2]))


def feature_release(version: str) -> tuple[int, ...]:
    """The version without the patch's number."""
    parts = numbers(version)
    return parts[:3] if parts[:2] == (0, 0) else parts[:2]


def first_dotted(text: str) -> str | None:
    found = DOTTED.search(text)
    return found[0] if found else None
