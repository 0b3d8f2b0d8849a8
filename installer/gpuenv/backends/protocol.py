"""What gpuenv asks of a backend. The bodies here are those of a backend that has nothing to say, as the CPU's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from gpuenv.catalog.entries import Variable
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import GpuenvError
from gpuenv.facts.inspection import Check, Inspection
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.journal.transaction import Transaction
from gpuenv.model.activation import DeviceMask
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.host import Gpu, Host, Toolkit
from gpuenv.model.needs import Driver, Misfit, Needs
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Prefix
from gpuenv.model.problem import Problem
from gpuenv.model.state import State
from gpuenv.model.toolchain import Provision, Toolchain
from gpuenv.model.vendors import CPU, BackendName
from gpuenv.progress import Progress
from gpuenv.rules.toolkits import Part, missing_parts, unbuildable
from gpuenv.rules.wsl import wsl_problem
from gpuenv.toolchain.compiler import Compiler, CompilerAtHand
from gpuenv.toolchain.tree import Tree


class ToolchainSpec(NamedTuple):
    """What a toolchain is wanted for."""

    situation: Situation
    stack: Stack
    targets: tuple[str, ...]
    """What the compiler must build."""
    needs: Needs
    prefix: Prefix
    """The environment as it will be once the plan is applied."""
    companions: Collection[str] = ()
    """The framework's companions that are pinned with it."""
    libraries: bool = False
    """A package other than the framework needs the runtime's math libraries."""


class Launcher(NamedTuple):
    """How verify runs a kernel."""

    child: Path
    libraries: tuple[str, ...]
    """The driver's libraries, to try in turn."""
    masks: tuple[str, ...]
    """The variables that hide GPUs from it."""
    job: Mapping[str, object] = {}
    """What else its child must be told."""


class DriverLimits:
    """How a driver's version limits the runtime. As written here, it sets no limit."""

    def of(self, host: Host) -> Driver | None:
        """The machine's driver, where its version limits the runtime."""
        return None

    def to_plan_for(self, situation: Situation, targets: Sequence[str]) -> tuple[Driver, ...] | None:
        """The drivers to plan for, oldest first. None where no build depends on them."""
        return None

    def misfit(self, version: str, driver: Driver, recipes: Recipes) -> Misfit | None:
        """Why this driver cannot run that release of the runtime."""
        return None

    def oldest(self, version: str, targets: Sequence[str], recipes: Recipes) -> str | None:
        """The first driver that runs this release on these GPUs."""
        return None

    def too_new(self, missing: str, library: Path, inspection: Inspection) -> Misfit | None:
        """Why this machine's driver is too old for a library, if the symbol that it misses is the driver's."""
        return None


class Toolchains:
    """How a vendor's compiler is provided, laid out and run. As written here, there is none."""

    backend: BackendName = CPU
    parts: tuple[Part, ...] = ()
    """The parts of a complete toolkit."""

    # Planning

    def adopted_version(self, situation: Situation, targets: Sequence[str]) -> str | None:
        """The release of an SDK that is in the environment, and that everything else must follow."""
        return None

    def provide(self, spec: ToolchainSpec, notes: Notebook) -> Provision:
        """The toolchain, and what must be installed to have it."""
        return Provision()

    def pins(self, toolchain: Toolchain, recipes: Recipes) -> Provision:
        """What the guard keeps: the toolchain's own wheels, and limits on the consumers that it is too old for."""
        return Provision()

    def fills(self, spec: ToolchainSpec, toolchain: Toolchain | None) -> dict[str, str]:
        """Values for the variables' placeholders that are no path of the toolchain."""
        return {}

    def further_variables(self, situation: Situation, prefix: Prefix, fills: Mapping[str, str]) -> dict[str, str]:
        """The variables that no template can express."""
        return {}

    def conda_virtuals(self, version: str, targets: Sequence[str]) -> dict[str, str]:
        """The virtual packages that make conda solve for this runtime."""
        return {}

    # Applying

    def prepare(self, changes: Transaction, prefix: Prefix, state: State, system: System, progress: Progress) -> None:
        """Make the installed wheels usable, before the root is built over them."""
        return

    def root(self, prefix: Prefix, state: State, system: System) -> Tree:
        """The toolkit root that gpuenv builds in its folder of this backend's name. Empty if it needs none."""
        return {}

    # Compiling

    def compiler(self, toolchain: Toolchain, environ: Mapping[str, str], folder: Path) -> Compiler:
        """The object that runs this toolchain's compiler."""
        raise GpuenvError("this backend has no compiler")

    def unbuildable(self, version: str, listed: Collection[str], targets: Iterable[str], recipes: Recipes) -> list[str]:
        """The targets that a compiler of this release, which lists these, cannot build."""
        return unbuildable(listed, "", targets)

    def compilers_at_hand(self, toolkits: Iterable[Toolkit], prefix: Prefix, recipes: Recipes) -> list[CompilerAtHand]:
        """The complete compilers on this machine, in the order that a build would take them."""
        return [
            CompilerAtHand(
                Toolchain("system", kit.version, kit.path, {"root": kit.path, "bin": f"{kit.path}/bin"}),
                kit.targets,
                {},
            )
            for kit in toolkits
            if kit.backend == self.backend and kit.compiler and kit.version and not missing_parts(kit, self.parts)
        ]

    # Diagnosing

    def host_compiler_problem(self, host: Host, toolchain: Toolchain, recipes: Recipes) -> str | None:
        """Why the toolchain cannot use this machine's default C++ compiler."""
        return None

    def tempts(self, inspection: Inspection, strays: Sequence[Toolkit]) -> bool:
        """Whether its leftovers in another backend's environment are the kind that tools go by."""
        return False


class Backend(Protocol):
    """What every vendor has: targets, runtimes, a kernel driver and a way to launch."""

    name: BackendName
    drivers: DriverLimits = DriverLimits()
    toolchains: Toolchains = Toolchains()
    example: str = ""
    """A target, for messages."""
    arch_option: str = "arch"
    """What a target's text calls its arch."""
    programs: tuple[str, ...] = ()
    """The compiler, then the other programs of a toolchain that must be on PATH."""
    kernel_prelude: str = ""
    """What its compiler needs in front of a kernel's source."""
    kernel_source: Path | None = None
    """The test kernel, where the driver builds it at launch and no compiler is needed."""
    has_devel: bool = False
    compiler_trips_on_spaces: bool = False
    conda_pin: str = ""
    """The conda package that holds an environment to one release of the runtime."""
    checks: tuple[Check, ...] = ()
    """Doctor's checks for environments of this backend."""
    checks_anywhere: tuple[Check, ...] = ()
    """Checks of the vendor's driver, which run for every environment."""
    package_checks: tuple[Check, ...] = ()
    """Checks for packages that pass for the vendor's own, which run for every environment and every audit."""
    log_checks: tuple[Callable[[str, Inspection], Iterable[Problem]], ...] = ()
    """Checks of a pasted log, for what is no fault until the log shows that it hurts."""

    # Targets

    def expand(self, word: str, recipes: Recipes) -> list[str]:
        """The targets that a lower-case word of --arch stands for."""
        return []

    def arch_of_model(self, model: str, recipes: Recipes) -> str | None:
        """The target of a card that is named without its product line."""
        return None

    def compile_target(self, runtime: Runtime, arch: str, recipes: Recipes) -> str | None:
        """What the runtime's compiler is asked for on behalf of this GPU."""
        return arch

    def presented_as(self, variables: Mapping[str, str], gpus: Sequence[str]) -> str | None:
        """The relative that these variables present the GPUs as."""
        return None

    # The machine

    def driver_fault(self, host: Host) -> str | None:
        """What is wrong with the machine's driver, and its cure."""
        return None

    def was_given_no_gpu(self, host: Host) -> bool:
        """Whether this is a container that sees the host's cards, and was not given any."""
        return False

    def driver_advice(self, inspection: Inspection) -> str:
        """How to get the kernel driver bound to a card."""
        return ""

    def note_host_faults(self, host: Host, version: str, recipes: Recipes, notes: Notebook) -> None:
        """Faults of the machine that a plan survives but a launch will not."""
        if fault := self.driver_fault(host):
            notes.warnings.append(fault)
        if problem := wsl_problem(host.wsl):
            notes.warnings.append(problem.with_remedy())

    def spoofed_host(self, gpus: tuple[Gpu, ...], driver: str | None, recipes: Recipes) -> Host:
        """A healthy machine with these GPUs."""
        return Host(gpus)

    # Runtimes

    def misfits(self, stack: Stack, needs: Needs, recipes: Recipes) -> list[Misfit]:
        """Why the stack does not fit these GPUs and drivers."""
        return []

    def runtimes(self, builds: Sequence[Build], recipes: Recipes) -> list[Runtime]:
        """The releases of the runtime that have a compiler, best first."""
        return []

    def runtime_of(self, situation: Situation, known: Build | None, gpus: tuple[str, ...]) -> Runtime:
        """The runtime of the installed framework, as it stands."""
        installed = situation.installed
        assert installed
        return Runtime(self.name, installed.runtime, installed.targets or gpus, known.runtime.index if known else None)

    # Running

    def variables(self, recipes: Recipes) -> Mapping[str, Variable]:
        """The variables that its consumers read."""
        return {}

    def device_mask(self, host: Host, targets: Sequence[str], notes: Notebook) -> DeviceMask | None:
        """What hides a GPU that programs would pick and crash on."""
        return None

    def launcher(self, toolchain: Toolchain | None, recipes: Recipes) -> Launcher:
        """How to run a kernel that this toolchain built."""
        raise GpuenvError(f"the backend {self.name} launches no kernels")
