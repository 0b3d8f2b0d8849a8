"""Gather every fact about this machine."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.host.amd import detect_amd
from gpuenv.host.compilers import asking_compilers, libstdcxx_version
from gpuenv.host.intel import detect_intel
from gpuenv.host.nvidia import detect_nvidia, l4t_release, may_have_nvidia
from gpuenv.host.nvidia_userland import ask_userland, started_on_linux
from gpuenv.host.pci import PciGpu, pci_gpus
from gpuenv.host.supported import refuse_other_systems
from gpuenv.host.system import System
from gpuenv.host.toolkits import detect_toolkits
from gpuenv.host.wsl import detect_wsl, windows_gpus
from gpuenv.model.host import Gpu, Host
from gpuenv.model.platforms import LINUX, PLATFORMS, WINDOWS, PlatformName

_Card = TypeVar("_Card", PciGpu, Gpu)
SPOOFS: list[Host] = []
"""The GPUs and drivers that `gpuenv.testing` presents, innermost last."""


def detect_host(
    system: System, tables: Callable[[], GpuTables], prefix: Path | None = None, known: str | None = None
) -> Host:
    """`prefix` is an environment whose toolkits should be listed too, and `known` a toolkit that it uses."""
    refuse_other_systems(*system.platform())
    inside = str(prefix) if prefix else None
    if SPOOFS:
        return _spoofed(system, inside, known)
    return _DETECTORS[platform_of(system)](system, tables, inside, known)


def platform_of(system: System) -> PlatformName:
    title = system.platform()[0]
    return next((name for name, traits in PLATFORMS.items() if traits.title == title), LINUX)


def _windows(system: System, tables: Callable[[], GpuTables], inside: str | None, known: str | None) -> Host:
    from gpuenv.host.windows import detect_windows  # Every start on Linux would pay for the import.

    return detect_windows(system, tables)


def _linux(system: System, tables: Callable[[], GpuTables], inside: str | None, known: str | None) -> Host:
    wsl, cards = detect_wsl(system), pci_gpus(system)
    # The driver and the compilers answer in children, while the tables are loaded and everything else is found out.
    with (
        started_on_linux(system, wanted=bool(wsl) or may_have_nvidia(system, cards)) as probe,
        asking_compilers(system, inside) as wait_for_compilers,
    ):
        recipes = tables()
        amd, amd_driver = detect_amd(system, _made_by("amd", cards), recipes)
        intel = detect_intel(_made_by("intel", cards), recipes)
        adapters, wsl = windows_gpus(system, wsl, recipes) if wsl else ([], None)
        toolkits, libstdcxx = detect_toolkits(system, inside, known), libstdcxx_version(system)
        compilers = wait_for_compilers()
        answers = ask_userland(system, probe) if probe else []
    nvidia, nvidia_driver = detect_nvidia(
        system, _made_by("nvidia", cards), answers, _made_by("nvidia", adapters), recipes
    )
    container, container_source = _container(system)
    return Host(
        gpus=(*nvidia, *amd, *intel, *(gpu for gpu in adapters if gpu.vendor != "nvidia")),
        jetson=l4t_release(system),
        nvidia_driver=nvidia_driver,
        amd_driver=amd_driver,
        wsl=wsl,
        toolkits=toolkits,
        compilers=compilers,
        machine=system.platform()[1],
        # What follows the number can name the builder's machine.
        kernel=re.split(r"[^\d.]", system.read("/proc/sys/kernel/osrelease"))[0],
        glibc=system.glibc(),
        libstdcxx=libstdcxx,
        container=container,
        sources={
            "machine": "uname",
            "kernel": "/proc/sys/kernel/osrelease",
            "glibc": "confstr",
            "libstdcxx": "the library's file name",
            "container": container_source,
        },
    )


_DETECTORS = {LINUX: _linux, WINDOWS: _windows}


def _made_by(vendor: str, cards: list[_Card]) -> list[_Card]:
    return [card for card in cards if card.vendor == vendor]


def _spoofed(system: System, prefix: str | None, known: str | None) -> Host:
    """The presented GPUs and drivers, on this machine with its real tools."""
    if PLATFORMS[platform := platform_of(system)].no_compiler:
        return SPOOFS[-1]._replace(machine=system.platform()[1], platform=platform)
    with asking_compilers(system, prefix) as wait_for_compilers:
        return SPOOFS[-1]._replace(
            toolkits=detect_toolkits(system, prefix, known),
            compilers=wait_for_compilers(),
            glibc=system.glibc(),
            libstdcxx=libstdcxx_version(system),
            machine=system.platform()[1],
        )


def _container(system: System) -> tuple[str | None, str]:
    markers = {"/.singularity.d": "apptainer", "/run/.containerenv": "podman", "/.dockerenv": "docker"}
    for path, kind in markers.items():
        if system.exists(path):
            return kind, path
    if "KUBERNETES_SERVICE_HOST" in system.environ:
        return "kubernetes", "KUBERNETES_SERVICE_HOST"
    if (kind := system.read("/run/systemd/container").strip()) not in ("", "wsl"):
        return kind, "/run/systemd/container"
    if found := re.search(r"docker|kubepods|lxc|containerd", system.read("/proc/1/cgroup")):
        return found[0], "/proc/1/cgroup"
    return None, "no container marker"
