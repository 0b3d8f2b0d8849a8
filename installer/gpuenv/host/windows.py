"""A machine that runs Windows: its adapters through SetupAPI, and what the vendors' drivers say of them."""

import ast
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuenv import processes
from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.errors import GpuenvError
from gpuenv.host.adapters import Adapter, gpu_of
from gpuenv.host.nvidia import nvidia_of_windows
from gpuenv.host.nvidia_userland import DEADLINE_S, from_probe, started_probe
from gpuenv.host.system import System
from gpuenv.model import archs
from gpuenv.model.host import AmdDriver, Gpu, Host
from gpuenv.model.platforms import WINDOWS

_SOURCE = "SetupAPI"
_ADAPTERS_DEADLINE_S = 60
_DISABLED, _NO_DRIVER = 22, 28  # Device Manager's codes.
_HIP_OF_THE_WHEELS = 7


def detect_windows(system: System, tables: Callable[[], GpuTables]) -> Host:
    """No toolkit and no compiler is listed, since gpuenv builds no host code here."""
    system32 = system.library_folders()[0]
    older_place = Path(system.environ.get("PROGRAMW6432", system32), "NVIDIA Corporation", "NVSMI")
    nvml = [str(folder / "nvml.dll") for folder in (system32, older_place)]
    with (
        started_probe(system, nvml, [str(system32 / "nvcuda.dll")]) as nvidias,
        system.start_probe(Path(__file__).with_name("adapters_probe.py"), timeout=_ADAPTERS_DEADLINE_S) as setup_api,
    ):
        recipes = tables().on(WINDOWS)
        listed = [gpu for adapter in _adapters(setup_api.wait()) if (gpu := gpu_of(adapter, _SOURCE, recipes))]
        answers = from_probe(nvidias.wait())
    nvidia, nvidia_driver = nvidia_of_windows(answers, [gpu for gpu in listed if gpu.vendor == "nvidia"], recipes)
    amd, amd_driver = _amd(system, [gpu for gpu in listed if gpu.vendor == "amd"], recipes)
    return Host(
        gpus=(*nvidia, *amd, *(gpu for gpu in listed if gpu.vendor == "intel")),
        nvidia_driver=nvidia_driver,
        amd_driver=amd_driver,
        machine=system.platform()[1],
        kernel=system.release(),
        sources={"gpus": "SetupAPI, NVML", "machine": "Python", "kernel": "Python"},
        platform=WINDOWS,
    )


def _reports(outcome: processes.Outcome) -> list[dict[str, Any]]:
    return [ast.literal_eval(line) for line in outcome.stdout.splitlines() if line.startswith("{'")]


def _adapters(outcome: processes.Outcome) -> list[Adapter]:
    if not outcome.ok:
        raise GpuenvError(
            f"Windows did not list its display adapters: {outcome.complaint()}",
            "Try again; if Device Manager hangs too, restart Windows.",
        )
    return [Adapter(found["instance"], found["name"], found["driver"], _fault(found)) for found in _reports(outcome)]


def _fault(report: dict[str, Any]) -> str:
    """Names are translated, and only the maker's stays."""
    if report["problem"] == _DISABLED:
        return "it is disabled in Device Manager"
    if report["service"].lower() == "basicdisplay" or "Microsoft" in report["name"]:
        return "it has only Microsoft's basic driver"
    if report["problem"] == _NO_DRIVER or not (report["driver"] or report["service"]):
        return "none is installed"
    return f"Device Manager shows code {report['problem']}" if report["problem"] else ""


def _amd(system: System, gpus: list[Gpu], recipes: GpuTables) -> tuple[list[Gpu], AmdDriver | None]:
    """HIP can crash on a working card, so it is asked only what the adapters do not tell."""
    usable = [gpu for gpu in gpus if gpu.usable]
    if not usable:
        return gpus, None
    major, library = max(_hip_runtimes(system), default=(0, ""))
    seen: list[dict[str, Any]] = []
    if library and (usable[1:] or not usable[0].arch):
        with system.start_probe(Path(__file__).with_name("hip_probe.py"), library, timeout=DEADLINE_S) as child:
            seen = _reports(child.wait())
    order = tuple(_node(device["arch"]) for device in seen)
    driver = AmdDriver("fine", order, source=f"{_SOURCE}, HIP" if seen else _SOURCE)
    if library and major < _HIP_OF_THE_WHEELS:
        driver = driver._replace(
            state="outdated", detail=f"it predates HIP {_HIP_OF_THE_WHEELS}, which ROCm's wheels use"
        )
    return [_as_hip_names_it(gpu, seen, recipes) for gpu in gpus], driver


def _hip_runtimes(system: System) -> list[tuple[int, str]]:
    """Those that the driver has installed, each with its major version. The oldest has none in its name."""
    folder = system.library_folders()[0]
    names = filter(None, (re.fullmatch(r"(?i)amdhip64(?:_(\d+))?\.dll", name) for name in system.names(str(folder))))
    return [(int(name[1] or 0), str(folder / name[0])) for name in names]


def _node(arch: str) -> str:
    if not archs.CANONICAL.fullmatch(arch):
        return "?"
    major, minor, step = archs.gfx_version(arch)
    return str(major * 10000 + minor * 100 + step)


def _as_hip_names_it(gpu: Gpu, seen: list[dict[str, Any]], recipes: GpuTables) -> Gpu:
    arch = next((device["arch"] for device in seen if device["name"] == gpu.name), "")
    if gpu.arch or not archs.CANONICAL.fullmatch(arch):
        return gpu
    entry = recipes.amd_arch.get(arch)
    integrated = entry.integrated if entry else gpu.integrated
    return gpu._replace(arch=arch, integrated=integrated, sources={**gpu.sources, "arch": "HIP"})
