"""AMD."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuenv.backends.kernels import KERNELS
from gpuenv.backends.protocol import Backend, Launcher, Order
from gpuenv.backends.rocm import checks, machine, provision, releases, sdk
from gpuenv.backends.rocm.overlay import rocm_overlay
from gpuenv.catalog.entries import Variable
from gpuenv.catalog.identify import arch_from_name
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.situation import Situation
from gpuenv.host.amd_toolkits import ROCM_TOOLKITS
from gpuenv.host.system import System
from gpuenv.model.activation import MASK, OTHER_MASKS
from gpuenv.model.builds import Build, Runtime
from gpuenv.model.host import ON_PATH, AmdDriver, Gpu, Host, Toolkit
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.toolchain.compiler import Compiler, CompilerAtHand
from gpuenv.toolchain.tree import Tree


class Rocm(Backend):
    name: BackendName = "rocm"
    example = "gfx1100"
    arch_option = "mcpu"
    programs = ("hipcc",)
    parts = releases.PARTS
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
    provide = staticmethod(provision.provide)
    prepare = staticmethod(sdk.prepare)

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

    def adopted_version(self, situation: Situation, targets: Sequence[str]) -> str | None:
        core = provision.wheel_sdk(situation, targets)
        return core.version if core else None

    def variables(self, recipes: Recipes) -> Mapping[str, Variable]:
        return recipes.rocm_variable

    def fills(self, order: Order, toolchain: Toolchain | None) -> dict[str, str]:
        runtime, fills = order.stack.runtime, {}
        for arch in order.needs.archs:
            if arch in runtime.overrides and arch not in runtime.targets:
                fills["override"] = runtime.overrides[arch]
        loaded = toolchain.version if toolchain and not order.stack.build else runtime.version
        if order.needs.wsl and machine.needs_dxg_variable(loaded, order.situation.recipes):
            fills["dxg"] = "1"
        return fills

    def tempts(self, inspection: Inspection, strays: Sequence[Toolkit]) -> bool:
        named = any(map(inspection.variables.get, ROCM_TOOLKITS.home_variables))
        return named or any(ON_PATH in kit.pointers for kit in strays) or inspection.system.exists("/opt/rocm")

    def root(self, prefix: Prefix, state: State, system: System) -> Tree:
        if not state.toolchain or state.toolchain.kind != "rocm-core":
            return {}
        return rocm_overlay(
            Path(state.toolchain.base), prefix.own / "rocm", state.compile_archs, system, state.toolchain.host_cxx
        )

    def compiler(self, toolchain: Toolchain, environ: Mapping[str, str], folder: Path) -> Compiler:
        return sdk.Hipcc(toolchain, environ, folder)

    def compilers_at_hand(self, toolkits: Iterable[Toolkit], prefix: Prefix, recipes: Recipes) -> list[CompilerAtHand]:
        by_path = {toolkit.path: toolkit for toolkit in toolkits}
        return [
            found._replace(variables=sdk.hipcc_variables(by_path[found.toolchain.base]))
            for found in super().compilers_at_hand(by_path.values(), prefix, recipes)
        ]

    def launcher(self, toolchain: Toolchain | None, recipes: Recipes) -> Launcher:
        library = os.path.join(toolchain.paths.get("lib", "") if toolchain else "", "libamdhip64.so")
        return Launcher(KERNELS / "launch_child.py", (library,), (MASK, *OTHER_MASKS))
