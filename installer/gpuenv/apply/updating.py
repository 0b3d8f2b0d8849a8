"""The command that installs gpuenv again from where this copy came."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv.clients.downloads import Downloader
from gpuenv.errors import Refusal
from gpuenv.progress import Progress

ORIGIN_FILE = "gpuenv-origin"


def update_command(
    copy: Path, origin: str | None, scratch: Path, environ: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """`copy` is the folder that install.sh made. Also returns the variables to run it with."""
    if not (copy / ORIGIN_FILE).exists():
        raise Refusal(
            "this gpuenv was not installed by install.sh", "Upgrade it with what installed it, or run install.sh once."
        )
    recorded, bin_folder = (copy / ORIGIN_FILE).read_text().split("\n")[:2]
    origin = origin or recorded
    if not origin:
        raise Refusal("this copy was piped into sh, and cannot tell from where", "Name the script's URL with --from.")
    if "://" not in origin and not origin.startswith("git+") and not os.path.exists(origin):
        raise Refusal(f"{origin}, which this copy came from, is gone", "Name another place with --from.")
    variables = {**environ, "GPUENV_HOME": str(copy.parent), "GPUENV_BIN_DIR": bin_folder}
    script = scratch / "install.sh"  # The bootstrap removes this copy, so it runs from outside it.
    if not origin.endswith(".sh"):
        shutil.copyfile(_own_script(), script)
        return ["sh", str(script), "--from", origin], variables
    if "://" not in origin:
        return ["sh", origin], variables
    Downloader(copy, environ, Progress()).fetch(origin, script, limit_mb=32)
    return ["sh", str(script)], variables | {"GPUENV_SCRIPT_URL": origin}


def _own_script() -> Path:
    package = Path(__file__).resolve().parents[1]
    return next(filter(Path.exists, (package / "install.sh", package.parents[1] / "install.sh")))
