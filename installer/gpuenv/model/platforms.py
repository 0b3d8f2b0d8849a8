"""The operating systems that an environment can be for. These are plain values, so each can plan for the other."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

PlatformName = Literal["linux", "windows"]
LINUX: PlatformName = "linux"
WINDOWS: PlatformName = "windows"


class Traits(NamedTuple):
    name: PlatformName
    title: str
    markers: Mapping[str, str]
    """The values of requirements' markers there."""
    has_glibc: bool = False
    wheel_tag: str = ""
    """The one platform tag of its wheels, where no glibc grades them."""
    uv_platform: str = ""
    no_compiler: str = ""
    """Why GPU code cannot be built from source there. Empty where it can."""
    way_out: str = ""
    """Where to go for what cannot be had there."""
    driver_advice: str = ""
    """The one cure for a driver that is missing, old or broken, with {vendor}. Empty where the cures differ."""
    edits_projects: bool = False
    """gpuenv can write its pins for this system into a uv or Poetry project."""
    partly_served: bool = False
    """The vendors' indexes have only some of their builds for it, so their listings decide."""


PLATFORMS: Mapping[PlatformName, Traits] = {
    LINUX: Traits(
        LINUX,
        "Linux",
        {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
        has_glibc=True,
        edits_projects=True,
    ),
    WINDOWS: Traits(
        WINDOWS,
        "Windows",
        {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt", "platform_machine": "AMD64"},
        wheel_tag="win_amd64",
        uv_platform="x86_64-pc-windows-msvc",
        no_compiler="that takes Microsoft's compiler, which gpuenv does not set up",
        way_out="WSL (run `wsl --install`, then gpuenv inside it)",
        driver_advice="Install {vendor}'s current driver for the card, and restart Windows",
        partly_served=True,
    ),
}
