"""Everything that planning needs to know about an environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuenv.environment.conda_records import CondaPackage, owner_of, read_conda_packages
from gpuenv.environment.distributions import Distribution, read_distributions
from gpuenv.environment.import_path import import_path, outside_distributions
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain


@dataclass(frozen=True)
class Environment:
    prefix: Prefix
    distributions: dict[str, Distribution] = field(default_factory=dict)
    conda_packages: dict[str, CondaPackage] = field(default_factory=dict)
    state: State | None = None
    import_path: tuple[Path, ...] = ()
    outside: dict[str, Distribution] = field(default_factory=dict)
    """What its Python imports from other folders, which gpuenv never changes."""

    @property
    def visible(self) -> dict[str, Distribution]:
        """All that pip counts as installed."""
        return self.outside | self.distributions

    @property
    def toolchain(self) -> Toolchain | None:
        """The toolchain that gpuenv recorded."""
        return self.state.toolchain if self.state else None

    def site_of(self, name: str) -> Path | None:
        """The folder that holds this distribution, or that would."""
        return (
            self.outside[name].info.parent
            if name in self.outside and name not in self.distributions
            else self.prefix.site
        )

    def conda_owns(self, name: str) -> bool:
        """conda's record outlives a package that pip replaced, so the installed metadata decides."""
        dist = self.distributions.get(name)
        return bool(dist and self.conda_packages and owner_of(dist.info, self.prefix.path, self.conda_packages))


def read_environment(path: Path, *, ignore_state: bool = False) -> Environment:
    """The environment, read from its files alone."""
    prefix = read_prefix(path)
    conda = read_conda_packages(path) if prefix.kind == "conda" else {}
    return Environment(prefix, read_distributions(prefix.site), conda, None if ignore_state else read_state(prefix))


def with_import_path(environment: Environment, environ: Mapping[str, str]) -> Environment:
    """The environment, with what its Python finds elsewhere under these variables."""
    path = import_path(environment.prefix, environ)
    return replace(environment, import_path=path, outside=outside_distributions(environment.prefix, path))
