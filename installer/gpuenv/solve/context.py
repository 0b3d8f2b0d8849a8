"""What a solve starts from, and what it finds out on the way."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.version import Version

from gpuenv.backends import backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.model.builds import Build
from gpuenv.model.dating import NOW
from gpuenv.model.goal import Goal, Targets
from gpuenv.model.needs import Needs
from gpuenv.model.notes import Notebook, Notes
from gpuenv.model.prefix import Interpreter
from gpuenv.model.vendors import CPU
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.rules.wsl import wsl_problem
from gpuenv.solve.evidence.studies import Study
from gpuenv.solve.needs import gather_needs
from gpuenv.solve.placement import python_to_plan_for
from gpuenv.solve.targets import choose_targets


@dataclass(frozen=True)
class Context:
    """What is settled before any stack is chosen."""

    situation: Situation
    targets: Targets
    python: Interpreter
    needs: Needs
    notes: Notes

    @property
    def goal(self) -> Goal:
        return self.situation.goal

    @property
    def backend(self) -> Backend:
        return backend_named(self.targets.backend)

    @property
    def day(self) -> str | None:
        """The earlier day whose releases are preferred. A project has its own tool's settings, and an upgrade none."""
        as_of, goal = self.goal.intent.as_of, self.goal
        if not as_of or as_of.day == NOW or goal.project or (goal.upgrade and not as_of.is_named):
            return None
        return as_of.day

    @property
    def wheel_target(self) -> WheelTarget:
        return WheelTarget(self.python.version, self.needs.machine, self.needs.glibc, self.needs.platform)

    def with_python(self, version: str, reason: str) -> "Context":
        """The same for a new environment with another Python."""
        notes = Notebook(self.notes)
        notes.decide("python", reason)
        needs = replace(self.needs, python=version)
        return replace(self, python=Interpreter(version), needs=needs, notes=notes.closed())


class Loosening(NamedTuple):
    """What takes the place of a pin."""

    why: str
    specifier: str | None
    """None if the package is left out."""
    nearest: str = ""
    """The release to prefer."""


@dataclass(frozen=True)
class Discoveries:
    """What asking the indexes has shown so far."""

    arriving: frozenset[str] = frozenset()
    """The GPU packages, the framework and its companions, where something depends on them."""
    absent: frozenset[tuple[str, str, str]] = frozenset()
    """Each package, index and stack for which that index has no wheel."""
    unreachable: frozenset[str] = frozenset()
    """Hosts."""
    builds: tuple[Build, ...] = ()
    """The framework's releases that are newer than the recipes."""
    floors: tuple[str, ...] = ()
    """The newest releases of requested packages that the best stack held back."""
    ceilings: Mapping[str, str] = field(default_factory=dict)
    """By GPU package, the newest release that the user's pins leave, where gpuenv would have taken a later one."""
    passed_over: frozenset[str] = frozenset()
    """Releases of the framework that were the nearest to a pin, and do not go with the other packages."""
    loosened: Mapping[str, Loosening] = field(default_factory=dict)
    """The packages whose pins give way."""
    twins: tuple[str, ...] = ()
    """For each GPU build that takes the place of a dependency's CPU twin, the releases that the twin could have."""
    studies: Mapping[str, Study] = field(default_factory=dict)
    """What is known of the packages that no recipe describes."""
    lacking: frozenset[str] = frozenset()
    """The wheels of GPU libraries that something loads, and that nothing asks for."""
    listed: Mapping[tuple[str, str], Mapping[str, frozenset[Version]]] = field(default_factory=dict)
    """By vendor's index and Python, the releases that it has of the framework and its companions."""


def settle(situation: Situation) -> Context:
    """Decide the backend and the targets, and gather what a stack must fit."""
    goal = situation.goal
    keeps_toolchain = goal.toolchain == "untouched"
    if not keeps_toolchain:
        _refuse_wsl_1(situation)
    targets = goal.targets or choose_targets(situation)
    backend, notes = backend_named(targets.backend), Notebook(Notes(reasons=goal.readings), targets.notes)
    if situation.intent.devel and not backend.has_devel:
        raise Refusal(f"--devel is a part of ROCm, and the backend is {backend.name}", "Leave --devel out.")
    python = python_to_plan_for(situation, notes)
    needs = gather_needs(situation, backend, targets, python.version, notes)
    return Context(situation, targets, python, needs, Notes() if keeps_toolchain else notes.closed())


def _refuse_wsl_1(situation: Situation) -> None:
    problem, goal = wsl_problem(situation.host.wsl), situation.goal
    backend = goal.targets.backend if goal.targets else goal.intent.backend
    if problem and problem.id == "wsl-1" and backend != CPU and not goal.intent.machines:
        raise Refusal(problem.summary, f"{problem.remedy} Or pass --cpu.")
