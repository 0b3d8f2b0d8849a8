"""Intel. The driver compiles kernels, so there is no toolchain."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuenv.backends.protocol import Backend, Launcher
from gpuenv.backends.xpu import checks
from gpuenv.catalog.entries import Variable
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName

_HERE = Path(__file__).parent


class Xpu(Backend):
    name: BackendName = "xpu"
    example = "bmg"
    kernel_source = _HERE / "kernel.cl"
    checks = checks.OWN

    def expand(self, word: str, recipes: Recipes) -> list[str]:
        """`lnl` and `lnl_m` are lnl-m."""
        name = word.replace("_", "-")
        return [arch for arch in recipes.intel_arch if name in (arch, arch.partition("-")[0])]

    def arch_of_model(self, model: str, recipes: Recipes) -> str | None:
        series = re.search(r"(?i)(?:^|\barc (?:pro )?)([ab])\d{2}0\b", model)
        matching = (
            arch for arch, entry in recipes.intel_arch.items() if series and f"Arc {series[1].upper()}-" in entry.cards
        )
        return next(matching, None) if re.search(r"(?i)\barc\b|^[ab][357][1578]0$", model) else None

    def driver_advice(self, inspection: Inspection) -> str:
        return (
            "Run `sudo modprobe xe` (Arc B, Linux 6.12 or newer) or `sudo modprobe "
            "i915`. If that fails, upgrade the kernel."
        )

    def misfits(self, stack: Stack, needs: Needs, recipes: Recipes) -> list[Misfit]:
        return [Misfit(arch, f"no code for {arch}") for arch in needs.archs if arch not in stack.targets]

    def runtimes(self, builds: Sequence[Build], recipes: Recipes) -> list[Runtime]:
        return [build.runtime for build in builds[:1]]

    def variables(self, recipes: Recipes) -> Mapping[str, Variable]:
        return recipes.xpu_variable

    def launcher(self, toolchain: Toolchain | None, recipes: Recipes) -> Launcher:
        ids = {arch: entry.pci for arch, entry in recipes.intel_arch.items()}
        library = recipes.libraries[self.name].launches_with or "libOpenCL.so.1"
        return Launcher(_HERE / "launch_child.py", (library,), ("ZE_AFFINITY_MASK",), {"ids": ids})
