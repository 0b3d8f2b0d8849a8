"""Refuse what gpuenv cannot do on this system, and name the way to it."""

from gpuenv.errors import Refusal
from gpuenv.platform import PLATFORM

_WSL = "run gpuenv inside WSL2 (`wsl --install`)"
_WAYS = {
    "conda": ("conda environments", f"Use a venv, with --env and a requirements file or package names, or {_WSL}."),
    "packs": ("packs", f"`gpuenv lock` writes a file that makes the environment again. For a pack, {_WSL}."),
    "self-update": ("its own update", "Run install.ps1 again, or upgrade gpuenv with what installed it."),
    "bundles": ("prebuilt programs", f"Take the Windows build from the program's own releases, or {_WSL}."),
}


def refuse_if_unavailable(feature: str) -> None:
    if feature in PLATFORM.UNAVAILABLE:
        title, way = _WAYS[feature]
        raise Refusal(f"gpuenv does not handle {title} on {PLATFORM.identity()[0]}", way)
