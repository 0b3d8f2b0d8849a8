"""What doctor looks for on Intel machines."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuenv.backends.visibility import hidden_gpus, view_through
from gpuenv.catalog.gpu_entries import GpuArch
from gpuenv.facts.inspection import Check, Inspection, only_on
from gpuenv.facts.reports import DROP_REMEDY, no_access
from gpuenv.host.intel import KERNEL_DRIVERS
from gpuenv.host.pci import DEVICES
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.host import Gpu
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import Problem, Repair, Severity
from gpuenv.rules.masks import MASK_ADVICE
from gpuenv.versions import at_least, numbers

_LOADER, _DRIVER = "libze_loader.so.1", "libze_intel_gpu.so.1"
_SMALL_BAR = 256 << 20
_LIBRARY_FOLDERS = ("lib/*-linux-gnu", "lib64", "lib", "local/lib")


def _severity(inspection: Inspection) -> Severity:
    """On a machine that has such a GPU and nothing built for it, none of this is a fault yet."""
    state, installed = inspection.state, inspection.installed
    in_use = (state and state.backend == "xpu") or (installed and installed.backend == "xpu")
    if in_use:
        return "error"
    return "info" if all(gpu.integrated for gpu in inspection.gpus) else "warning"


def _cards(inspection: Inspection) -> list[tuple[Gpu, GpuArch]]:
    return [(gpu, entry) for gpu in inspection.gpus if (entry := inspection.recipes.arch(gpu.arch or ""))]


def kernel_driver(inspection: Inspection) -> Iterator[Problem]:
    """A card on the other of Intel's two kernel drivers, where the compute runtime does not find it."""
    for gpu, entry in _cards(inspection):
        if entry.kernel_driver and gpu.kernel_driver in KERNEL_DRIVERS and gpu.kernel_driver != entry.kernel_driver:
            remedy = (
                "Take the force_probe options off the kernel's command line, so that "
                f"{entry.kernel_driver} binds it, and reboot."
            )
            evidence = (f"{gpu} is bound to {gpu.kernel_driver}, and needs {entry.kernel_driver}",)
            yield Problem(
                "intel-driver-absent", _severity(inspection), "the GPU has the wrong kernel driver", evidence, remedy
            )


def user_space(inspection: Inspection) -> Iterator[Problem]:
    """A Level Zero driver, which is in no wheel, that is missing or too old."""
    if not inspection.gpus:
        return
    evidence = [f"{name} is missing" for name in (_LOADER, _DRIVER) if not _files(inspection, name)]
    evidence += _too_old_for_the_cards(inspection)
    if not evidence:
        return
    remedy = "Install Level Zero and OpenCL from the releases of Intel's compute-runtime."
    if command := inspection.root_commands and inspection.root_commands.intel_driver:
        remedy = f"Run `{command}`. If that finds none that is new enough: {remedy}"
    summary = "Intel's user-space driver is missing or too old"
    yield Problem("intel-userland", _severity(inspection), summary, tuple(evidence), remedy, clues=(_LOADER, _DRIVER))


def _too_old_for_the_cards(inspection: Inspection) -> Iterator[str]:
    version = max((file.rpartition(".so.")[2] for file in _files(inspection, _DRIVER)), key=numbers, default="")
    for gpu, entry in _cards(inspection):
        if version and entry.first_driver and not at_least(version, entry.first_driver):
            yield f"libze_intel_gpu is {version}, and {gpu.arch} needs {entry.first_driver}"


def _files(inspection: Inspection, soname: str) -> list[str]:
    system = inspection.system
    found = [file for folder in _LIBRARY_FOLDERS for file in system.find("/usr", f"{folder}/{soname}*")]
    return found + [file for folder in inspection.entries(LIBRARY_PATH) for file in system.find(folder, f"{soname}*")]


def small_bar(inspection: Inspection) -> Iterator[Problem]:
    """Without Resizable BAR the driver does not list the card at all."""
    for gpu, entry in _cards(inspection):
        regions = re.findall(r"(?m)^(0x\w+) (0x\w+)", inspection.system.read(f"{DEVICES}/{gpu.address}/resource"))
        largest = max((int(end, 16) - int(start, 16) + 1 for start, end in regions[:6]), default=0)
        if entry.needs_large_bar and 1 < largest <= _SMALL_BAR:
            remedy = "Turn on Above 4G Decoding and Resizable BAR in the firmware's settings."
            yield Problem(
                "small-bar",
                _severity(inspection),
                "Resizable BAR is off",
                (f"{gpu} has a BAR of {largest >> 20} MB",),
                remedy,
            )


def render_nodes(inspection: Inspection) -> Iterator[Problem]:
    """Render nodes that this user cannot use. One that opens is enough."""
    system = inspection.system
    if not inspection.gpus or inspection.host.wsl:
        return
    own = (path for gpu in inspection.gpus for path in system.find(f"{DEVICES}/{gpu.address}/drm", "renderD*"))
    nodes = [f"/dev/dri/{os.path.basename(path)}" for path in own] or system.find("/dev/dri", "renderD*")
    present = list(filter(system.exists, nodes))
    if not present:
        remedy = "In a container, pass `--device /dev/dri`; otherwise reload the kernel driver."
        yield Problem(
            "device-missing", _severity(inspection), "the GPU has no render node", ("/dev/dri has none for it",), remedy
        )
    elif not any(map(system.can_open, present)):
        yield replace(no_access(inspection, "xpu", present[0]), severity=_severity(inspection))


def sourced_oneapi(inspection: Inspection) -> Iterator[Problem]:
    """setvars.sh puts the toolkit's libraries in front of the wheels', which lie in the environment's lib."""
    own = inspection.prefix.path / "lib"
    names = [
        file.name
        for pattern in ("libsycl.so*", "libur_*.so*", "libmkl_sycl*.so*", "libccl.so*")
        for file in own.glob(pattern)
    ]
    for entry in inspection.entries(LIBRARY_PATH):
        rivals = [name for name in names if Path(entry, name).exists() and not Path(entry, name).samefile(own / name)]
        if rivals:
            evidence = (
                f"{Path(entry, rivals[0])} is loaded in place of {own / rivals[0]}",
                inspection.setting(LIBRARY_PATH),
            )
            summary, repair = (
                f"oneAPI's {entry} shadows the environment's GPU libraries",
                Repair(drops=((LIBRARY_PATH, entry),)),
            )
            yield Problem("library-shadowed", "error", summary, evidence, DROP_REMEDY, repair)


def masks(inspection: Inspection) -> Iterator[Problem]:
    """A selector that leaves no Level Zero GPU."""
    name = "ONEAPI_DEVICE_SELECTOR"
    chosen = [
        term for term in inspection.variables.get(name, "").lower().split(";") if term and not term.startswith("!")
    ]
    if (
        inspection.gpus
        and chosen
        and all(term.endswith(":cpu") or not term.startswith(("level_zero", "*")) for term in chosen)
    ):
        yield Problem(
            "mask-hides-gpus",
            _severity(inspection),
            "the device selector hides every GPU",
            (inspection.setting(name),),
            MASK_ADVICE,
        )
    if re.fullmatch(r"[\d,]+", inspection.variables.get("ZE_AFFINITY_MASK", "")):
        yield from hidden_gpus(inspection, view_through(inspection, ["ZE_AFFINITY_MASK"]))


OWN: tuple[Check, ...] = (*only_on(LINUX, kernel_driver, user_space, small_bar, render_nodes, sourced_oneapi), masks)
