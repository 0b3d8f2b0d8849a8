"""The day whose releases are preferred."""

from dataclasses import dataclass, field

NOW = "now"


@dataclass(frozen=True)
class AsOf:
    day: str
    """As in 2023-12-15, or NOW."""
    why: str
    is_named: bool = False
    """--as-of gave it, so no file's date replaces it."""


@dataclass(frozen=True)
class Cutoffs:
    """The last day of upload that counts, and the packages for which another does."""

    day: str
    later: dict[str, str] = field(default_factory=dict)
    """By package. An empty value lifts the limit."""

    def as_options(self) -> list[str]:
        """For uv. A day ends in UTC, so that every machine gets the same."""
        own = (f"--exclude-newer-package={n}={_end_of(day) if day else 'false'}" for n, day in self.later.items())
        return [f"--exclude-newer={_end_of(self.day)}", *own]


def _end_of(day: str) -> str:
    return f"{day}T23:59:59Z"
