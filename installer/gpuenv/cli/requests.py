"""What `gpuenv install` is asked for: by its flags, a project, or an environment.yml."""

import argparse
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuenv.catalog.loader import load_recipes
from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import folder_url
from gpuenv.cli.conda_consent import ask_before_changing_base
from gpuenv.cli.packages import purpose_for, with_package_flags
from gpuenv.cli.repositories import choose_among_files, files_in
from gpuenv.environment.distributions import normalise
from gpuenv.environment.interpreters import requested_interpreter
from gpuenv.environment.prefix import read_prefix
from gpuenv.errors import Refusal
from gpuenv.host.profile import read_profiles
from gpuenv.inputs.conda_file import is_conda_file, read_conda_file
from gpuenv.inputs.dates import date_in_git, parse_as_of
from gpuenv.inputs.projects import allowed_python, pinned_python, read_project
from gpuenv.inputs.requirements import python_of_lock, read_wanted
from gpuenv.model.dating import NOW
from gpuenv.model.goal import Goal
from gpuenv.model.intent import Intent
from gpuenv.model.prefix import Interpreter
from gpuenv.model.project import Selection
from gpuenv.model.requested import RequirementSet
from gpuenv.packs.lock_table import LockTable, read_table
from gpuenv.textfiles import read_toml
from gpuenv.workflows.projects import in_project, remembered_project


class OwnLock(NamedTuple):
    data: Mapping[str, Any]
    table: LockTable
    path: Path


def own_lock(options: argparse.Namespace) -> OwnLock | None:
    """The lock of gpuenv's that is to be reproduced. Beside other packages or choices, it is only a list of pins."""
    if len(options.requirement) != 1 or not options.requirement[0].lower().endswith(".toml"):
        return None
    goal = goal_of_flags(options)
    chooses = replace(goal.intent, index_url=None, pypi_only=False) != Intent() or goal.upgrade or goal.upgrade_packages
    if chooses or any((options.names, options.editable, options.project, options.from_pack)):
        return None
    path = Path(os.path.abspath(options.requirement[0]))
    data = read_toml(path, limit_mb=64)
    table = read_table(data, path)
    return OwnLock(data, table, path) if table else None


def install_goal(options: argparse.Namespace) -> Goal:
    """A project or an environment.yml also says which environment is meant, so this fills in `options`."""
    readings = choose_among_files(options) if options.project else ()
    conda_files = [name for name in options.requirement if is_conda_file(name)]
    if len(conda_files) + bool(options.project) > 1:
        raise Refusal("--project and each environment.yml describe a whole environment", "Name one of them.")
    goal = goal_of_flags(options)
    if conda_files:
        goal = _with_conda_file(goal, options, Path(conda_files[0]))
    elif options.project:
        goal = _with_project(goal, options, Path(os.path.abspath(os.path.expanduser(options.project))))
    else:
        goal = _with_files(goal, options)
    goal = _with_date(replace(goal, readings=(*readings, *goal.readings)), options)
    return with_package_flags(options, replace(goal, conda=goal.conda or options.name is not None))


def _with_date(goal: Goal, options: argparse.Namespace) -> Goal:
    """A project that its own tool locks keeps that tool's settings. A lock is exact as it is."""
    if goal.project and goal.intent.as_of and goal.intent.as_of.day != NOW:
        raise Refusal(
            "--as-of does not apply to a uv or Poetry project", "Use `-r pyproject.toml`, which edits nothing."
        )
    folders = [Path(name, "setup.py") for name in options.editable if options.found_in]
    files = [path.absolute() for path in (*map(Path, options.requirement), *folders) if path.is_file()]
    if goal.intent.as_of or goal.project or not files or any(file.name.startswith("pylock.") for file in files):
        return goal
    return replace(goal, intent=replace(goal.intent, as_of=date_in_git(files, os.environ)))


def goal_of_flags(options: argparse.Namespace) -> Goal:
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
        nearest=options.nearest,
        as_of=None if options.as_of is None else parse_as_of(options.as_of),
    )
    python = requested_interpreter(options.python) if options.python is not None else None
    return Goal(
        intent,
        python=python,
        conda=options.conda or options.conda_framework,
        selection=Selection(_names(options.extra), _names(options.group)),
        upgrade=options.upgrade,
        upgrade_packages=_names(options.upgrade_package),
    )


def _names(values: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(normalise(name) for value in values for name in value.replace(",", " ").split()))


def _wanted(goal: Goal, options: argparse.Namespace, section: tuple[Path, list[str]] | None = None) -> RequirementSet:
    files = [name for name in options.requirement if not is_conda_file(name)]
    purpose = purpose_for(chosen(options), goal)
    return read_wanted(options.names, options.editable, files, purpose, section)


def _with_files(goal: Goal, options: argparse.Namespace) -> Goal:
    """An environment that remembers its project stays that project's."""
    path, toml_files = chosen(options), [Path(name) for name in options.requirement if name.lower().endswith(".toml")]
    if not goal.python and not read_prefix(path).python:
        python = next(filter(None, map(python_of_lock, toml_files)), None)
        goal = replace(goal, python=Interpreter(python) if python else None)
    project = None if options.reset or options.from_pack else remembered_project(path, os.environ)
    if goal.selection != Selection() and not toml_files and not project:
        raise Refusal("--extra and --group choose from a project's file", "Name one, with --project or -r.")
    if project and not toml_files and goal.selection != Selection():
        project, goal = replace(project, selection=goal.selection), replace(goal, selection=Selection())
    goal = replace(goal, intent=replace(goal.intent, wanted=_wanted(goal, options)))
    return in_project(goal, project, path, os.environ) if project else goal


def _with_conda_file(goal: Goal, options: argparse.Namespace, path: Path) -> Goal:
    file, flags = read_conda_file(path, load_recipes()), goal.intent
    if options.env is None and options.name is None:
        options.name, options.env = file.name, None if file.name else file.prefix
        ask_before_changing_base(options)
    if file.python and not goal.python:
        goal = replace(goal, python=Interpreter(file.python), python_origin=str(path))
    intent = replace(
        flags,
        backend=flags.backend or (None if flags.arch else file.backend),
        conda_specs=tuple(file.specs),
        channels=tuple(file.channels),
        wanted=replace(_wanted(goal, options, (path, file.pip_lines)), runtime=file.runtime),
    )
    return replace(goal, intent=intent, conda=True, readings=tuple(file.readings), variables=file.variables)


def _with_project(goal: Goal, options: argparse.Namespace, folder: Path) -> Goal:
    folder = folder.parent if folder.name == "pyproject.toml" else folder
    project = replace(read_project(folder / "pyproject.toml", goal.selection, os.environ), is_named=True)
    if options.env is None and options.name is None:
        options.env = str(project.root / os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv"))
    path = chosen(options)
    if not goal.python:
        named = pinned_python(project) or (None if read_prefix(path).python else allowed_python(project))
        goal = replace(goal, python=requested_interpreter(named, ".python-version:") if named else None)
    goal = replace(goal, selection=Selection())
    goal = replace(goal, intent=replace(goal.intent, wanted=_wanted(goal, options)))
    return in_project(goal, project, path, os.environ)


def mention_of_files() -> str | None:
    """For a bare `install` in a folder that says what it needs."""
    if present := files_in(Path()):
        return (
            f"This folder has {' and '.join(present)}. To let that choose the stack, run `gpuenv install --project .`"
        )
    return None
