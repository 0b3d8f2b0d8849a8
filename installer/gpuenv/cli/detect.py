import argparse
import os
from collections.abc import Iterator

from gpuenv.catalog.loader import load_gpu_tables
from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import add_env, add_json, print_json
from gpuenv.host.detect import detect_host
from gpuenv.host.profile import profile_of
from gpuenv.host.system import System
from gpuenv.model.host import Gpu, Host
from gpuenv.model.vendors import RUNTIME_TITLES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    host = detect_host(System(), load_gpu_tables(), chosen(options))
    if options.json:
        print_json(profile_of(host, os.environ))
    else:
        for label, fact, source in _rows(host):
            print(f"{label:<14} {fact}" + (f"  [{source}]" if source else ""))
    return 0


def _gpu_rows(gpu: Gpu) -> list[tuple[str, str, str]]:
    bound = f"driver {gpu.kernel_driver}" if gpu.kernel_driver else "no kernel driver"
    use = f"{'integrated' if gpu.integrated else 'discrete'}, {'usable' if gpu.usable else 'not usable'} ({bound})"
    return [
        ("GPU", gpu.name + (f" at {gpu.address}" if gpu.address else ""), gpu.sources.get("name", "")),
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
    rows = [row for gpu in host.gpus for row in _gpu_rows(gpu)] or [
        ("GPU", "none that computes", "PCI sysfs, NVML, KFD")
    ]
    rows += _driver_rows(host)
    if wsl := host.wsl:
        lacks = [f"no {name}" for name, present in (("/dev/dxg", wsl.dxg), ("libdxcore", wsl.dxcore)) if not present]
        rows.append(
            ("WSL", ", ".join(filter(None, [f"version {wsl.version}", *lacks, wsl.adapter_problem])), wsl.source)
        )
    rows.append(("System", f"Linux {host.kernel} on {host.machine}", host.sources.get("kernel", "")))
    rows.append(("glibc", host.glibc or "none", host.sources.get("glibc", "")))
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
