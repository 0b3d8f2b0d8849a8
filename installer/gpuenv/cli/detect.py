import argparse
import os
from collections.abc import Iterable, Iterator

from gpuenv.catalog.loader import load_gpu_tables, load_recipes
from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import add_env, add_json, print_json
from gpuenv.cli.terminal import show
from gpuenv.host.detect import detect_host
from gpuenv.host.profile import profile_of
from gpuenv.host.system import System
from gpuenv.model.host import Gpu, Host
from gpuenv.model.vendors import RUNTIME_TITLES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    host = detect_host(System(), load_gpu_tables, chosen(options))
    if options.json:
        print_json(profile_of(host, os.environ))
    else:
        for label, fact, source in _rows(host):
            show(f"{label:<14} {fact}" + (f"  [{source}]" if source else ""), indent=15)
    return 0


def gpus_in_words(gpus: Iterable[Gpu]) -> list[tuple[Gpu, str]]:
    """One of each kind, with how many there are and their memory."""
    kinds: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        kinds.setdefault(repr(gpu._replace(address=None, sources={})), []).append(gpu)
    return [(same[0], _label(same)) for same in kinds.values()]


def _label(same: list[Gpu]) -> str:
    gpu = same[0]
    memory = f", {gpu.memory_mb / 1024:.0f} GB" if gpu.memory_mb else ""
    return f"{len(same)} x {gpu.name}{memory}" if same[1:] else f"{gpu.name}{memory}"


def _gpu_rows(gpu: Gpu, label: str) -> list[tuple[str, str, str]]:
    bound = f"driver {gpu.kernel_driver}" if gpu.kernel_driver else "no kernel driver"
    if gpu.kernel_driver and gpu.windows_driver and gpu.sources.get("name") == "SetupAPI":
        bound = f"driver {gpu.windows_driver}"
    use = f"{'integrated' if gpu.integrated else 'discrete'}, {'usable' if gpu.usable else 'not usable'} ({bound})"
    return [
        (
            "GPU",
            label + (f" at {gpu.address}" if gpu.address and label.startswith(gpu.name) else ""),
            gpu.sources.get("name", ""),
        ),
        ("", gpu.arch or "architecture unknown: name it with `gpuenv install --arch`", gpu.sources.get("arch", "")),
        ("", use, gpu.sources.get("usable", "")),
    ]


def _driver_rows(host: Host) -> Iterator[tuple[str, str, str]]:
    if nvidia := host.nvidia_driver:
        libraries = (
            nvidia.library_version and f"libraries {nvidia.library_version}" if nvidia.state == "mismatched" else ""
        )
        facts = ", ".join(
            filter(None, [nvidia.version, libraries, nvidia.cuda and f"CUDA {nvidia.cuda}", nvidia.state])
        )
        yield "NVIDIA driver", f"{facts}: {nvidia.detail}".removesuffix(": "), nvidia.source
    if amd := host.amd_driver:
        yield "AMD driver", f"{amd.state}: {amd.detail}".removesuffix(": "), amd.source


def _rows(host: Host) -> list[tuple[str, str, str]]:
    rows = [row for gpu, label in gpus_in_words(host.gpus) for row in _gpu_rows(gpu, label)] or [
        ("GPU", "none that computes", host.sources.get("gpus", "PCI sysfs, NVML, KFD"))
    ]
    rows += _driver_rows(host)
    if wsl := host.wsl:
        lacks = [f"no {name}" for name, present in (("/dev/dxg", wsl.dxg), ("libdxcore", wsl.dxcore)) if not present]
        rows.append(
            ("WSL", ", ".join(filter(None, [f"version {wsl.version}", *lacks, wsl.adapter_problem])), wsl.source)
        )
    rows.append(("System", f"{host.traits.title} {host.kernel} on {host.machine}", host.sources.get("kernel", "")))
    return rows if host.traits.no_compiler else [*rows, *_building_rows(host)]


def _building_rows(host: Host) -> list[tuple[str, str, str]]:
    """What decides how code is built here."""
    rows = [("glibc", host.glibc or "none", host.sources.get("glibc", ""))]
    if host.jetson:
        jetpack = load_recipes().jetpack.get(host.jetson.partition(".")[0])
        rows.append(
            ("Jetson", f"L4T {host.jetson}{f', JetPack {jetpack.name}' if jetpack else ''}", "/etc/nv_tegra_release")
        )
    if host.container:
        rows.append(("Container", host.container, host.sources["container"]))
    for compiler in host.compilers:
        note = "" if compiler.complete else ", cannot compile C++"
        rows.append(("Compiler", f"{compiler.family} {compiler.version} at {compiler.path}{note}", compiler.source))
    if not host.compilers:
        rows.append(("Compiler", "none", "PATH"))
    for toolkit in host.toolkits:
        name = " ".join(filter(None, [RUNTIME_TITLES[toolkit.backend], toolkit.version]))
        rows.append(("Toolkit", f"{name} at {toolkit.path} ({toolkit.layout})", toolkit.source))
    return rows
