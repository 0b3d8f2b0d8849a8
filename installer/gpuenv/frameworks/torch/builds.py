"""Every build of torch that the recipes know."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from gpuenv.catalog.entries import TorchRelease
from gpuenv.catalog.recipes import Recipes
from gpuenv.model import archs
from gpuenv.model.builds import Build, Runtime
from gpuenv.model.vendors import CPU, BackendName
from gpuenv.versions import numbers


def known_builds(backend: BackendName, machine: str, recipes: Recipes) -> list[Build]:
    """The builds, newest first. Within a release, PyPI's or AMD's multi-arch one leads, then the newest runtime."""
    builds = _amds_builds(machine, recipes) if backend == "rocm" else _pytorchs_builds(machine, recipes)
    builds = itertools.chain(builds, _jetpacks_builds(recipes) if machine == "aarch64" else ())
    return sorted((build for build in builds if build.runtime.backend == backend), key=_rank, reverse=True)


def _jetpacks_builds(recipes: Recipes) -> Iterator[Build]:
    for release, jetpack in recipes.jetpack.items():
        if jetpack.index:
            runtime = Runtime("cuda", jetpack.cuda, archs.sm_names(recipes.cuda[jetpack.cuda].targets), jetpack.index)
            companions = {"torchvision": "0", "torchaudio": "2"}
            yield Build(
                "torch",
                "2",
                "",
                runtime,
                jetpack.targets,
                companions,
                also=jetpack.also,
                python=jetpack.python,
                only_on=release,
                opens=jetpack.opens,
            )


def _rank(build: Build) -> tuple[bool, Version, bool, tuple[int, ...]]:
    is_usual = build.on_pypi or build.runtime.style == "multi-arch"
    return not build.undocumented, Version(build.release), is_usual, numbers(build.runtime.version)


def _pytorchs_builds(machine: str, recipes: Recipes) -> Iterator[Build]:
    for version, release in recipes.torch.items():
        if machine not in release.machines:
            continue
        if only := next((tag for tag, build in recipes.cpu_build.items() if build.alone_on_pypi), None):
            release = replace(release, pypi={machine: only})
        for tag in release.builds:
            if tag in recipes.cpu_build:
                index = recipes.cpu_build[tag]
                yield _build(version, release, tag, Runtime(CPU, index=index.index), (), index.size_mb, machine)
                continue
            if xpu := recipes.xpu_build.get(tag):
                if machine == "x86_64":
                    yield _build(
                        version,
                        release,
                        tag,
                        Runtime("xpu", "", xpu.targets, xpu.index),
                        xpu.targets,
                        xpu.size_mb,
                        machine,
                    )
                continue
            cuda = recipes.cuda_build[tag]
            nvcc = recipes.cuda[cuda.cuda]
            pin = release.cuda_toolkit.get(tag, nvcc.pip)
            runtime = Runtime("cuda", cuda.cuda, archs.sm_names(nvcc.targets), cuda.index, toolkit_pin=pin)
            if targets := release.targets.get(tag, cuda.targets).get(machine):
                yield _build(version, release, tag, runtime, archs.sm_names(targets), cuda.size_mb, machine)


def _build(
    version: str,
    release: TorchRelease,
    tag: str,
    runtime: Runtime,
    targets: tuple[str, ...],
    size_mb: int,
    machine: str,
) -> Build:
    return Build(
        "torch",
        version,
        tag,
        runtime,
        targets,
        {"torchvision": release.torchvision, "torchaudio": release.build_torchaudio.get(tag, release.torchaudio)},
        also=release.also,
        on_pypi=release.pypi.get(machine) == tag,
        python=release.python,
        glibc=release.build_glibc.get(tag, release.glibc),
        size_mb=size_mb,
    )


def _amds_builds(machine: str, recipes: Recipes) -> Iterator[Build]:
    for version, release in recipes.rocm.items():
        if machine not in release.machines:
            continue
        for name, trio in itertools.product(release.indexes, release.trios):
            index = recipes.rocm_index[name]
            yield Build(
                "torch",
                trio.torch,
                f"rocm{version}",
                Runtime("rocm", version, index.targets, index.url, index.style, index.overrides),
                index.targets,
                {"torchvision": trio.torchvision, "torchaudio": trio.torchaudio},
                with_kernels=("torch", "torchvision"),
                python=release.python,
                glibc=release.glibc,
                size_mb=release.size_mb,
                undocumented=trio.undocumented,
            )
