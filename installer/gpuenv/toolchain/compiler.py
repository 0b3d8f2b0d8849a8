"""Drive a toolchain's compiler. Each backend supplies the commands."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpuenv import processes
from gpuenv.errors import GpuenvError
from gpuenv.model.toolchain import Toolchain

DEADLINE_S = 300


@dataclass(frozen=True)
class Compiler(ABC):
    toolchain: Toolchain
    environ: Mapping[str, str]
    """The variables as activation sets them."""
    folder: Path
    """Sources are read from here and results written here, under plain names that no shell misreads."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The compiler's name, with its version."""

    @abstractmethod
    def _one_target(self, source: str, arch: str, output: str) -> list[str]:
        """The command behind `device_code`."""

    @abstractmethod
    def _many_targets(self, source: str, targets: Sequence[str], output: str) -> list[str]:
        """The command behind `fat_binary`."""

    @abstractmethod
    def _host_object(self, source: str, targets: Sequence[str], output: str) -> tuple[list[str], list[str]]:
        """The command that compiles host and device code together, and the flags that link its runtime."""

    def device_code(self, source: str, arch: str) -> Path:
        """A bare cubin or code object. Never PTX, which an older driver would refuse."""
        self._run(self._one_target(source, arch, f"{arch}.bin"), f"{self.name} cannot compile for {arch}")
        return self.folder / f"{arch}.bin"

    def fat_binary(self, source: str, targets: Sequence[str]) -> Path:
        """Device code for several targets in the vendor's container, which the module APIs load as it is."""
        self._run(
            self._many_targets(source, targets, "all.bin"), f"{self.name} cannot compile for {', '.join(targets)}"
        )
        return self.folder / "all.bin"

    def shared_library(self, source: str, targets: Sequence[str]) -> Path:
        """Build as extension builders do: the vendor's compiler, then the host's linker with no run path given."""
        command, runtime = self._host_object(source, targets, "library.o")
        self._run(command, f"{self.name} cannot compile host and device code")
        linker = shlex.split(self.environ.get("CXX") or "c++")
        self._run(
            [*linker, "-shared", "library.o", *runtime, "-o", "library.so"],
            f"{linker[-1]} cannot link against the runtime",
        )
        return self.folder / "library.so"

    def _run(self, command: Sequence[str], failure: str) -> None:
        outcome = processes.run(command, timeout=DEADLINE_S, environ=self.environ, cwd=self.folder)
        if not outcome.ok:
            raise GpuenvError(f"{failure}: {outcome.complaint()}")


class CompilerAtHand(NamedTuple):
    """A compiler that lies on the machine or in an environment, set up by gpuenv or not."""

    toolchain: Toolchain
    targets: tuple[str, ...]
    variables: Mapping[str, str]
    """What it needs in order to find its own parts."""
