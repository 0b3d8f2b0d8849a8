"""What doctor looks for on AMD machines and in ROCm environments."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv.backends.rocm.machine import (
    BRIDGE_COMMAND,
    INSTALL_BRIDGE,
    amd_cure,
    gpu_order,
    is_integrated,
    needs_dxg_variable,
    old_kernels,
    old_windows_driver,
)
from gpuenv.backends.rocm.releases import OVERRIDE, override_target, presented_as, same_release
from gpuenv.backends.visibility import hidden_gpus, view_through
from gpuenv.facts.inspection import Check, Inspection, only_on
from gpuenv.facts.reports import (
    COMPILER_REMEDY,
    PIN,
    PROVIDE_COMPILER,
    builds_take,
    compiler_problem,
    no_access,
    versions_of,
)
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.model.activation import MASK, OWN_MASK
from gpuenv.model.host import Toolkit
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.rules.masks import MASK_ADVICE
from gpuenv.versions import at_least

_NO_HEADERS = "HIP has no C++ headers to build with"
_NO_BRIDGE = "ROCm cannot reach the Windows driver"


def placeholders(inspection: Inspection) -> Iterator[Problem]:
    """PyPI holds empty packages under AMD's names."""
    fakes = inspection.placeholders
    if not fakes:
        return
    wanted, framework = (
        inspection.backend == "rocm" and bool(inspection.targets),
        inspection.distributions.get(FRAMEWORK.name),
    )
    names = tuple(dist.name for dist in fakes)
    needs_them = bool(framework and "Requires-Dist: rocm" in framework.header)
    repair = Repair(build=wanted and needs_them, toolchain=wanted and not inspection.installed, replace=names)
    remedy = f"{BY_FIX} to {'install the real one' if repair.build or repair.toolchain else 'remove it'}."
    severity: Severity = "error" if inspection.backend == "rocm" else "warning"
    summary = "an empty placeholder from PyPI stands in for AMD's package"
    yield Problem("placeholder-package", severity, summary, versions_of(fakes), remedy, repair, names)


def driver_stack(inspection: Inspection) -> Iterator[Problem]:
    """A card that amdgpu drives and ROCm cannot open, and kernels and Windows drivers that are too old."""
    host, driver = inspection.host, inspection.host.amd_driver
    yield from old_kernels(host, inspection.recipes)
    yield from filter(None, [old_windows_driver(host, inspection.recipes)])
    if not driver or driver.state == "fine" or not inspection.gpus:
        return
    if driver.state == "outdated":
        summary, remedy = "AMD's driver may be too old for ROCm", f"{amd_cure(driver, host)}."
        yield Problem("driver-too-old", "warning", summary, (driver.detail,), remedy)
        return
    if driver.state == "no-access":
        yield no_access(inspection, "rocm", driver.source)
        return
    name = "amd-driver-absent" if driver.state == "absent" else "device-missing"
    building = host.container and driver.state == "no-device" and inspection.state and not inspection.state.detected
    yield Problem(
        name,
        "info" if building else "error",
        "ROCm cannot open the GPU",
        (driver.detail,),
        f"{amd_cure(driver, host)}.",
    )


def _loaded_release(inspection: Inspection) -> str | None:
    core, installed = inspection.distributions.get("rocm-sdk-core"), inspection.installed
    if core:
        return core.version
    return installed.runtime if installed and installed.backend == "rocm" else None


def wsl_bridge(inspection: Inspection) -> Iterator[Problem]:
    """librocdxg, through which ROCm reaches the Windows driver."""
    site, release = inspection.prefix.site, _loaded_release(inspection)
    if not inspection.host.wsl or not site or not release:
        return
    if not at_least(release, inspection.recipes.wsl["rocm"].bridge_from):
        yield from _runtime_before_the_bridge(site)
        return
    bridge = site / "_rocm_sdk_core/lib/librocdxg.so"
    if versioned := sorted(bridge.parent.glob("librocdxg.so.*")):
        if not bridge.exists():
            evidence = (f"{versioned[0]} lacks the name {bridge.name}",)
            yield Problem("wsl-bridge", "error", _NO_BRIDGE, evidence, f"{BY_FIX} to link it.", PIN)
        return
    if not _system_has_bridge(inspection.system) and not (site / FRAMEWORK.library_folder / bridge.name).exists():
        remedy = f"Run `gpuenv install` for wheels that hold it, or install {INSTALL_BRIDGE}: {BRIDGE_COMMAND}."
        evidence = ("there is no librocdxg in the environment or the system",)
        yield Problem("wsl-bridge", "error", _NO_BRIDGE, evidence, remedy)


def _system_has_bridge(system: System) -> bool:
    places = (("/opt", "rocm*/lib/librocdxg.so"), ("/usr/lib", "*/librocdxg.so"))
    return any(system.find(*place) for place in places) or system.exists("/usr/lib/librocdxg.so")


def _runtime_before_the_bridge(site: Path) -> Iterator[Problem]:
    """Releases before the bridge reach Windows only with the libhsa-runtime64 of AMD's WSL package."""
    for library in (site / FRAMEWORK.library_folder).glob("libhsa-runtime64.so*"):
        if library.exists() and b"dxcore" not in library.read_bytes():
            remedy = (
                f"{BY_FIX} for a newer build, or copy /opt/rocm/lib/libhsa-runtime64.so.1 of AMD's WSL package over it."
            )
            yield Problem(
                "wsl-bridge",
                "error",
                _NO_BRIDGE,
                (f"{library} is the one for native Linux",),
                remedy,
                Repair(build=True),
            )
            return


def wsl_variable(inspection: Inspection) -> Iterator[Problem]:
    """The switch that makes ROCm look for WSL's GPU."""
    name, release = "HSA_ENABLE_DXG_DETECTION", _loaded_release(inspection)
    if not inspection.host.wsl or not release or not at_least(release, inspection.recipes.wsl["rocm"].bridge_from):
        return
    value = inspection.variables.get(name)
    if value == "0" or (not value and needs_dxg_variable(release, inspection.recipes)):
        evidence = (inspection.setting(name) if value else f"ROCm {release} needs {name}=1, which is unset",)
        yield Problem("wsl-bridge", "error", _NO_BRIDGE, evidence, f"{BY_FIX} to correct it at activation.", PIN)


def masks(inspection: Inspection) -> Iterator[Problem]:
    """Masks that hide every GPU, and an integrated GPU that comes first."""
    host, variables = inspection.host, inspection.variables
    second = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in variables else "CUDA_VISIBLE_DEVICES"
    view = view_through(inspection, [MASK, second] if host.platform == LINUX else [second], gpu_order(host))
    is_fixed = _is_the_fixed_mask(inspection, view.masks)
    for problem in hidden_gpus(inspection, view):
        yield replace(problem, remedy=f"{BY_FIX} to correct it at activation.", repair=PIN) if is_fixed else problem
    if not view.visible or not host.amd_driver:
        return
    first = view.visible[0]
    if first in inspection.targets or not is_integrated(first, host):
        return
    summary, evidence = f"programs get the integrated {first} first, not the discrete card", view.evidence(inspection)
    if view.masks and not is_fixed and variables.get(MASK, "") != variables.get(OWN_MASK):
        yield Problem("igpu-first", "warning", summary, evidence, MASK_ADVICE)
    elif _has_gpu_programs(inspection):
        yield Problem("igpu-first", "error", summary, evidence, f"{BY_FIX} to hide it at activation.", PIN)


def _is_the_fixed_mask(inspection: Inspection, masks: Sequence[str]) -> bool:
    """gpuenv set it for the GPUs in the order that they then had."""
    own = inspection.state.activation.values if inspection.state else {}
    return bool(masks) and all(inspection.variables[name] == own.get(name) for name in masks)


def _has_gpu_programs(inspection: Inspection) -> bool:
    has_sdk = "rocm-sdk-core" in inspection.distributions
    return bool(inspection.installed or inspection.consumers or inspection.state or has_sdk)


def override(inspection: Inspection) -> Iterator[Problem]:
    """An override that the installed build does not need."""
    if not inspection.gpus or not (value := inspection.variables.get(OVERRIDE)):
        return
    presented, installed = override_target(value), inspection.installed
    real = [arch for arch in inspection.targets if arch != presented]
    if not real:
        return
    if not installed or installed.backend != "rocm":
        yield _stale_override(inspection, "warning", real, presented)
        return
    gaps = _gaps_as(presented, inspection)
    if not _may_need_override(inspection, real, has_code=not gaps):
        yield _stale_override(inspection, "error", real, presented, *gaps)


def _gaps_as(presented: str | None, inspection: Inspection) -> list[str]:
    """What the framework lacks for the target that the GPU is presented as."""
    if not presented:
        return []
    return list(FRAMEWORK.gaps(inspection, [presented]).reasons.values())


def _stale_override(
    inspection: Inspection, severity: Severity, real: list[str], presented: str | None, *gaps: str
) -> Problem:
    evidence = (inspection.setting(OVERRIDE), f"the kernel reports {', '.join(real)}, not {presented or 'that'}", *gaps)
    summary, remedy = f"a stale {OVERRIDE} presents the GPU as another one", f"{BY_FIX} to clear it at activation."
    return Problem("hsa-override-stale", severity, summary, evidence, remedy, PIN)


def _may_need_override(inspection: Inspection, real: list[str], has_code: bool) -> bool:
    if not inspection.known_build and "rocm-sdk-core" not in inspection.distributions:
        return True  # Of a self-contained build that the recipes do not know, it cannot be told.
    works = has_code and presented_as(inspection.variables, inspection.targets)
    return bool(works and FRAMEWORK.gaps(inspection, real).reasons)


def sdk(inspection: Inspection) -> Iterator[Problem]:
    """A devel SDK that is still packed, and a system toolkit beside a wheel runtime of another release."""
    for kit in inspection.own_toolkits():
        if kit.layout == "rocm-sdk-devel-unexpanded":
            summary, evidence = (
                "the ROCm devel SDK is installed but not expanded",
                (f"{kit.path} still holds its archive",),
            )
            yield Problem("devel-unexpanded", "error", summary, evidence, f"{BY_FIX} to expand it.", PROVIDE_COMPILER)
    toolkit, core = inspection.working_toolkit, inspection.distributions.get("rocm-sdk-core")
    if not toolkit or not core or toolkit.layout not in ("system", "distribution") or not inspection.builds_gpu_code:
        return
    if not same_release(toolkit.version or "", core.version):
        summary = "the ROCm toolkit is not of the environment's runtime version"
        yield compiler_problem(inspection, "rocm-toolkit-mismatch", summary, builds_take(toolkit), *versions_of([core]))


def host_compiler(inspection: Inspection) -> Iterator[Problem]:
    """HIP takes its C++ headers from the newest GCC folder, whether or not that has any."""
    toolkit = inspection.working_toolkit
    if not toolkit or not inspection.builds_gpu_code:
        return
    pinned = inspection.toolchain and inspection.toolchain.host_cxx
    if not pinned and not any(cxx.complete for cxx in inspection.host.compilers):
        yield _no_gxx(inspection, toolkit)
    elif "clang" in toolkit.parts:
        yield from _gcc_without_headers(inspection, toolkit)


def _no_gxx(inspection: Inspection, toolkit: Toolkit) -> Problem:
    evidence, commands = ("no g++ compiles C++ here",), inspection.root_commands
    if toolkit.layout in ("gpuenv", "rocm-sdk-core"):
        return Problem("host-compiler-unfit", "error", _NO_HEADERS, evidence, COMPILER_REMEDY, PROVIDE_COMPILER)
    advice = f"Run `{commands.compiler}`." if commands else "Install g++."
    return Problem("host-compiler-unfit", "error", _NO_HEADERS, evidence, advice)


def _gcc_without_headers(inspection: Inspection, toolkit: Toolkit) -> Iterator[Problem]:
    asked = ("-v", "-E", "-x", "c++", "-include", "cmath", os.devnull, "-o", os.devnull)
    said = inspection.system.run(f"{toolkit.parts['clang']}/clang++", *asked, timeout=60).stderr
    if "file not found" in said and (chosen := re.search(r"Selected GCC installation: (.*/(\d+)[\d.]*)", said)):
        remedy = f"Install that GCC's C++ headers; on Debian and Ubuntu, `sudo apt install libstdc++-{chosen[2]}-dev`."
        evidence = (f"clang takes {chosen[1]}, which has no cmath",)
        yield Problem("host-compiler-unfit", "error", _NO_HEADERS, evidence, remedy)


OWN: tuple[Check, ...] = (driver_stack, wsl_bridge, wsl_variable, masks, *only_on(LINUX, override, sdk, host_compiler))
