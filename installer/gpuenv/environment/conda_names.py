"""Where conda, mamba and micromamba keep environments by name."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.environment.conda_files import read_conda_files
from gpuenv.errors import Refusal


def _roots(environ: Mapping[str, str]) -> list[Path]:
    """The folders that hold named environments. A new one goes into the first that can be written to."""
    home = Path(environ.get("HOME") or os.path.expanduser("~"))
    listed = ":".join(environ.get(name, "") for name in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS", "MAMBA_ENVS_DIRS"))
    folders = [
        *filter(None, listed.split(":")),
        *(read_conda_files(None, environ).get("envs_dirs") or []),
        *(base / "envs" for base in _installations(home, environ)),
        home / ".conda/envs",
    ]
    return [Path(os.path.expandvars(os.path.expanduser(str(folder)))) for folder in folders]


def _installations(home: Path, environ: Mapping[str, str]) -> Iterator[Path]:
    """The base folders of mamba and conda."""
    if root := environ.get("MAMBA_ROOT_PREFIX"):
        yield Path(root)
    if conda := environ.get("CONDA_EXE") or shutil.which("conda", path=environ.get("PATH")):
        yield Path(conda).resolve().parents[1]
    yield from filter(Path.is_dir, (home / "micromamba", home / ".local/share/mamba"))


def existing_environment(name: str, environ: Mapping[str, str]) -> Path | None:
    """The environment that `conda activate NAME` would take."""
    roots = _roots(environ)
    places = [root.parent for root in roots] if name == "base" else [root / name for root in roots]
    return next((place.resolve() for place in places if (place / "conda-meta").is_dir()), None)


def named_environment(name: str, environ: Mapping[str, str]) -> Path:
    """Where the environment of this name is, or where conda would create it."""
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
