"""Where conda, mamba and micromamba keep environments by name."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gpuenv.environment.conda_files import read_conda_files
from gpuenv.errors import Refusal


def _roots(environ: Mapping[str, str]) -> list[Path]:
    """The folders that hold them. A new one goes into the first that can be written to."""
    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    listed = ":".join(environ.get(name, "") for name in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS", "MAMBA_ENVS_DIRS"))
    configured = read_conda_files(None, environ).get("envs_dirs") or []
    conda = environ.get("CONDA_EXE") or shutil.which("conda", path=environ.get("PATH"))
    bases = [environ.get("MAMBA_ROOT_PREFIX"), conda and Path(conda).resolve().parents[1]]
    bases += (base for base in (home / "micromamba", home / ".local/share/mamba") if base.is_dir())
    folders = [
        *filter(None, listed.split(":")),
        *configured,
        *(f"{base}/envs" for base in bases if base),
        home / ".conda/envs",
    ]
    return [Path(os.path.expandvars(os.path.expanduser(str(folder)))) for folder in folders]


def existing_environment(name: str, environ: Mapping[str, str]) -> Path | None:
    """The one that `conda activate NAME` would take."""
    roots = _roots(environ)
    places = [root.parent for root in roots] if name == "base" else [root / name for root in roots]
    return next((place.resolve() for place in places if (place / "conda-meta").is_dir()), None)


def named_environment(name: str, environ: Mapping[str, str]) -> Path:
    """Where it is, or where conda would create it."""
    name = name.strip()
    if not re.fullmatch(r"[^/\s:#.][^/\s:#]*", name):
        raise Refusal(f"{name!r} is not the name of a conda environment", "Give a plain name, or a folder with --env.")
    if found := existing_environment(name, environ):
        return found
    if name == "base":
        raise Refusal("conda's base environment was not found", "Name its folder with --env.")
    writable = (
        root for root in _roots(environ) if os.access(next(f for f in (root, *root.parents) if f.exists()), os.W_OK)
    )
    return (next(writable, _roots(environ)[-1]) / name).resolve()
