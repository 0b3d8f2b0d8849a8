"""What gpuenv asks of a framework whose builds the recipes list one by one, and which so decides the runtime."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution
from gpuenv.environment.facts import Environment
from gpuenv.facts.inspection import Check, Inspection
from gpuenv.model.builds import Build, InstalledBuild, Runtime
from gpuenv.model.host import Gpu
from gpuenv.model.vendors import BackendName


class Gaps(NamedTuple):
    """Why an installed build cannot run on some GPUs."""

    reasons: dict[str, str]
    """Why each GPU is not served."""
    damaged: tuple[str, ...] = ()
    """The distributions that have lost that code, and must be installed again."""


class Framework(Protocol):
    name: str
    family: tuple[str, ...]
    """It, then the packages that are released with it."""
    version_file: str
    """The file in site-packages that says which build it is."""
    library_folder: str
    library_names: tuple[str, ...]
    """Patterns for its own libraries, which its extensions link."""
    entry_points: tuple[str, ...]
    """Patterns for the libraries through which all others are loaded."""
    verify_child: Path
    """Imports it and computes with it, in the environment's Python."""
    bytecode_child: Path
    """Compiles beside that import what it will need later. Its result does not matter."""
    checks: tuple[Check, ...]

    def builds(self, backend: BackendName, machine: str, recipes: Recipes) -> list[Build]:
        """Every build that the recipes know, best first."""

    def read(self, site: Path | None, distributions: Mapping[str, Distribution]) -> InstalledBuild | None:
        """Which build is installed, without importing it."""

    def in_this_process(self) -> InstalledBuild | None:
        """The build that the running Python has imported, or would."""

    def demands(self, environment: Environment) -> dict[str, str]:
        """The user's packages that limit its version, each with its limit."""

    def gaps(self, inspection: Inspection, gpus: Iterable[str]) -> Gaps:
        """What the installed build lacks for these GPUs, as far as that can be told."""

    def build_locks(self, inspection: Inspection) -> list[Path]:
        """The lock files of the extensions that it builds at run time, where it would wait for them."""

    def spoof(self, gpu: Gpu, count: int, runtime: Runtime, recipes: Recipes) -> AbstractContextManager[object]:
        """Make it show this GPU, if it is installed."""
