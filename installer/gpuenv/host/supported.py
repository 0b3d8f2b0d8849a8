"""The operating systems and processors that gpuenv runs on."""

from gpuenv.errors import Refusal
from gpuenv.platform import PLATFORM

_MACHINES = {"Linux": ("x86_64", "aarch64"), "Windows": ("x86_64",)}


def this_platform() -> tuple[str, str]:
    return PLATFORM.identity()


def refuse_other_systems(name: str, machine: str) -> None:
    """Refuse an unsupported system, before anything that it lacks is touched."""
    if machine not in _MACHINES.get(name, ()):
        raise Refusal(
            f"gpuenv runs on Linux and WSL2 (x86-64 or aarch64) and on Windows (x86-64); this is {name} on {machine}",
            "On Windows, use a Python for x86-64, or install WSL2 (`wsl --install`) and run gpuenv inside it.",
        )
