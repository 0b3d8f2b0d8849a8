"""The backend for NVIDIA GPUs."""

from collections.abc import Mapping

from gpuenv.backends.cuda import checks, drivers, functions, releases, starting
from gpuenv.backends.cuda.toolchains import CudaToolchains
from gpuenv.backends.kernels import KERNELS
from gpuenv.backends.protocol import Backend, DriverLimits, Launcher
from gpuenv.catalog.entries import Variable
from gpuenv.catalog.identify import arch_from_name
from gpuenv.catalog.recipes import Recipes
from gpuenv.host.wsl import WSL_LIBRARIES
from gpuenv.model.host import Gpu, Host, NvidiaDriver
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.versions import numbers


class CudaDrivers(DriverLimits):
    of = staticmethod(drivers.driver_of)
    to_plan_for = staticmethod(drivers.drivers_to_plan_for)
    misfit = staticmethod(drivers.driver_misfit)
    oldest = staticmethod(drivers.oldest_driver)
    too_new = staticmethod(functions.too_new)


class Cuda(Backend):
    name: BackendName = "cuda"
    example = "sm_86"
    programs = ("nvcc", "ptxas")
    conda_pin = "cuda-version"
    checks_anywhere = (starting.driver_stack, *checks.ANYWHERE)
    log_checks = (checks.conda_sees_no_gpu,)
    checks = checks.OWN

    expand = staticmethod(releases.expand)
    compile_target = staticmethod(releases.compile_target)
    misfits = staticmethod(releases.misfits)
    runtimes = staticmethod(releases.runtimes)
    was_given_no_gpu = staticmethod(drivers.was_given_no_gpu)
    driver_fault = staticmethod(drivers.driver_fault)
    driver_advice = staticmethod(drivers.driver_advice)
    drivers = CudaDrivers()
    toolchains = CudaToolchains()

    def arch_of_model(self, model: str, recipes: Recipes) -> str | None:
        found = (arch_from_name(recipes.nvidia_arch, f"{line} {model}") for line in ("", "RTX", "GTX"))
        return next(filter(None, found), None)

    def spoofed_host(self, gpus: tuple[Gpu, ...], driver: str | None, recipes: Recipes) -> Host:
        current = max((release.driver for release in recipes.cuda.values()), key=numbers)
        return Host(gpus, NvidiaDriver("fine", driver or current, source="a spoof"))

    def variables(self, recipes: Recipes) -> Mapping[str, Variable]:
        return recipes.cuda_variable

    def launcher(self, toolchain: Toolchain | None, recipes: Recipes) -> Launcher:
        driver = recipes.libraries[self.name].driver
        libraries = (driver, f"{WSL_LIBRARIES}/{driver}")
        return Launcher(KERNELS / "launch_child.py", libraries, ("CUDA_VISIBLE_DEVICES",))
