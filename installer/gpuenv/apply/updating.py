"""Install gpuenv again from where this copy came."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuenv.clients.downloads import Downloader
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.progress import Progress

ORIGIN_FILE = "gpuenv-origin"
_MASK = "****"
"""What install.sh records in the place of a login, a token or a query."""


def update(copy: Path, origin: str | None, environ: Mapping[str, str]) -> int:
    """Run the bootstrap over `copy`, the folder that install.sh made, and return its exit status."""
    if not (copy / ORIGIN_FILE).exists():
        raise Refusal(
            "this gpuenv was not installed by install.sh", "Upgrade it with what installed it, or run install.sh once."
        )
    recorded, bin_folder = (copy / ORIGIN_FILE).read_text().split("\n")[:2]
    variables = {**environ, "GPUENV_HOME": str(copy.parent), "GPUENV_BIN_DIR": bin_folder}
    if not origin and _MASK in recorded:
        return _update_without_credentials(copy, recorded, variables)
    return _bootstrap(copy, origin or recorded, variables)


def _update_without_credentials(copy: Path, recorded: str, variables: dict[str, str]) -> int:
    """A login may also come from .netrc or git's own store. Without a token or a query, the URL is another one."""
    hint = f"Give them again: `gpuenv self update --from '{recorded}'`, with yours in the place of {_MASK}."
    origin = recorded.replace(f"://{_MASK}@", "://")
    if _MASK in origin:
        raise Refusal("this copy came from a URL with credentials, which gpuenv does not store", hint)
    try:
        if _bootstrap(copy, origin, variables) == 0:
            return 0
        cause = f"the update from {origin} failed"
    except GpuenvError as error:
        cause = error.message
    raise GpuenvError(f"{cause}; this copy came with credentials, which gpuenv does not store", hint)


def _bootstrap(copy: Path, origin: str, variables: dict[str, str]) -> int:
    _refuse_if_gone(origin)
    with tempfile.TemporaryDirectory(prefix="gpuenv-update-") as folder:
        script = Path(folder, "install.sh")  # The bootstrap removes this copy, so it runs from outside it.
        if not origin.partition("?")[0].endswith(".sh"):
            shutil.copyfile(_own_script(), script)
            return _run_script([str(script), "--from", origin], variables)
        if "://" not in origin:
            return _run_script([origin], variables)
        Downloader(copy, variables, Progress()).fetch(origin, script, limit_mb=32)
        return _run_script([str(script)], variables | {"GPUENV_SCRIPT_URL": origin})


def _refuse_if_gone(origin: str) -> None:
    if not origin:
        raise Refusal("this copy was piped into sh, and cannot tell from where", "Name the script's URL with --from.")
    if "://" not in origin and not origin.startswith("git+") and not os.path.exists(origin):
        raise Refusal(f"{origin}, which this copy came from, is gone", "Name another place with --from.")


def _run_script(arguments: list[str], variables: Mapping[str, str]) -> int:
    return subprocess.run(["sh", *arguments], env=variables, stdin=subprocess.DEVNULL).returncode


def _own_script() -> Path:
    package = Path(__file__).resolve().parents[1]
    return next(filter(Path.exists, (package / "install.sh", package.parents[1] / "install.sh")))
