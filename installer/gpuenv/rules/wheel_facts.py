"""What a wheel is built for, whoever told it."""

from dataclasses import dataclass
from typing import Literal

from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.model.builds import Build, Line

Source = Literal["recipe", "metadata", "binaries"]


@dataclass(frozen=True, kw_only=True)
class WheelFacts:
    """An empty field is unknown or unlimited, and rules nothing out."""

    sources: tuple[Source, ...]

    backends: tuple[str, ...] = ()
    """The backends that it has code for, of which one is enough."""
    libraries: tuple[str, ...] = ()
    """The GPU runtime libraries that it links, such as libcudart.so.12."""
    lines: tuple[Line, ...] = ()
    """The lines of runtime that it loads, of which one is enough."""
    runtime: str = ""
    """The releases of the runtime that it goes with, as a specifier."""
    framework: str = ""
    """The releases of the framework that it goes with, as a specifier."""
    tag: str = ""
    """The local part of its version, such as cu121."""

    targets: tuple[str, ...] = ()
    """All that it has code for, with PTX as `compute_86`."""
    oldest: str = ""
    """The oldest GPU that it has code for."""
    ptx_only: tuple[str, ...] = ()
    """The GPUs that it reaches as PTX alone, where `targets` does not tell."""
    ptx_driver: str = ""
    """The oldest driver that compiles its PTX."""

    driver: str = ""
    python: str = ""
    glibc: str = ""


def facts_of_variant(variant: Variant) -> WheelFacts:
    """What the recipes say of every release in this variant."""
    return WheelFacts(
        sources=("recipe",),
        backends=() if variant.backend == ANY_BACKEND else (variant.backend,),
        runtime=variant.runtime,
        framework=variant.framework,
        targets=variant.targets,
        oldest=variant.oldest,
        ptx_only=variant.ptx.gpus,
        ptx_driver=variant.ptx.driver,
        driver=variant.driver,
        python=variant.python,
        glibc=variant.glibc,
    )


def facts_of_build(build: Build) -> WheelFacts:
    """What the recipes say of a wheel of the framework. Its runtime and targets are the backend's to judge."""
    return WheelFacts(sources=("recipe",), python=build.python, glibc=build.glibc)


def facts_of_metadata(*, tag: str = "", framework: str = "", python: str = "") -> WheelFacts:
    """What a wheel's build tag, its requirement on the framework and its Requires-Python say."""
    return WheelFacts(sources=("metadata",), tag=tag, framework=framework, python=python)
