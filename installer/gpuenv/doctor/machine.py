"""The machine's GPUs, whatever their vendor. The cures need root, so they are only ever advice."""

import re
from collections.abc import Iterator

from gpuenv.backends import backend_named
from gpuenv.doctor.builds import unserved_targets
from gpuenv.facts.inspection import Inspection, only_on
from gpuenv.facts.reports import driver_severity, general_cure
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.model.host import Gpu
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import Problem
from gpuenv.model.vendors import CPU, VENDORS, Vendor
from gpuenv.rules.known_bad import known_bad_for
from gpuenv.rules.wsl import wsl_problem


def wsl(inspection: Inspection) -> Iterator[Problem]:
    """A WSL that passes no GPU."""
    if inspection.backend != CPU and (inspection.host.gpus or inspection.backend):
        yield from filter(None, [wsl_problem(inspection.host.wsl)])


def unbound_cards(inspection: Inspection) -> Iterator[Problem]:
    """A vendor none of whose cards has its kernel driver."""
    host = inspection.host
    if host.wsl and host.wsl.version == 1:
        return
    for vendor in VENDORS:
        cards = [gpu for gpu in host.gpus if gpu.vendor == vendor.name]
        if cards and not any(gpu.usable for gpu in cards):
            yield _unbound(inspection, vendor, cards)


def _unbound(inspection: Inspection, vendor: Vendor, cards: list[Gpu]) -> Problem:
    evidence = tuple(f"{gpu} is bound to {gpu.kernel_driver or 'no driver'}" for gpu in cards)
    if remedy := general_cure(inspection.host, vendor.name):
        evidence = tuple(f"{gpu}: {gpu.sources.get('usable')}" for gpu in cards)
    elif inspection.host.wsl:
        remedy = "Install the card's driver in Windows, never inside WSL."
    elif all(gpu.kernel_driver == "vfio-pci" for gpu in cards):
        remedy = "It is kept for a virtual machine. To use it here, take it out of the vfio-pci settings and reboot."
    else:
        remedy = backend_named(vendor.backend).driver_advice(inspection)
    summary, severity = "the GPU's own kernel driver is not in use", driver_severity(inspection, vendor.backend)
    return Problem(f"{vendor.name}-driver-absent", severity, summary, evidence, remedy)


def doubtful_gpus(inspection: Inspection) -> Iterator[Problem]:
    """GPUs that are unknown, or known to compute wrongly."""
    for gpu in {gpu.arch or gpu.name: gpu for gpu in inspection.gpus}.values():
        if not gpu.arch:
            summary = "a GPU's architecture is unknown, so builds cannot be checked against it"
            remedy = "Name it with `gpuenv install --arch`, or add the card in a recipe."
            yield Problem("gpu-unknown", "warning", summary, (gpu.name,), remedy)
        elif (entry := inspection.recipes.arch(gpu.arch)) and entry.known_bad:
            remedy = "Check its results against the CPU's, or use the CPU."
            yield Problem("known-bad", "warning", f"{gpu.arch}: {entry.known_bad}", (str(gpu),), remedy)


def unserved_gpus(inspection: Inspection) -> Iterator[Problem]:
    """What `install` would refuse. With a framework installed, its own checks say so."""
    if inspection.installed or not inspection.gpus:
        return
    if unserved := unserved_targets(inspection, backend_named(inspection.gpus[0].backend)):
        entry = inspection.recipes.arch(unserved[0])
        remedy = (entry.advice if entry else "") or "Use another GPU, or `gpuenv install --cpu`."
        summary = f"no known build of {FRAMEWORK.name} has code for {', '.join(unserved)}"
        yield Problem("gpu-unsupported", "warning", summary, tuple(map(str, inspection.gpus)), remedy)


def bad_firmware(inspection: Inspection) -> Iterator[Problem]:
    """Firmware packages that the recipes list."""
    for arch in dict.fromkeys(gpu.arch for gpu in inspection.gpus if gpu.arch):
        for bad in known_bad_for(arch, inspection.recipes):
            if bad.firmware and (record := _firmware_record(inspection.system, bad.firmware)):
                yield Problem("known-bad", "warning", f"{arch}: {bad.reason}", (f"{record} lists it",), bad.advice)


def _firmware_record(system: System, version: str) -> str | None:
    if pacman := system.find("/var/lib/pacman/local", f"linux-firmware*{version}*"):
        return pacman[0]
    installed = rf"Package: (?:linux-firmware|firmware-amd-graphics)\n(?:.+\n)*?Version: \S*{re.escape(version)}"
    if re.search(installed, system.read(status := "/var/lib/dpkg/status", limit=64 << 20)):
        return status
    rpm = system.which("rpm")
    if rpm and version in system.run(rpm, "-q", "amd-gpu-firmware", "linux-firmware", timeout=3).stdout:
        return "rpm"
    return None


CHECKS = (wsl, unbound_cards, doubtful_gpus, unserved_gpus, *only_on(LINUX, bad_firmware))
