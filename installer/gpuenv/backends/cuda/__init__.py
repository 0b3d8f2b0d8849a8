"""NVIDIA."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuenv.backends.cuda import checks, compilers, drivers, host_compiler, provision, releases, starting
from gpuenv.backends.cuda.root import cuda_root
from gpuenv.backends.kernels import KERNELS
from gpuenv.backends.protocol import Backend, Launcher, Order
from gpuenv.catalog.entries import Variable
from gpuenv.catalog.identify import arch_from_name
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.host.system import System
from gpuenv.host.wsl import WSL_LIBRARIES
from gpuenv.model import archs
from gpuenv.model.host import USUAL_PLACE, Gpu, Host, NvidiaDriver, Toolkit
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.toolchain.compiler import Compiler, CompilerAtHand
from gpuenv.toolchain.tree import Tree
from gpuenv.versions import major_minor, numbers


def _oldest_capability(targets: Sequence[str]) -> str:
    return "{}.{}".format(*divmod(min(map(archs.sm_number, targets)), 10)) if targets else ""


class Cuda(Backend):
    name: BackendName = "cuda"
    example = "sm_86"
    programs = ("nvcc", "ptxas")
    parts = releases.PARTS
    conda_pin = "cuda-version"
    checks_anywhere = (starting.driver_stack, *checks.ANYWHERE)
    faults_in_log = staticmethod(checks.faults_in_log)
    checks = checks.OWN

    expand = staticmethod(releases.expand)
    compile_target = staticmethod(releases.compile_target)
    misfits = staticmethod(releases.misfits)
    runtimes = staticmethod(releases.runtimes)
    works_with = staticmethod(releases.works_with)
    unbuildable = staticmethod(releases.nvcc_lacks)
    driver_of = staticmethod(drivers.driver_of)
    driver_misfit = staticmethod(drivers.driver_misfit)
    oldest_driver = staticmethod(drivers.oldest_driver)
    was_given_no_gpu = staticmethod(drivers.was_given_no_gpu)
    driver_fault = staticmethod(drivers.driver_fault)
    driver_advice = staticmethod(drivers.driver_advice)
    drivers = staticmethod(drivers.drivers_to_plan_for)
    provide = staticmethod(provision.provide)
    toolchain_wheels = staticmethod(provision.toolchain_wheels)
    further_variables = staticmethod(host_compiler.further_variables)

    def arch_of_model(self, model: str, recipes: Recipes) -> str | None:
        found = (arch_from_name(recipes.nvidia_arch, f"{line} {model}") for line in ("", "RTX", "GTX"))
        return next(filter(None, found), None)

    def spoofed_host(self, gpus: tuple[Gpu, ...], driver: str | None, recipes: Recipes) -> Host:
        current = max((release.driver for release in recipes.cuda.values()), key=numbers)
        return Host(gpus, NvidiaDriver("fine", driver or current, source="a spoof"))

    def variables(self, recipes: Recipes) -> Mapping[str, Variable]:
        return recipes.cuda_variable

    def fills(self, order: Order, toolchain: Toolchain | None) -> dict[str, str]:
        version = toolchain.version if toolchain else order.stack.runtime.version
        if not version or order.prefix.kind != "conda":
            return {}
        native = (driver.runtime for driver in order.needs.drivers if driver.runtime)
        return {
            "cuda": min(native, key=numbers, default=major_minor(version)),
            "cuda_arch": _oldest_capability(order.needs.archs),
        }

    def held_back(self, toolchain: Toolchain, recipes: Recipes) -> tuple[str, ...]:
        return releases.nearest_release(toolchain.version, recipes).hold_back

    def conda_virtuals(self, version: str, targets: Sequence[str]) -> dict[str, str]:
        virtuals = {"__cuda": version, "__cuda_arch": _oldest_capability(targets)}
        return {name: value for name, value in virtuals.items() if version and value}

    def host_compiler_problem(self, host: Host, toolchain: Toolchain, recipes: Recipes) -> str | None:
        limits = releases.nearest_release(toolchain.version, recipes)
        return host_compiler.default_problem(host, toolchain.version, limits, strict=False)

    def tempts(self, inspection: Inspection, strays: Sequence[Toolkit]) -> bool:
        return not inspection.installed and any(kit.compiler and kit.pointers != [USUAL_PLACE] for kit in strays)

    def root(self, prefix: Prefix, state: State, system: System) -> Tree:
        toolchain = state.toolchain
        return cuda_root(toolchain, prefix, system) if toolchain and toolchain.root == str(prefix.own / "cuda") else {}

    def compiler(self, toolchain: Toolchain, environ: Mapping[str, str], folder: Path) -> Compiler:
        return (compilers.Nvrtc if toolchain.kind == "nvrtc" else compilers.Nvcc)(toolchain, environ, folder)

    def compilers_at_hand(self, toolkits: Iterable[Toolkit], prefix: Prefix, recipes: Recipes) -> list[CompilerAtHand]:
        return [*super().compilers_at_hand(toolkits, prefix, recipes), *compilers.nvrtc_wheels(prefix, recipes)]

    def launcher(self, toolchain: Toolchain | None, recipes: Recipes) -> Launcher:
        libraries = ("libcuda.so.1", f"{WSL_LIBRARIES}/libcuda.so.1")
        return Launcher(KERNELS / "launch_child.py", libraries, ("CUDA_VISIBLE_DEVICES",))
