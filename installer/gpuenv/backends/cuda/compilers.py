"""nvcc and NVRTC."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import read_distributions
from gpuenv.errors import GpuenvError
from gpuenv.model import archs
from gpuenv.model.prefix import Prefix
from gpuenv.model.toolchain import LIBRARIES, Toolchain
from gpuenv.rules.code import as_ptx
from gpuenv.toolchain.compiler import Compiler, CompilerAtHand
from gpuenv.versions import major_minor

_NVRTC_FILES = ("*/lib/libnvrtc.so.*", "*/bin/**/nvrtc64_*_0.dll")


class Nvcc(Compiler):
    @property
    def name(self) -> str:
        return f"nvcc {self.toolchain.version}"

    def _nvcc(self, targets: Sequence[str]) -> list[str]:
        codes = (f"-gencode=arch={as_ptx(arch)},code={arch}" for arch in targets)
        return [f"{self.toolchain.paths['bin']}/nvcc", *codes]

    def _one_target(self, source: str, arch: str, output: str) -> list[str]:
        return [*self._nvcc([arch]), "-cubin", source, "-o", output]

    def _many_targets(self, source: str, targets: Sequence[str], output: str) -> list[str]:
        return [*self._nvcc(targets), "-fatbin", source, "-o", output]

    def _host_object(self, source: str, targets: Sequence[str], output: str) -> tuple[list[str], list[str]]:
        command = [*self._nvcc(targets), "-Xcompiler", "-fPIC", "-c", source, "-o", output]
        return command, [f"-L{self.toolchain.root}/lib64", "-lcudart"]


class Nvrtc(Compiler):
    @property
    def name(self) -> str:
        return f"NVRTC {self.toolchain.version}"

    def _one_target(self, source: str, arch: str, output: str) -> list[str]:
        base = Path(self.toolchain.base)
        library = min(
            (file for pattern in _NVRTC_FILES for file in base.glob(pattern)), key=self._rank, default="nvrtc"
        )
        child = Path(__file__).with_name("nvrtc_child.py")
        return [sys.executable, "-I", "-S", str(child), str(library), source, arch, output]

    def _rank(self, library: Path) -> tuple[bool, Path]:
        """A package may have brought the NVRTC of another line too."""
        return str(library.parent) != self.toolchain.paths.get(LIBRARIES), library

    def _many_targets(self, source: str, targets: Sequence[str], output: str) -> list[str]:
        raise GpuenvError("NVRTC builds for one target at a time", "Compile inside a Target for each.")

    def _host_object(self, source: str, targets: Sequence[str], output: str) -> tuple[list[str], list[str]]:
        raise GpuenvError("NVRTC builds no host code")


def nvrtc_wheels(prefix: Prefix, recipes: Recipes) -> Iterator[CompilerAtHand]:
    """The run-time compilers among an environment's packages."""
    for name, dist in read_distributions(prefix.site).items():
        version = major_minor(dist.version)
        if name.startswith("nvidia-cuda-nvrtc") and version in recipes.cuda:
            toolchain = Toolchain("nvrtc", version, f"{prefix.site}/nvidia")
            yield CompilerAtHand(toolchain, archs.sm_names(recipes.cuda[version].targets), {})
