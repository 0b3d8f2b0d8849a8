"""All that planning starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution
from gpuenv.environment.facts import Environment
from gpuenv.model.builds import InstalledBuild
from gpuenv.model.goal import Goal
from gpuenv.model.host import Host
from gpuenv.model.intent import Intent
from gpuenv.model.platforms import Traits
from gpuenv.model.prefix import Interpreter
from gpuenv.model.requested import Requested


@dataclass(frozen=True)
class Situation:
    goal: Goal
    host: Host
    environment: Environment
    recipes: Recipes
    environ: Mapping[str, str]
    python_at_hand: Interpreter
    installed: InstalledBuild | None = None
    """The framework in the environment."""
    demands: Mapping[str, str] = field(default_factory=dict)
    """The user's packages that limit the framework's version, each with its limit."""
    moved_from: str | None = None
    """Where the venv was made, if that is elsewhere. Its state is then read as if it had been made here."""

    @property
    def intent(self) -> Intent:
        return self.goal.intent

    @property
    def requirements(self) -> tuple[Requested, ...]:
        """What the goal solves for."""
        return self.intent.wanted.requirements if self.goal.requirements is None else self.goal.requirements

    @property
    def requested(self) -> bool:
        """Whether any package has a say. If none has, the goal is the stack alone."""
        goal = self.goal
        has_files = goal.requirements is None and self.intent.wanted.project_file
        return bool(self.requirements or has_files or goal.project or goal.upgrade_packages)

    @property
    def target_hosts(self) -> tuple[Host, ...]:
        """The machines that the environment is for."""
        return self.intent.machines or (self.host,)

    @property
    def traits(self) -> Traits:
        """Those of the system that the environment is for."""
        return self.target_hosts[0].traits

    @property
    def standing(self) -> Mapping[str, Distribution]:
        """The installed packages that have a say in the plan. In a project, only its files have."""
        return {} if self.goal.project else self.environment.visible

    def intending(self, **parts: Any) -> "Situation":
        """This situation, with these parts of the intent replaced."""
        return replace(self, goal=replace(self.goal, intent=replace(self.intent, **parts)))
