"""The programs that hand the guard to pip and uv, each only for an install into the guard's own environment."""

import shlex
from pathlib import Path

from gpuenv.activation.shells import TEMPLATES, fill
from gpuenv.model.activation import CONSTRAINTS_FILE, GUARD_SCRIPT, LAUNCHERS
from gpuenv.model.prefix import Prefix


def uv_launcher(prefix: Prefix) -> Path:
    """The script that stands before the real uv on PATH."""
    return prefix.own / LAUNCHERS / "uv"


def guard_files(prefix: Prefix) -> dict[Path, str]:
    """The uv launcher, and the script that the start-up hook runs for pip."""
    guard = prefix.own / CONSTRAINTS_FILE
    places = {"SITE": str(prefix.site), "GUARD": str(guard), "URL": guard.as_uri()}
    return {
        uv_launcher(prefix): fill("uv.sh", **{name: shlex.quote(place) for name, place in places.items()}),
        prefix.own / GUARD_SCRIPT: (TEMPLATES / GUARD_SCRIPT).read_text(),
    }
