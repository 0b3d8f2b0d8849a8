"""A folder per vendor. Nothing outside asks which one it has."""

from collections.abc import Mapping

from gpuenv.backends.cpu import Cpu
from gpuenv.backends.cuda import Cuda
from gpuenv.backends.protocol import Backend
from gpuenv.backends.rocm import Rocm
from gpuenv.backends.xpu import Xpu
from gpuenv.errors import Refusal
from gpuenv.model.vendors import CPU

BACKENDS: Mapping[str, Backend] = {backend.name: backend for backend in (Cuda(), Rocm(), Xpu(), Cpu())}
GPU_BACKENDS = tuple(backend for backend in BACKENDS.values() if backend.name != CPU)


def backend_named(name: str) -> Backend:
    """The backend of this name. An unknown name fails, so that nothing is ever planned or judged as another's."""
    if name not in BACKENDS:
        raise Refusal(
            f"there is no backend {name!r}", f"This gpuenv knows {', '.join(BACKENDS)}; a newer one may know more."
        )
    return BACKENDS[name]
