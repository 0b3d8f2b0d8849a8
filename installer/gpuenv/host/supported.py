"""The operating systems and processors that gpuenv runs on."""

import os
import sys

from gpuenv.errors import Refusal


def this_platform() -> tuple[str, str]:
    if sys.platform == "win32" or not hasattr(os, "uname"):
        return sys.platform, "unknown"
    return os.uname().sysname, os.uname().machine


def refuse_other_systems(name: str, machine: str) -> None:
    """Refuse an unsupported system, before anything that only Linux has is touched."""
    if name != "Linux" or machine not in ("x86_64", "aarch64"):
        raise Refusal(
            f"gpuenv runs on Linux and WSL2, on x86-64 or aarch64; this is {name} on {machine}",
            "On Windows, install WSL2 (`wsl --install`) and run gpuenv inside it.",
        )
