"""What the solver and the planner have to say."""

from typing import Literal, NamedTuple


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


class Outlook(NamedTuple):
    """Whether a package that the user named will use the GPU, as far as can be told before it runs."""

    name: str
    gpu: Literal["yes", "no", "unknown"]
    why: str

    def __str__(self) -> str:
        verdict = {"yes": "should use the GPU", "no": "runs on the CPU", "unknown": "could not be judged"}[self.gpu]
        return f"{self.name} {verdict}" + (f": {self.why}" if self.why else "")


class Notes(NamedTuple):
    reasons: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()
    """Faults of this machine that should be cured before gigabytes are downloaded."""
    decisions: tuple[Decision, ...] = ()
    """What is kept for `gpuenv why`."""
    relaxed: tuple[Relaxation, ...] = ()
    outlooks: tuple[Outlook, ...] = ()


class Notebook:
    """Collects notes in the order that they are said."""

    def __init__(self, *earlier: Notes) -> None:
        self.reasons: list[str] = []
        self.passed_over: list[str] = []
        self.warnings: list[str] = []
        self.blockers: list[str] = []
        self.decisions: list[Decision] = []
        self.relaxed: list[Relaxation] = []
        self.outlooks: list[Outlook] = []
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
        self.outlooks += notes.outlooks

    def decide(self, package: str, text: str) -> None:
        """Note a reason that is about one package."""
        self.reasons.append(text)
        self.decisions.append(Decision(package, text.strip()))

    def closed(self) -> Notes:
        """The notes so far."""
        said = (self.reasons, self.passed_over, self.warnings, self.blockers)
        reasons, passed_over, warnings, blockers = map(tuple, said)
        kept = tuple(self.decisions), tuple(self.relaxed), tuple(self.outlooks)
        return Notes(reasons, passed_over, warnings, blockers, *kept)
