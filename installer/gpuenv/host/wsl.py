"""The Windows Subsystem for Linux, where GPUs belong to Windows and Linux sees none on its PCI bus."""

import json
import os
import re

from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.catalog.identify import arch_from_name
from gpuenv.host.adapters import Adapter, gpu_of
from gpuenv.host.system import System
from gpuenv.model.host import Gpu, Wsl

WSL_LIBRARIES = "/usr/lib/wsl/lib"
_POWERSHELL_FOLDER = "/mnt/c/Windows/System32/WindowsPowerShell/v1.0"
_QUERY = "Get-CimInstance Win32_VideoController | Select-Object Name,PNPDeviceID,DriverVersion | ConvertTo-Json"
_SOURCE = "the Windows adapter query"
_DEADLINE_S = 8.0


def detect_wsl(system: System) -> Wsl | None:
    kernel, dxg = system.read("/proc/version"), system.exists("/dev/dxg")
    if "microsoft" in kernel.lower():
        source = "/proc/version"
    elif dxg:
        source = "/dev/dxg"
    elif system.environ.get("WSL_DISTRO_NAME") and system.exists("/run/WSL"):
        source = "WSL_DISTRO_NAME"
    else:
        return None
    first = not dxg and re.search(r"\d-\d+-Microsoft", kernel)
    # Containers get it in one of the loader's own folders.
    dxcore = any(
        system.find("/usr", f"{folder}/libdxcore.so") for folder in ("lib/wsl/lib", "lib", "lib64", "lib/*-linux-gnu")
    )
    return Wsl(1 if first else 2, dxg, dxcore, source=source)


def windows_gpus(system: System, wsl: Wsl, recipes: GpuTables) -> tuple[list[Gpu], Wsl]:
    """The adapters that Windows lists; if it cannot be asked, `adapter_problem` says why."""
    powershell = system.which("powershell.exe", also=[_POWERSHELL_FOLDER])
    if not powershell:
        return _apu(system, wsl, recipes), wsl._replace(adapter_problem="powershell.exe was not found")
    # A Windows program can take 10 s to start from a Linux folder.
    folder = os.path.dirname(powershell)
    outcome = system.run(
        powershell, "-NoProfile", "-NonInteractive", "-Command", _QUERY, timeout=_DEADLINE_S, cwd=folder
    )
    text = outcome.stdout.replace("\0", "")
    try:
        answer, _ = json.JSONDecoder().raw_decode(text[len(re.split(r"[\[{]", text)[0]) :])
    except ValueError:
        problem = f"powershell.exe listed no adapters: {outcome.complaint(lines=1)}"
        return _apu(system, wsl, recipes), wsl._replace(adapter_problem=problem)
    # PowerShell unwraps a list of one.
    adapters = [item for item in (answer if isinstance(answer, list) else [answer]) if isinstance(item, dict)]
    return [gpu for adapter in adapters if (gpu := _describe(adapter, wsl, recipes))], wsl


def _describe(listed: dict[str, object], wsl: Wsl, recipes: GpuTables) -> Gpu | None:
    instance, name, driver = (str(listed.get(key) or "") for key in ("PNPDeviceID", "Name", "DriverVersion"))
    fault = _SOURCE if name.strip().startswith("Microsoft") else ""
    gpu = gpu_of(Adapter(instance, name, driver, fault), _SOURCE, recipes)
    return gpu and gpu._replace(usable=gpu.usable and wsl.version == 2)


def _apu(system: System, wsl: Wsl, recipes: GpuTables) -> list[Gpu]:
    """With Windows interop off, a Ryzen's model name still tells its integrated GPU."""
    found = re.search(r"(?m)^model name.*(Radeon.*)$", system.read("/proc/cpuinfo"))
    arch = arch_from_name(recipes.amd_arch, found[1]) if found else None
    if not found or not arch:
        return []
    sources = dict.fromkeys(("arch", "name", "integrated", "usable"), "/proc/cpuinfo")
    return [Gpu("amd", f"AMD {found[1].strip()}", arch, True, wsl.version == 2, "Windows", sources=sources)]
