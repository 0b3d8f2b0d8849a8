"""What comes out of planning."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuenv.model.intent import Intent
from gpuenv.model.lock import Lock
from gpuenv.model.notes import Notes
from gpuenv.model.packs import PackSource
from gpuenv.model.prefix import Interpreter, Prefix
from gpuenv.model.project import Project, ProjectEdit
from gpuenv.model.state import State
from gpuenv.solve.solution import Packages, Solution, Workload


@dataclass(frozen=True)
class Plan:
    prefix: Prefix
    """The environment, once the plan is applied."""
    state: State
    """What is then recorded about it."""
    glibc: str
    packages: Packages = field(default_factory=Packages)
    notes: Notes = field(default_factory=Notes)
    new_python: Interpreter | None = None
    """Set when the environment, or its Python, has yet to be made."""
    runtime: str = ""
    """The release that conda is held to."""
    remembered: Intent = field(default_factory=Intent)
    pins: bool = True
    """False for a change of packages alone, which leaves the toolchain as it is."""
    solution: Solution | None = None
    """None where the packages come from a pack or a lock."""
    workload: Workload = field(default_factory=Workload)
    lock: Lock | None = None
    exact_conda: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The conda packages of a pack or a lock, by private prefix. The environment's own are under the empty name."""
    pack: PackSource | None = None
    bundles: tuple[str, ...] = ()
    bundle_url: str | None = None
    conda_first: tuple[str, ...] = ()
    """The user's conda packages, after which the goal is solved anew."""
    moved_from: str | None = None
    """Where the venv's scripts still point."""

    @property
    def has_users_packages(self) -> bool:
        return bool(self.workload.roots or (self.solution and self.solution.context.situation.requested))

    @property
    def channels(self) -> tuple[str, ...]:
        """The user's conda channels."""
        return self.state.intent.channels if self.state.intent else ()

    @property
    def project(self) -> Project | None:
        return self.solution.project if self.solution else None

    @property
    def project_edits(self) -> tuple[ProjectEdit, ...]:
        """That of the project's own pyproject.toml comes first, and may change nothing."""
        return self.solution.project_edits if self.solution else ()

    @property
    def is_synced_by_uv(self) -> bool:
        return bool(self.project and self.project.tool == "uv")

    @property
    def conda_specs(self) -> tuple[str, ...]:
        """All that comes from conda-forge."""
        toolchain = self.state.toolchain if self.pins else None
        return (*self.conda_first, *self.packages.conda, *(toolchain.from_conda_forge if toolchain else ()))
