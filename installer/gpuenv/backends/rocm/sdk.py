"""Make AMD's SDK wheels usable, and drive their compiler."""

from collections.abc import Sequence
from pathlib import Path

from gpuenv import processes
from gpuenv.errors import GpuenvError
from gpuenv.host.amd_toolkits import devel_is_expanded
from gpuenv.host.system import System
from gpuenv.host.wsl import detect_wsl
from gpuenv.journal.transaction import Transaction
from gpuenv.model.host import Toolkit
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.progress import Progress
from gpuenv.toolchain.compiler import Compiler

_EXPANSION_DEADLINE_S = 1800


class Hipcc(Compiler):
    @property
    def name(self) -> str:
        return f"hipcc of ROCm {self.toolchain.version}"

    def _hipcc(self, targets: Sequence[str]) -> list[str]:
        return [
            f"{self.toolchain.paths['bin']}/hipcc",
            "-O2",
            *(f"--offload-arch={arch}" for arch in targets),
            "-x",
            "hip",
        ]

    def _one_target(self, source: str, arch: str, output: str) -> list[str]:
        return [*self._hipcc([arch]), "--cuda-device-only", "--no-gpu-bundle-output", "-c", source, "-o", output]

    def _many_targets(self, source: str, targets: Sequence[str], output: str) -> list[str]:
        return [*self._hipcc(targets), "--cuda-device-only", "-c", source, "-o", output]

    def _host_object(self, source: str, targets: Sequence[str], output: str) -> tuple[list[str], list[str]]:
        return [*self._hipcc(targets), "-fPIC", "-c", source, "-o", output], [
            f"-L{self.toolchain.root}/lib",
            "-lamdhip64",
        ]


def hipcc_variables(toolkit: Toolkit) -> dict[str, str]:
    """What lets a toolkit's hipcc find its own parts with no activation."""
    return {
        "ROCM_PATH": toolkit.path,
        "HIP_PATH": toolkit.path,
        "HIP_PLATFORM": "amd",
        "HIP_CLANG_PATH": toolkit.parts.get("clang", ""),
        "HIP_DEVICE_LIB_PATH": toolkit.parts.get("bitcode", ""),
    }


def prepare(changes: Transaction, prefix: Prefix, state: State, system: System, progress: Progress) -> None:
    """Expand the devel SDK, and give the WSL bridge the name that the runtime opens."""
    assert prefix.site
    if state.toolchain and state.toolchain.kind == "rocm-devel":
        _expand_devel(changes, prefix, prefix.site, system, progress)
    machines = state.intent.machines if state.intent else ()
    if detect_wsl(system) or any(host.wsl for host in machines):
        _link_wsl_bridge(changes, prefix.site)


def _expand_devel(changes: Transaction, prefix: Prefix, site: Path, system: System, progress: Progress) -> None:
    # A new device wheel has to be linked into an expanded SDK too.
    if devel_is_expanded(system, str(site)) and not changes.changed:
        return
    progress.step("Expanding the ROCm devel SDK")
    script = prefix.path / "bin/rocm-sdk"
    program = [str(script)] if script.exists() else ["-m", "rocm_sdk"]
    variables = {name: value for name, value in system.environ.items() if name != "ROCM_SDK_TARGET_FAMILY"}
    with changes.watch(site):
        outcome = processes.run(
            [prefix.interpreter, "-I", "-B", *program, "init"], timeout=_EXPANSION_DEADLINE_S, environ=variables
        )
    if not devel_is_expanded(system, str(site)):
        raise GpuenvError(
            f"`rocm-sdk init` did not expand the devel SDK: {outcome.complaint()}",
            "The environment is as it was. Check the free space, or install without --devel.",
        )


def _link_wsl_bridge(changes: Transaction, site: Path) -> None:
    """The runtime opens librocdxg.so beside itself, and wheels cannot hold that link."""
    for folder in (site / "_rocm_sdk_core/lib", site / "_rocm_sdk_devel/lib"):
        versioned, plain = sorted(folder.glob("librocdxg.so.*")), folder / "librocdxg.so"
        if versioned and not plain.exists():
            changes.link(plain, versioned[0].name)
