"""What the user asked for. What was detected is no part of it, and is detected again."""

import shlex
from dataclasses import dataclass

from gpuenv.model.host import Host
from gpuenv.model.vendors import BackendName
from gpuenv.privacy import without_credentials
from gpuenv.wording import counted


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

    def as_flags(self) -> list[str]:
        """As the user would type it."""
        flags = {
            f"--{self.backend}": self.backend,
            f"--arch {shlex.quote(self.arch or '')}": self.arch,
            f"--driver {self.driver}": self.driver,
            f"--host ({counted(len(self.machines), 'kind')} of machine)": self.machines,
            f"--torch {self.release}": self.release,
            "--no-torch": self.no_framework,
            "--devel": self.devel,
            f"--index-url {without_credentials(self.index_url or '')}": self.index_url,
        }
        return [flag for flag, value in flags.items() if value]
