"""What the solver and the planner have to say."""

from typing import NamedTuple


class Decision(NamedTuple):
    """One reason for a package's release or build."""

    package: str
    text: str


class Relaxation(NamedTuple):
    """A pin of the user's that gave way."""

    name: str
    asked: str
    got: str | None
    """None if the package was dropped, or its version is yet to be resolved."""
    why: str


class Notes(NamedTuple):
    reasons: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()
    """Faults of this machine that should be cured before gigabytes are downloaded."""
    decisions: tuple[Decision, ...] = ()
    """What is kept for `gpuenv why`."""
    relaxed: tuple[Relaxation, ...] = ()


class Notebook:
    """Collects notes in the order that they are said."""

    def __init__(self, *earlier: Notes) -> None:
        self.reasons: list[str] = []
        self.passed_over: list[str] = []
        self.warnings: list[str] = []
        self.blockers: list[str] = []
        self.decisions: list[Decision] = []
        self.relaxed: list[Relaxation] = []
        for notes in earlier:
            self.include(notes)

    def include(self, notes: Notes) -> None:
        """Add the notes of a part that was tried apart, and taken."""
        self.reasons += notes.reasons
        self.passed_over += notes.passed_over
        self.warnings += notes.warnings
        self.blockers += notes.blockers
        self.decisions += notes.decisions
        self.relaxed += notes.relaxed

    def decide(self, package: str, text: str) -> None:
        """Note a reason that is about one package."""
        self.reasons.append(text)
        self.decisions.append(Decision(package, text.strip()))

    def closed(self) -> Notes:
        """The notes so far."""
        said = (self.reasons, self.passed_over, self.warnings, self.blockers)
        reasons, passed_over, warnings, blockers = map(tuple, said)
        return Notes(reasons, passed_over, warnings, blockers, tuple(self.decisions), tuple(self.relaxed))
