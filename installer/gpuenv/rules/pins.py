"""The requirement that installs a build, or one of its companions."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuenv.model.builds import Build, Runtime
from gpuenv.versions import major_of, numbers


class Pin(NamedTuple):
    requirement: str
    from_vendor: bool
    """It comes from the vendor's index, or the user's mirror of that, and not from PyPI."""


def bracketed(extras: Sequence[str]) -> str:
    """Extras as a requirement writes them."""
    return f"[{','.join(extras)}]" if extras else ""


def device_extras(runtime: Runtime, targets: Iterable[str]) -> list[str]:
    """The extras that bring these targets' kernels, where each has a wheel of its own."""
    return [f"device-{arch}" for arch in targets] if runtime.style == "multi-arch" else []


def companion_range(build: Build, name: str, builds: Iterable[Build]) -> str:
    """The releases on PyPI that can go with PyPI's build: from its own up to the next line of runtime's."""
    major = major_of(build.runtime.version)
    later = [b.companions[name] for b in builds if b.on_pypi and major_of(b.runtime.version) > major]
    return f">={build.companions[name]}" + (f",<{min(later, key=numbers)}" if later else "")


def pin_of(build: Build, name: str, targets: Iterable[str], mirrored: bool) -> Pin:
    """PyPI's companions are built for PyPI's build, so a vendor's build takes the vendor's."""
    version = build.release if name == build.package else build.companions[name]
    if build.only_on:
        return Pin(f"{name}=={version}.*", from_vendor=True)
    if build.on_pypi and not mirrored:
        return Pin(f"{name}=={version}", from_vendor=False)
    extras = device_extras(build.runtime, targets) if name in build.with_kernels else []
    return Pin(f"{name}{bracketed(extras)}=={version}+{build.tag}", from_vendor=True)
