"""All that planning starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution
from gpuenv.environment.facts import Environment
from gpuenv.model.builds import InstalledBuild
from gpuenv.model.host import Host
from gpuenv.model.intent import Intent
from gpuenv.model.prefix import Interpreter
from gpuenv.model.request import Request


@dataclass(frozen=True)
class Situation:
    request: Request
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
        return self.request.intent

    @property
    def target_hosts(self) -> tuple[Host, ...]:
        """The machines that the environment is for."""
        return self.intent.machines or (self.host,)

    @property
    def standing(self) -> Mapping[str, Distribution]:
        """The installed packages that have a say in the plan. In a project, only its files have."""
        return {} if self.request.project else self.environment.visible

    def intending(self, **parts: Any) -> "Situation":
        """This situation, with these parts of the intent replaced."""
        return replace(self, request=replace(self.request, intent=replace(self.intent, **parts)))
