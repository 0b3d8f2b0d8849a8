"""Which environment a command means, and what kind it is."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from gpuenv.environment.embedded import embedded_python, refuse_without_site
from gpuenv.errors import Refusal
from gpuenv.model.prefix import Kind, Prefix
from gpuenv.platform import PLATFORM


def chosen_path(flag: str | None, environ: Mapping[str, str]) -> Path:
    """`--env`, else the active venv, else the active conda environment unless it is base, else ./.venv."""
    if flag is not None and not flag.strip():
        raise Refusal("--env is empty", "Name the environment's folder, or leave the flag out.")
    conda = environ.get("CONDA_PREFIX")
    if conda and (environ.get("CONDA_DEFAULT_ENV") == "base" or os.path.isdir(f"{conda}/condabin")):
        conda = None
    return Path(os.path.realpath(os.path.expanduser(flag or environ.get("VIRTUAL_ENV") or conda or _projects_own())))


def _projects_own() -> str:
    """./.venv, unless this is a pixi project whose environment exists."""
    pixi = (folder / ".pixi/envs/default" for folder in (Path.cwd(), *Path.cwd().parents))
    return ".venv" if os.path.exists(".venv") else str(next((path for path in pixi if os.path.isdir(path)), ".venv"))


NAMED_PYTHONS: dict[Path, Prefix] = {}
"""The Pythons that --python has named in this run. Nothing on disk marks their folders as environments."""


def read_prefix(path: Path) -> Prefix:
    """What kind of environment lies there, if any."""
    if path in NAMED_PYTHONS:
        return NAMED_PYTHONS[path]
    if os.path.isfile(path / "pyvenv.cfg"):
        found = re.search(r"(?m)^version(?:_info)?\s*=\s*(\d+\.\d+(?:\.\d+)?)", _venv_settings(path))
        return _with_python(path, "venv", found[1] if found else None)
    if os.path.isdir(path / "conda-meta"):
        versions = (re.match(r"python-(\d+\.\d+\.\d+)", record.name) for record in path.glob("conda-meta/python-*"))
        version = next((found[1] for found in versions if found), None)
        return _with_python(path, "conda", version) if version else Prefix(path, "conda")
    return embedded_python(path) or Prefix(path)


def _with_python(path: Path, kind: Kind, version: str | None) -> Prefix:
    # conda keeps a python3.1 link beside python3.1x.
    sites = sorted(site for site in path.glob("lib/python3.*/site-packages") if not site.parent.is_symlink())
    if version is None and sites:
        version = sites[-1].parent.name.removeprefix("python").rstrip("t")
    if version is None:
        return Prefix(path, kind)
    usual = site_for(path, version)
    free_threaded = usual.parent.with_name(usual.parent.name + "t") / usual.name
    return Prefix(path, kind, version, free_threaded if free_threaded in sites else usual)


def site_for(path: Path, python: str) -> Path:
    return PLATFORM.LAYOUT.site(path, python)


def has_python_headers(prefix: Prefix) -> bool:
    programs = [prefix.interpreter.resolve()]
    if prefix.kind == "venv":
        homes = re.findall(r"(?m)^home\s*=\s*(.+)", _venv_settings(prefix.path))
        programs += [Path(home.strip(), "python") for home in homes]
    folder = PLATFORM.LAYOUT.headers_pattern.format(python=".".join((prefix.python or "").split(".")[:2]))
    return any(any(home_of(program).glob(f"{folder}/Python.h")) for program in programs)


def home_of(program: Path) -> Path:
    """The folder that a Python is installed in."""
    return program.parents[min(PLATFORM.LAYOUT.home_depth, len(program.parents) - 1)]


def _venv_settings(path: Path) -> str:
    return (path / "pyvenv.cfg").read_text(encoding="utf-8", errors="replace")


def check_installable(prefix: Prefix) -> None:
    """Refuse a folder that is neither a working environment nor a free place for one."""
    if prefix.kind == "venv" or prefix.python:
        _check_python(prefix)
        refuse_without_site(prefix)
    elif prefix.kind is None:
        _check_free(prefix.path)


def _check_python(prefix: Prefix) -> None:
    # A moved venv's link may lead to where its private Python was, which `fix` mends.
    works = os.access(prefix.interpreter, os.X_OK) or os.access(prefix.own / "conda-python/bin/python", os.X_OK)
    if not prefix.python or not works:
        raise Refusal(
            f"{prefix.path} has no working Python: {prefix.interpreter} is missing or points to nothing",
            "Restore the Python it was made from, or name a new folder with --env.",
        )


def _check_free(path: Path) -> None:
    elsewhere = "Name a venv, a conda environment or a new folder with --env."
    nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise Refusal(f"{nearest} is a file, not an environment", elsewhere)
    # A scratch folder holds nothing yet while another gpuenv creates the environment.
    if nearest == path and set(os.listdir(path)) - {"lost+found"} and not _only_own_folder(path):
        raise Refusal(f"{path} is not an environment (it has no pyvenv.cfg or conda-meta) and is not empty", elsewhere)


def _only_own_folder(path: Path) -> bool:
    return os.listdir(path) == ["etc"] and (path / "etc").is_dir() and set(os.listdir(path / "etc")) <= {"gpuenv"}
