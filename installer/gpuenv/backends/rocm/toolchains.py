"""AMD's toolchains: the SDK's wheels, or a toolkit on the machine."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuenv.backends.protocol import Toolchains, ToolchainSpec
from gpuenv.backends.rocm import machine, provision, releases, sdk
from gpuenv.backends.rocm.overlay import rocm_overlay
from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.situation import Situation
from gpuenv.host.amd_toolkits import ROCM_TOOLKITS
from gpuenv.host.system import System
from gpuenv.model.host import ON_PATH, Toolkit
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.toolchain.compiler import Compiler, CompilerAtHand
from gpuenv.toolchain.tree import Tree


class RocmToolchains(Toolchains):
    backend: BackendName = "rocm"
    parts = releases.PARTS

    provide = staticmethod(provision.provide)
    prepare = staticmethod(sdk.prepare)

    def adopted_version(self, situation: Situation, targets: Sequence[str]) -> str | None:
        core = provision.wheel_sdk(situation, targets)
        return core.version if core else None

    def fills(self, spec: ToolchainSpec, toolchain: Toolchain | None) -> dict[str, str]:
        runtime, fills = spec.stack.runtime, {}
        for arch in spec.needs.archs:
            if arch in runtime.overrides and arch not in runtime.targets:
                fills["override"] = runtime.overrides[arch]
        loaded = toolchain.version if toolchain and not spec.stack.build else runtime.version
        if spec.needs.wsl and machine.needs_dxg_variable(loaded, spec.situation.recipes):
            fills["dxg"] = "1"
        if runtime.style in ("multi-arch", "per-family") and spec.prefix.site:
            fills["sdk"] = str(spec.prefix.site / "_rocm_sdk_core")
        if visible := machine.fixed_mask(spec.situation, spec.needs.archs):
            fills["visible"] = visible
        return fills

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

    def tempts(self, inspection: Inspection, strays: Sequence[Toolkit]) -> bool:
        named = any(map(inspection.variables.get, ROCM_TOOLKITS.home_variables))
        return named or any(ON_PATH in kit.pointers for kit in strays) or inspection.system.exists("/opt/rocm")
