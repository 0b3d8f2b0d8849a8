"""What a wheel is built for, whoever told it."""

from dataclasses import dataclass
from typing import Literal

from gpuenv.catalog.package_entries import ANY_BACKEND, Variant
from gpuenv.model.builds import Build, Line

Source = Literal["recipe", "metadata", "survey", "binaries"]
Code = Literal["unknown", "gpu", "maybe", "opencl", "none", "pure"]
"""What a wheel's own binaries hold. What it depends on may still use the GPU.

gpu: kernels or a vendor's runtime. maybe: they only look for a driver or for Vulkan, as both a compiler at run time and
a video library do. opencl: OpenCL alone. none: no GPU code at all. pure: it has no binaries.
"""


@dataclass(frozen=True, kw_only=True)
class WheelFacts:
    """An empty field is unknown or unlimited, and rules nothing out."""

    sources: tuple[Source, ...]

    code: Code = "unknown"
    kernel_sources: bool = False
    """It ships the sources of kernels, which it may compile at first use."""
    backends: tuple[str, ...] = ()
    """The backends that it has code for, of which one is enough."""
    libraries: tuple[str, ...] = ()
    """The GPU libraries that it links, such as libcudart.so.12."""
    opens: tuple[str, ...] = ()
    """Further GPU libraries that it names for dlopen. Some may serve only an optional feature."""
    lines: tuple[Line, ...] = ()
    """The lines of runtime that it loads, of which one is enough."""
    self_contained: bool = False
    """It holds its runtime, so that only the driver must suit its line."""
    toolkit: str = ""
    """The release of the toolkit that built it, such as 12.8. Where only its PTX tells, it may be a later one."""
    runtime: str = ""
    """The releases of the runtime that it goes with, as a specifier."""
    framework: str = ""
    """The releases of the framework that it goes with, as a specifier."""
    likely_framework: str = ""
    """The release of the framework that was current when it was built, as a specifier. This rules nothing out."""
    extends: str = ""
    """The framework whose libraries it links."""
    undeclared: bool = False
    """Its metadata does not ask for that framework."""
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
