"""Find a uv or Poetry project, and read its files."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.errors import ExceptionGroup

from gpuenv.clients.workspace import workspace_of
from gpuenv.environment.distributions import normalise
from gpuenv.environment.interpreters import python_within
from gpuenv.errors import Refusal
from gpuenv.inputs.formats import unknown_toml
from gpuenv.inputs.pyproject import declared_for_uv, with_indexes
from gpuenv.model.project import OWN_GROUP, Project, Selection, Tool
from gpuenv.model.requested import RequirementSet
from gpuenv.textfiles import parse_toml, read_user_text

LIMIT_MB = 64
_OWN_LINE = re.compile(rf"(?m)^.*, *# {OWN_GROUP}\n")


def read_project(file: Path, selection: Selection, environ: Mapping[str, str]) -> Project:
    """`file` is its pyproject.toml, or one of another name that is read in that one's place."""
    folder = file.parent.resolve()
    stored = {folder / "pyproject.toml": _exact_text(file)}
    with _declared_in(file):
        tool = _tool_of(parse_toml(_plain(stored[folder / "pyproject.toml"]), file), file)
    root, members = (folder, []) if tool == "poetry" or file.name != "pyproject.toml" else workspace_of(folder, environ)
    others = (*(member / "pyproject.toml" for member in (root, *members)), root / f"{tool}.lock")
    stored |= {path: _exact_text(path) for path in others if path not in stored and os.path.exists(path)}
    texts = {path: users_part(text) for path, text in stored.items()}
    lock = root / f"{tool}.lock"
    with _declared_in(lock):
        locked = locked_versions(texts.get(lock, ""), lock)
    return Project(tool, folder, root, stored, texts, selection, locked)


def _exact_text(path: Path) -> str:
    """With its own line ends, for editing it."""
    read_user_text(path, LIMIT_MB)
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise Refusal(f"{path} is not valid TOML: byte {error.start} is not UTF-8", "Save it as UTF-8.") from None
    if re.search(r"\r(?!\n)", text):
        raise Refusal(f"{path} is not valid TOML: its lines end in CR alone", "Save it with LF or CRLF line ends.")
    return text


def users_part(text: str) -> str:
    """With plain line ends, and without the lines that gpuenv has marked as its own."""
    return _OWN_LINE.sub("", _plain(text))


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _tool_of(data: Mapping[str, Any], file: Path) -> Tool:
    tools, project = data.get("tool", {}), data.get("project", {})
    if "poetry" in tools and ("project" not in data or "dependencies" in project.get("dynamic", ())):
        return "poetry"
    is_uvs = "uv" in tools or (file.parent / "uv.lock").exists()
    if not _lists_packages(data, is_uvs):
        raise unknown_toml(file, {*data, *tools})
    return "poetry" if not is_uvs and _has_signs_of_poetry(data, file.parent) else "uv"


def _lists_packages(data: Mapping[str, Any], is_uvs: bool) -> bool:
    tools = data.get("tool", {})
    if "pixi" in tools and not is_uvs:
        return bool(data.get("project", {}).get("dependencies"))
    return "project" in data or "dependency-groups" in data or "workspace" in tools.get("uv", {})


def _has_signs_of_poetry(data: Mapping[str, Any], folder: Path) -> bool:
    backend = str(data.get("build-system", {}).get("build-backend"))
    return "poetry" in data.get("tool", {}) or "poetry" in backend or (folder / "poetry.lock").exists()


def locked_versions(text: str, path: Path) -> dict[str, tuple[str, ...]]:
    """By name, those in a uv.lock or a poetry.lock."""
    versions: dict[str, tuple[str, ...]] = {}
    for entry in parse_toml(text, path).get("package", ()):
        name = normalise(entry["name"])
        versions[name] = (*versions.get(name, ()), entry.get("version", ""))
    return versions


@contextlib.contextmanager
def _declared_in(path: Path) -> Iterator[None]:
    """Valid TOML can hold any type in any place."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, ExceptionGroup) as error:
        cause = str(error.exceptions[0] if isinstance(error, ExceptionGroup) else error).partition("\n")[0]
        raise Refusal(f"{path} does not list its dependencies in the standard form ({cause})", "Correct it.") from None


def declared(project: Project, default_groups: bool = True) -> RequirementSet:
    """Its requirements. `default_groups` adds those that `uv sync` and `poetry install` take unasked."""
    with _declared_in(project.file):
        if project.tool == "uv":
            return declared_for_uv(project, default_groups)
        from gpuenv.inputs.poetry import declared_for_poetry  # poetry-core is slow to import.

        return declared_for_poetry(project, default_groups)


def has_given_way(project: Project) -> bool:
    """Whether an earlier run has overridden one of its requirements, which has not changed since."""
    own = "".join(_OWN_LINE.findall(_plain(project.stored[project.root / "pyproject.toml"])))
    if project.tool != "uv" or "sys_platform != 'linux'" not in own:
        return False
    overridden = re.findall(r'"([^";]+); .*sys_platform != \'linux\'', own)
    return any(requested.specifier and str(requested) in overridden for requested in declared(project).requirements)


def read_project_file(path: Path, selection: Selection) -> RequirementSet:
    """For `-r pyproject.toml`: its dependencies, without the project itself and without default groups."""
    project = read_project(path, selection, os.environ)
    wanted = declared(project, default_groups=False)
    with _declared_in(path):
        is_dynamic = "dependencies" in parse_toml(project.texts[project.file], path).get("project", {}).get(
            "dynamic", ()
        )
        if project.tool == "poetry" or not (wanted or is_dynamic):
            return wanted
        return replace(with_indexes(wanted, project), project_file=str(path))


def pinned_python(project: Project) -> str | None:
    """What .python-version names."""
    for file in (folder / ".python-version" for folder in (project.folder, project.root)):
        if os.path.isfile(file) and (named := re.search(r"(?m)^\s*([^#\s]\S*)", read_user_text(file, 1))):
            return named[1]
    return None


def allowed_python(project: Project) -> str | None:
    """One that the project allows. None if the Python at hand will do."""
    with _declared_in(project.file):
        if project.tool == "poetry":
            from gpuenv.inputs.poetry import python_range

            allowed = python_range(project)
            return python_within(*(allowed.ranges or [allowed.specifier]))
        tables = (parse_toml(text, path) for path, text in project.texts.items() if path != project.lock_file)
        return python_within(",".join(filter(None, (t.get("project", {}).get("requires-python") for t in tables))))


def project_around(prefix: Path) -> Path | None:
    """The project whose `uv sync` or `poetry sync` manages this environment."""
    folder = prefix.parent
    if prefix.name != ".venv" or not os.path.isfile(folder / "pyproject.toml"):
        return None
    is_locked = any(os.path.exists(folder / name) for name in ("uv.lock", "poetry.lock"))
    return folder if is_locked or f"\n{OWN_GROUP} = [".encode() in (folder / "pyproject.toml").read_bytes() else None
