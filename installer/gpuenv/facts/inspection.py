"""An environment and a machine under examination, with what several checks need worked out once."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, wraps
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from gpuenv.activation.hook import HOOK_FILE
from gpuenv.catalog.entries import RootCommands
from gpuenv.catalog.recipes import VENDOR_WHEELS
from gpuenv.environment.distributions import Distribution, matches
from gpuenv.facts.extensions import Extension, read_extension
from gpuenv.facts.origins import where_set
from gpuenv.facts.packages import Present, gpu_packages
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.host.toolkits import DEADLINE_S, TOOLKIT_KINDS, describe_toolkit
from gpuenv.model import archs
from gpuenv.model.builds import Build
from gpuenv.model.host import ON_PATH, Toolkit
from gpuenv.model.platforms import LINUX, PlatformName
from gpuenv.model.problem import Problem
from gpuenv.model.vendors import CPU, BackendName
from gpuenv.rules.evidence import BACKEND_VARIABLE, backend_from_evidence, backend_from_variables
from gpuenv.versions import at_least


class ToolkitHome(NamedTuple):
    path: str
    variable: str | None = None
    """What points to it, if a variable does."""
    on_path: bool = False


class Inspection:
    def __init__(self, situation: Situation, system: System, known_build: Build | None) -> None:
        self.situation, self.system = situation, system
        self.host, self.recipes, self.environment = situation.host, situation.recipes, situation.environment
        self.prefix, self.state = self.environment.prefix, self.environment.state
        self.distributions, self.toolchain = self.environment.visible, self.environment.toolchain
        self.site = self.environment.site_of(situation.installed.package) if situation.installed else self.prefix.site
        """The folder from which Python imports the framework."""
        self.installed = situation.installed
        self.known_build = known_build
        """The recipes' entry for the installed framework."""
        self.variables: Mapping[str, str] = situation.environ
        """The variables as the environment's programs see them."""
        if self.state and self.prefix.site and (self.prefix.site / HOOK_FILE).exists():
            self.variables = self.state.activation.in_effect(situation.environ, self.host.node_order)
        self.backend = self._backend()
        """What the environment should be for."""
        self.gpus = self.host.gpus_for(self.backend) if self.backend else []

    def _backend(self) -> BackendName | None:
        # A wrong backend variable is a fault to find, not the user's choice; only gpuenv's own is taken at its word.
        requested = backend_from_variables(self.situation.environ, [BACKEND_VARIABLE])
        present = {gpu.backend for gpu in self.host.gpus}
        if self.state and (not self.state.detected or not present or self.state.backend in present):
            return self.state.backend
        choice = requested or backend_from_evidence({}, self.installed, self.host.gpus, ())
        return choice.backend if choice else None

    @cached_property
    def targets(self) -> tuple[str, ...]:
        """The GPUs that the environment should serve: those that were named, else those that are here."""
        if self.state and self.state.backend == self.backend and not (self.state.detected and self.gpus):
            return self.state.archs
        return archs.oldest_first(gpu.arch for gpu in self.gpus if gpu.arch)

    @property
    def has_only_display_gpus(self) -> bool:
        """Whether every target is a desktop processor's display GPU, beside which a CPU build is a choice."""
        entries = map(self.recipes.arch, self.targets)
        return all(entry and entry.display_only for entry in entries)

    @property
    def compile_targets(self) -> tuple[str, ...]:
        """What a compiler is asked for, which differs where a GPU runs another target's code."""
        return self.state.compile_archs if self.state and self.state.archs == self.targets else self.targets

    def named(self, package_set: str) -> list[Distribution]:
        """The installed members of a package set."""
        patterns = self.recipes.names(package_set)
        return [dist for name, dist in self.distributions.items() if matches(name, patterns)]

    @cached_property
    def consumers(self) -> list[Distribution]:
        """The installed packages that run a GPU compiler."""
        return self.named("jit-consumers")

    @cached_property
    def placeholders(self) -> list[Distribution]:
        """The empty packages that PyPI holds under a vendor's names."""
        versions = SpecifierSet(self.recipes.quirk["placeholder"].versions)
        return [dist for dist in self.named(VENDOR_WHEELS) if versions.contains(dist.version, prereleases=True)]

    @cached_property
    def extensions(self) -> dict[str, Extension]:
        """Every distribution with compiled code, but for the framework and its own GPU wheels."""
        own = {dist.name for dist in self.named("gpu-stack")} | {self.installed.package if self.installed else ""}
        read = (read_extension(dist, self.recipes) for name, dist in self.distributions.items() if name not in own)
        return {extension.dist.name: extension for extension in read if extension.libraries}

    @cached_property
    def gpu_packages(self) -> list[Present]:
        """The GPU packages that the recipes know. Where a package's binaries contradict its version, they count."""
        found = gpu_packages(replace(self.environment, distributions=self.distributions), self.recipes, self.backend)
        return [replace(one, variant=None) if self._contradicts(one) else one for one in found]

    def _contradicts(self, found: Present) -> bool:
        extension, variant = self.extensions.get(found.dist.name), found.variant
        if not variant or not extension or not extension.runtimes or variant.on_cpu:
            return False
        lines = extension.runtimes.values()
        return found.line not in lines if found.line else all(line.backend != variant.backend for line in lines)

    def affected_by(self, quirk_name: str) -> Distribution | None:
        """The installed package that has this quirk on this machine."""
        quirk, driver = self.recipes.quirk[quirk_name], self.host.nvidia_driver
        dist = self.distributions.get(quirk.package)
        if quirk.driver_below and (not driver or not driver.version or at_least(driver.version, quirk.driver_below)):
            return None
        return dist if dist and SpecifierSet(quirk.versions).contains(dist.version, prereleases=True) else None

    @cached_property
    def toolkit_home(self) -> ToolkitHome | None:
        """The toolkit that a build would take, as consumers look for it."""
        kind = TOOLKIT_KINDS.get(self.backend or CPU)
        if not kind or self.host.traits.no_compiler:
            return None
        for name in kind.home_variables:
            if self.variables.get(name):
                return ToolkitHome(os.path.normpath(self.variables[name]), name)
        for folder in (f"{self.prefix.path}/bin", *self.variables.get("PATH", "").split(":")):
            if folder.startswith("/") and self.system.is_program(compiler := f"{folder}/{kind.compiler}"):
                return ToolkitHome(kind.root_of(self.system, compiler, time.monotonic() + DEADLINE_S), on_path=True)
        return ToolkitHome(kind.usual_places[0]) if self.system.exists(kind.usual_places[0]) else None

    @cached_property
    def toolkit(self) -> Toolkit | None:
        """What lies at `toolkit_home`."""
        home, resolve = self.toolkit_home, self.system.resolve
        if not self.backend or not home or not self.system.exists(home.path):
            return None
        for toolkit in self.host.toolkits:
            if toolkit.backend == self.backend and resolve(toolkit.path) == resolve(home.path):
                return toolkit
        kind = TOOLKIT_KINDS[self.backend]
        return describe_toolkit(self.system, kind, home.path, home.variable or ON_PATH, time.monotonic() + DEADLINE_S)

    @property
    def working_toolkit(self) -> Toolkit | None:
        """The toolkit that a build would take, if it has a compiler that answers."""
        return self.toolkit if self.toolkit and self.toolkit.compiler and self.toolkit.version else None

    def own_toolkits(self) -> list[Toolkit]:
        """The backend's toolkits inside the environment."""
        inside = str(self.prefix.path)
        return [kit for kit in self.host.toolkits if kit.backend == self.backend and kit.path.startswith(inside)]

    @property
    def builds_gpu_code(self) -> bool:
        """There is a sign that the user compiles for the GPU in this environment."""
        home = self.toolkit_home
        named = home and (home.variable or home.path.startswith(str(self.prefix.path)))
        return bool(self.consumers or named or self.toolchain)

    def setting(self, name: str) -> str:
        """A variable and its value, with the file and line that set it where one does."""
        origin = where_set(name, self.variables.get(name, ""), self.prefix.path, self.situation.environ, self.system)
        return f"{name}={self.variables.get(name, '')}" + (f" (set in {origin})" if origin else "")

    def entries(self, name: str) -> list[str]:
        """The entries of a variable that holds a list."""
        return [entry for entry in dict.fromkeys(self.variables.get(name, "").split(os.pathsep)) if entry]

    @cached_property
    def root_commands(self) -> RootCommands | None:
        """This Linux distribution's commands for the steps that need root."""
        if self.host.platform != LINUX:
            return None
        release = dict(line.split("=", 1) for line in self.system.read("/etc/os-release").splitlines() if "=" in line)
        names = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".replace('"', " ").split()
        return next((self.recipes.distribution[name] for name in names if name in self.recipes.distribution), None)


Check = Callable[[Inspection], Iterable[Problem]]


def only_on(platform: PlatformName, *checks: Check) -> tuple[Check, ...]:
    """The same checks, which find nothing on a machine of another platform."""

    def limited(check: Check) -> Check:
        return wraps(check)(lambda inspection: check(inspection) if inspection.host.platform == platform else ())

    return tuple(map(limited, checks))
