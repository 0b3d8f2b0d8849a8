"""PyTorch, as the framework that environments are built around."""

from pathlib import Path

from gpuenv.facts.inspection import Check
from gpuenv.frameworks.torch import builds, companions, installed, kernels, spoofing


class Torch:
    name = "torch"
    family: tuple[str, ...] = installed.FAMILY
    version_file = "torch/version.py"
    library_folder = "torch/lib"
    library_names: tuple[str, ...] = companions.LIBRARY_NAMES
    entry_points: tuple[str, ...] = (
        *(f"torch/lib/libtorch_{part}.so" for part in ("global_deps", "cuda", "hip", "python")),
        "torch/_C.*so",
        "torch/_C.*pyd",
        "torch/lib/*.dll",
    )
    verify_child = Path(__file__).with_name("verify_child.py")
    bytecode_child = Path(__file__).with_name("bytecode_child.py")
    checks: tuple[Check, ...] = (companions.companions,)

    builds = staticmethod(builds.known_builds)
    read = staticmethod(installed.read_torch)
    in_this_process = staticmethod(installed.in_this_process)
    demands = staticmethod(installed.demands)
    gaps = staticmethod(kernels.gaps)
    build_locks = staticmethod(kernels.build_locks)
    spoof = staticmethod(spoofing.spoof)
