"""What gpuenv records about an environment."""

from dataclasses import dataclass, field

from gpuenv.model.activation import Activation
from gpuenv.model.intent import Intent
from gpuenv.model.toolchain import Toolchain
from gpuenv.model.vendors import BackendName
from gpuenv.records import STORED_AS


@dataclass(frozen=True)
class State:
    backend: BackendName
    archs: tuple[str, ...]
    """The GPUs that the environment is for."""
    compile_archs: tuple[str, ...]
    """What the compiler is asked for: the same, unless a GPU runs another target's code."""
    detected: bool
    """The archs came from the installing machine's own GPUs, not from --arch or --host."""
    build: str | None = field(metadata={STORED_AS: "torch"})
    """The framework's version, with its build tag."""
    toolchain: Toolchain | None
    activation: Activation
    ptx: tuple[str, ...] = ()
    index_url: str | None = None
    """The user's replacement for the vendor's index, without its credentials."""
    driver: str | None = None
    """The driver that was detected and planned for."""
    intent: Intent | None = None
    """None in the states of releases that recorded none."""
