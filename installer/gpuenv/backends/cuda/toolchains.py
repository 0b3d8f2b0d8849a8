"""NVIDIA's toolchains: nvcc from any source, or NVRTC."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuenv.backends.cuda import compilers, host_compiler, provision, releases
from gpuenv.backends.cuda.root import cuda_root
from gpuenv.backends.protocol import Toolchains, ToolchainSpec
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.host.system import System
from gpuenv.model import archs
from gpuenv.model.host import USUAL_PLACE, Host, Toolkit
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.toolchain.compiler import Compiler, CompilerAtHand
from gpuenv.toolchain.tree import Tree
from gpuenv.versions import major_minor, numbers


class CudaToolchains(Toolchains):
    backend: BackendName = "cuda"
    parts = releases.PARTS

    provide = staticmethod(provision.provide)
    pins = staticmethod(provision.pins)
    further_variables = staticmethod(host_compiler.further_variables)
    unbuildable = staticmethod(releases.nvcc_lacks)

    def fills(self, spec: ToolchainSpec, toolchain: Toolchain | None) -> dict[str, str]:
        version = toolchain.version if toolchain else spec.stack.runtime.version
        if not version or spec.prefix.kind != "conda":
            return {}
        native = (driver.runtime for driver in spec.needs.drivers if driver.runtime)
        return {
            "cuda": min(native, key=numbers, default=major_minor(version)),
            "cuda_arch": _oldest_capability(spec.needs.archs),
        }

    def conda_virtuals(self, version: str, targets: Sequence[str]) -> dict[str, str]:
        virtuals = {"__cuda": version, "__cuda_arch": _oldest_capability(targets)}
        return {name: value for name, value in virtuals.items() if version and value}

    def root(self, prefix: Prefix, state: State, system: System) -> Tree:
        toolchain = state.toolchain
        return cuda_root(toolchain, prefix, system) if toolchain and toolchain.root == str(prefix.own / "cuda") else {}

    def compiler(self, toolchain: Toolchain, environ: Mapping[str, str], folder: Path) -> Compiler:
        return (compilers.Nvrtc if toolchain.kind == "nvrtc" else compilers.Nvcc)(toolchain, environ, folder)

    def compilers_at_hand(self, toolkits: Iterable[Toolkit], prefix: Prefix, recipes: Recipes) -> list[CompilerAtHand]:
        return [*super().compilers_at_hand(toolkits, prefix, recipes), *compilers.nvrtc_wheels(prefix, recipes)]

    def host_compiler_problem(self, host: Host, toolchain: Toolchain, recipes: Recipes) -> str | None:
        limits = releases.nearest_release(toolchain.version, recipes)
        return host_compiler.default_problem(host, toolchain.version, limits, strict=False)

    def tempts(self, inspection: Inspection, strays: Sequence[Toolkit]) -> bool:
        return not inspection.installed and any(kit.compiler and kit.pointers != [USUAL_PLACE] for kit in strays)


def _oldest_capability(targets: Sequence[str]) -> str:
    return "{}.{}".format(*divmod(min(map(archs.sm_number, targets)), 10)) if targets else ""
