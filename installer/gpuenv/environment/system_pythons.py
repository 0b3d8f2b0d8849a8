"""A Python that is named by its path, and may lie in no environment: a container's, or an application's own."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv import processes
from gpuenv.environment.pip_config import pip_settings
from gpuenv.environment.prefix import NAMED_PYTHONS, home_of, read_prefix
from gpuenv.errors import Refusal
from gpuenv.model.prefix import Prefix
from gpuenv.platform import PLATFORM
from gpuenv.versions import major_minor

_ASK = (
    "import json, platform, sys, sysconfig; print(json.dumps([platform.python_version(), "
    "sys.prefix, sysconfig.get_paths()]))"
)


def find_program(text: str) -> str | None:
    """By its name or its path, with or without `.exe`."""
    name = os.path.expanduser(text.strip())
    return shutil.which(name) or shutil.which(name + PLATFORM.LAYOUT.program_suffix) if name else None


def adopt_python(text: str) -> Path:
    """The folder that stands for this Python from now on: its environment's, or the one that it installs into."""
    program = find_program(text)
    try:
        version, root, paths = json.loads(processes.run([program or os.devnull, "-I", "-c", _ASK], timeout=20).stdout)
    except ValueError:
        raise Refusal(f"--python {text!r} is not a working Python", "Give the path of an interpreter.") from None
    if (found := read_prefix(Path(root).resolve())).python and found.kind != "system":
        return Path(root).resolve()
    path = Path(paths["data"]).resolve()
    NAMED_PYTHONS[path] = Prefix(
        path, "system", version, Path(paths["purelib"]).resolve(), Path(os.path.abspath(program or ""))
    )
    return path


def refuse_if_externally_managed(prefix: Prefix, environ: Mapping[str, str]) -> None:
    """The distribution's package manager owns such a Python. pip's own way around that counts here too."""
    if prefix.kind != "system":
        return
    home = home_of(prefix.interpreter.resolve())
    marker = next(home.glob(f"lib*/python{major_minor(prefix.python or '')}/EXTERNALLY-MANAGED"), None)
    allowed = (pip_settings(prefix.path, environ).get("break-system-packages"), environ.get("UV_BREAK_SYSTEM_PACKAGES"))
    if marker and not any((value or "").lower() in ("1", "true", "yes", "on") for value in allowed):
        raise Refusal(
            f"{prefix.interpreter} is externally managed, as {marker} says",
            "Make a venv with `gpuenv install`. In a container of your own, set PIP_BREAK_SYSTEM_PACKAGES=1.",
        )
