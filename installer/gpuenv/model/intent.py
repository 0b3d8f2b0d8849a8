"""What the user asked for. What was detected is no part of it, and is detected again."""

import shlex
from dataclasses import dataclass, field, replace

from gpuenv.model.dating import AsOf
from gpuenv.model.host import Host
from gpuenv.model.project import ProjectLink
from gpuenv.model.requested import RequirementSet
from gpuenv.model.vendors import BackendName
from gpuenv.privacy import admitted, without_credentials
from gpuenv.wording import counted, some_of


@dataclass(frozen=True)
class Intent:
    backend: BackendName | None = None
    arch: str | None = None
    driver: str | None = None
    machines: tuple[Host, ...] = ()
    """The profiles that --host named."""
    release: str | None = None
    """Of the framework."""
    no_framework: bool = False
    devel: bool = False
    index_url: str | None = None
    pypi_only: bool = False
    conda_framework: bool = False
    """The framework comes from conda-forge."""
    conda_specs: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    """Both are those of an environment.yml."""
    wanted: RequirementSet = field(default_factory=RequirementSet)
    nearest: bool = False
    """A pin that cannot run here gives way to the nearest release that can."""
    as_of: AsOf | None = None
    """The day whose releases are preferred."""
    project: ProjectLink | None = None
    """The project whose files say what is wanted."""

    def admitted(self) -> "Intent":
        """With the secrets taken out of every address. All that gpuenv stores or shows derives from this."""
        return replace(
            self,
            index_url=self.index_url and admitted(self.index_url),
            conda_specs=tuple(map(admitted, self.conda_specs)),
            channels=tuple(map(admitted, self.channels)),
            wanted=self.wanted.with_addresses(admitted),
        )

    def as_flags(self) -> list[str]:
        """As the user would type it."""
        named = [without_credentials(str(requested)) for requested in self.wanted.requirements if not requested.added]
        flags = {
            f"--{self.backend}": self.backend,
            f"--arch {shlex.quote(self.arch or '')}": self.arch,
            f"--driver {self.driver}": self.driver,
            f"--host ({counted(len(self.machines), 'kind')} of machine)": self.machines,
            f"--torch {self.release}": self.release,
            "--no-torch": self.no_framework,
            "--devel": self.devel,
            f"--index-url {without_credentials(self.index_url or '')}": self.index_url,
            "--pypi-only": self.pypi_only,
            "--conda-torch": self.conda_framework,
            "--nearest": self.nearest,
            f"--as-of {self.as_of and self.as_of.day}": self.as_of and self.as_of.is_named,
            some_of(named, most=6): named,
        }
        return [flag for flag, value in flags.items() if value]
