"""What the planner has to say."""

from typing import NamedTuple


class Notes(NamedTuple):
    reasons: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()
    """Faults of this machine that should be cured before gigabytes are downloaded."""


class Notebook:
    """Collects notes while a plan is made, in the order that its parts say them."""

    def __init__(self) -> None:
        self.reasons: list[str] = []
        self.passed_over: list[str] = []
        self.warnings: list[str] = []
        self.blockers: list[str] = []

    def include(self, notes: Notes) -> None:
        """Add the notes of a part that was tried apart, and taken."""
        self.reasons += notes.reasons
        self.passed_over += notes.passed_over
        self.warnings += notes.warnings
        self.blockers += notes.blockers

    def closed(self) -> Notes:
        """The notes so far."""
        return Notes(tuple(self.reasons), tuple(self.passed_over), tuple(self.warnings), tuple(self.blockers))
