"""The backend for AMD GPUs."""

import os
from collections.abc import Mapping, Sequence

from gpuenv.backends.kernels import KERNELS
from gpuenv.backends.protocol import Backend, Launcher
from gpuenv.backends.rocm import checks, machine, releases
from gpuenv.backends.rocm.toolchains import RocmToolchains
from gpuenv.catalog.entries import Variable
from gpuenv.catalog.identify import arch_from_name
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.model.activation import MASK, OTHER_MASKS
from gpuenv.model.builds import Build, Runtime
from gpuenv.model.host import AmdDriver, Gpu, Host
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName


class Rocm(Backend):
    name: BackendName = "rocm"
    example = "gfx1100"
    arch_option = "mcpu"
    programs = ("hipcc",)
    toolchains = RocmToolchains()
    kernel_prelude = "#include <hip/hip_runtime.h>\n#line 1\n"  # nvcc includes its own unasked.
    has_devel = True
    compiler_trips_on_spaces = True
    package_checks = (checks.placeholders,)
    checks = checks.OWN

    expand = staticmethod(releases.expand)
    compile_target = staticmethod(releases.compile_target)
    presented_as = staticmethod(releases.presented_as)
    misfits = staticmethod(releases.misfits)
    runtime_of = staticmethod(releases.runtime_of)
    driver_fault = staticmethod(machine.driver_fault)
    note_host_faults = staticmethod(machine.note_host_faults)
    device_mask = staticmethod(machine.device_mask)

    def arch_of_model(self, model: str, recipes: Recipes) -> str | None:
        return arch_from_name(recipes.amd_arch, model) or arch_from_name(recipes.amd_arch, f"RX {model}")

    def was_given_no_gpu(self, host: Host) -> bool:
        return bool(host.container and host.amd_driver and host.amd_driver.state == "no-device")

    def driver_advice(self, inspection: Inspection) -> str:
        return "Run `sudo modprobe amdgpu`. If that fails, the kernel is too old for the card, or nomodeset is on."

    def spoofed_host(self, gpus: tuple[Gpu, ...], driver: str | None, recipes: Recipes) -> Host:
        return Host(gpus, amd_driver=AmdDriver("fine"))

    def runtimes(self, builds: Sequence[Build], recipes: Recipes) -> list[Runtime]:
        return [build.runtime for build in builds if not build.runtime.self_contained]

    def variables(self, recipes: Recipes) -> Mapping[str, Variable]:
        return recipes.rocm_variable

    def launcher(self, toolchain: Toolchain | None, recipes: Recipes) -> Launcher:
        library = os.path.join(toolchain.paths.get("lib", "") if toolchain else "", "libamdhip64.so")
        return Launcher(KERNELS / "launch_child.py", (library,), (MASK, *OTHER_MASKS))
