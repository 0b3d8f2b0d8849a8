"""Python's embeddable package for Windows, which applications such as ComfyUI ship. It cannot make a venv."""

import os
import re
from pathlib import Path

from gpuenv.errors import Refusal
from gpuenv.model.prefix import Prefix
from gpuenv.platform import PLATFORM


def embedded_python(folder: Path) -> Prefix | None:
    """The one in this folder, known by the file that fixes its import path."""
    file, layout = _path_file(folder), PLATFORM.LAYOUT
    program = folder / f"python{layout.program_suffix}"
    if not file or not os.path.isfile(program):
        return None
    libraries = (re.fullmatch(r"python3(\d+)\.dll", name.lower()) for name in os.listdir(folder))
    version = next((f"3.{found[1]}" for found in libraries if found), None)
    return Prefix(folder, "system", version, layout.site(folder, version), program) if version else None


def folder_if_embedded(program: str | None) -> Path | None:
    """The folder of the Python with this path, if that is an embedded one."""
    if not program or not PLATFORM.LAYOUT.embeds_python or not os.path.dirname(program):
        return None
    folder = Path(os.path.realpath(os.path.expanduser(program.strip()))).parent
    return folder if embedded_python(folder) else None


def refuse_without_site(prefix: Prefix) -> None:
    """Without that line, neither pip nor the start-up hook runs."""
    file = _path_file(prefix.path)
    if file and not re.search(rb"(?m)^import site\s*$", file.read_bytes()):
        raise Refusal(
            f"{prefix.interpreter} does not load installed packages",
            f"Add the line `import site` to {file}, or take the # off it.",
        )


def _path_file(folder: Path) -> Path | None:
    return min(folder.glob("python*._pth"), default=None) if PLATFORM.LAYOUT.embeds_python else None
