"""What `gpuenv install` is asked for: by its flags, a project, or an environment.yml."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from gpuenv.catalog.loader import load_recipes
from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import folder_url
from gpuenv.cli.conda_consent import ask_before_changing_base
from gpuenv.cli.packages import package_request
from gpuenv.environment.interpreters import requested_interpreter
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import Refusal
from gpuenv.host.profile import read_profiles
from gpuenv.inputs.conda_file import is_conda_file, read_conda_file
from gpuenv.inputs.project_files import project_lines, project_python, workspace_root
from gpuenv.inputs.requirements import read_wanted
from gpuenv.model.intent import Intent
from gpuenv.model.prefix import Interpreter
from gpuenv.model.request import Request
from gpuenv.model.wishes import Wanted

_REQUIREMENT_FILES = ("pyproject.toml", "requirements.txt", "environment.yml", "environment.yaml", "pylock.toml")


def install_request(options: argparse.Namespace) -> Request:
    """A project or an environment.yml also says which environment is meant, so this fills in `options`."""
    conda_files = [name for name in options.requirement if is_conda_file(name)]
    if len(conda_files) + bool(options.project) > 1:
        raise Refusal("--project and each environment.yml describe a whole environment", "Name one of them.")
    request = _from_flags(options)
    if conda_files:
        request = _with_conda_file(request, options, Path(conda_files[0]))
    elif options.project:
        request = _with_project(request, options, Path(os.path.abspath(os.path.expanduser(options.project))))
    else:
        request = replace(request, intent=replace(request.intent, wanted=_wanted(options)))
    return package_request(options, replace(request, conda=request.conda or options.name is not None))


def _from_flags(options: argparse.Namespace) -> Request:
    intent = Intent(
        backend=options.backend,
        arch=",".join(options.arch) if options.arch else None,
        driver=options.driver,
        machines=tuple(host for file in options.host or () for host in read_profiles(Path(file))),
        release=options.release,
        no_framework=options.no_framework,
        devel=options.devel,
        index_url=folder_url("--index-url", options.index_url),
        pypi_only=options.pypi_only,
        conda_framework=options.conda_framework,
    )
    python = requested_interpreter(options.python) if options.python is not None else None
    return Request(
        intent, python, options.conda or options.conda_framework, upgrade=options.upgrade, nearest=options.nearest
    )


def _wanted(options: argparse.Namespace, section: tuple[Path, list[str]] | None = None) -> Wanted:
    files = [name for name in options.requirement if not is_conda_file(name)]
    return read_wanted(options.names, options.editable, files, section)


def _with_conda_file(request: Request, options: argparse.Namespace, path: Path) -> Request:
    file, flags = read_conda_file(path, load_recipes()), request.intent
    if options.env is None and options.name is None:
        options.name, options.env = file.name, None if file.name else file.prefix
        ask_before_changing_base(options)
    intent = replace(
        flags,
        backend=flags.backend or (None if flags.arch else file.backend),
        conda_specs=tuple(file.specs),
        channels=tuple(file.channels),
        wanted=replace(_wanted(options, (path, file.pip_lines)), runtime=file.runtime),
    )
    python = request.python or (Interpreter(file.python) if file.python else None)
    return replace(
        request, intent=intent, python=python, conda=True, readings=tuple(file.readings), variables=file.variables
    )


def _with_project(request: Request, options: argparse.Namespace, folder: Path) -> Request:
    folder = folder.parent if folder.name == "pyproject.toml" else folder
    path = folder / "pyproject.toml"
    lines = project_lines(path, development=True)
    if options.env is None and options.name is None:
        options.env = str(workspace_root(folder) / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv"))
    is_new = not read_prefix(chosen(options)).python
    named = project_python(folder) if not request.python and (is_new or (folder / ".python-version").exists()) else None
    python = request.python or (requested_interpreter(named, ".python-version:") if named else None)
    return replace(
        request, intent=replace(request.intent, wanted=_wanted(options, (path, lines))), python=python, project=folder
    )


def mention_of_files() -> str | None:
    """For a bare `install` in a folder that says what it needs."""
    present = [name for name in _REQUIREMENT_FILES if os.path.isfile(name)]
    ways = ("--project ." if name == "pyproject.toml" else f"-r {name}" for name in present)
    commands = " or ".join(f"`gpuenv install {way}`" for way in ways)
    return (
        f"This folder has {' and '.join(present)}. To let that choose the stack, run {commands}." if present else None
    )
