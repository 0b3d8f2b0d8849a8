"""What a plan gains from being for a project: the edits, the project itself, and what its lock no longer has."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv.environment.distributions import Distribution, location_of, source_folder
from gpuenv.facts.situation import Situation
from gpuenv.inputs.projects import declared, locked_versions, users_part
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.project import Project
from gpuenv.privacy import admitted, needed_variables
from gpuenv.solve.solution import Solution


def with_project(solution: Solution, situation: Situation, locked_texts: Mapping[Path, str]) -> Solution:
    """`locked_texts` are the files that uv has locked, if it has."""
    if not (project := situation.goal.project):
        return solution
    from gpuenv.solve.projects.documents import edits_for  # tomlkit is slow to import.
    from gpuenv.solve.projects.editing import edited_texts

    texts = locked_texts or edited_texts(project, solution, situation, solution.lock.packages if solution.lock else {})
    solution = _warned_of_secrets(replace(solution, project=project, project_edits=edits_for(project, texts)), project)
    solution = _remembering(solution, replace(project, texts={path: users_part(text) for path, text in texts.items()}))
    if not solution.lock:
        return solution
    if project.tool == "poetry":
        return _reminded_to_lock(
            replace(solution, lock=_with_itself(_with_staying(solution, situation), project, situation))
        )
    leaving = _no_longer_wanted(solution.lock, project, situation, texts[project.lock_file])
    packages = replace(solution.packages, replace=tuple(dict.fromkeys((*solution.packages.replace, *leaving))))
    return replace(solution, packages=packages, lock=_with_origins(solution.lock, solution, situation))


def _remembering(solution: Solution, edited: Project) -> Solution:
    """The environment remembers what the files say after the edit, which is what the next run reads."""
    situation = solution.context.situation.intending(wanted=declared(edited).with_addresses(admitted))
    return replace(solution, context=replace(solution.context, situation=situation))


def _warned_of_secrets(solution: Solution, project: Project) -> Solution:
    written = "".join(edit.after for edit in solution.project_edits if not edit.is_lock)
    new = needed_variables(written) - needed_variables("".join(project.stored.values()))
    warnings = [
        f"a secret in an address is written as ${{{name}}}. gpuenv fills that in and {project.tool} cannot, so "
        f"use `gpuenv install --project` where {project.tool} would have to download from there"
        for name in sorted(new)
    ]
    return replace(solution, notes=solution.notes._replace(warnings=(*solution.notes.warnings, *warnings)))


def _reminded_to_lock(solution: Solution) -> Solution:
    """Only Poetry can write poetry.lock. It refuses to install from one that is older than its project."""
    if all(edit.after == edit.before for edit in solution.project_edits):
        return solution
    warnings = (*solution.notes.warnings, "run `poetry lock` next, which takes this edit into poetry.lock")
    return replace(solution, notes=solution.notes._replace(warnings=warnings))


def _with_staying(solution: Solution, situation: Situation) -> Lock:
    """As Poetry has it, a file, folder or commit that is installed at its version stays."""
    assert solution.lock
    installed = {n: d for n, d in situation.environment.distributions.items() if n not in solution.packages.replace}
    packages = dict(solution.lock.packages)
    for name in () if situation.goal.upgrade else packages.keys() & installed.keys():
        if packages[name].direct and _came_from(installed[name], packages[name]):
            packages[name] = replace(packages[name], stays=True)
    return replace(solution.lock, packages=packages)


def _came_from(dist: Distribution, package: Locked) -> bool:
    url = package.url.partition("#")[0]
    if not location_of(dist) or package.version not in ("", dist.version):
        return False
    if url.startswith("git+"):
        return url.rpartition("@")[2] in (dist.info / "direct_url.json").read_text()
    is_editable = (source_folder(dist) or (None, False))[1]
    return location_of(dist).rstrip("/") == url.rstrip("/") and is_editable == package.editable


def _with_itself(lock: Lock, project: Project, situation: Situation) -> Lock:
    from gpuenv.inputs.poetry import own_package  # poetry-core is slow to import.

    if not (requested := own_package(project)):
        return lock
    dist = situation.environment.distributions.get(requested.name)
    is_unchanged = project.texts[project.file] == users_part(project.stored[project.file])
    stays = bool(dist and source_folder(dist) == (project.folder, True) and is_unchanged)
    itself = Locked(requested.name, "", requested.location, from_source=True, direct=True, stays=stays, editable=True)
    return replace(lock, packages={**lock.packages, requested.name: itself})


def _no_longer_wanted(lock: Lock, project: Project, situation: Situation, lock_text: str) -> list[str]:
    """The project's packages that `uv sync` would remove. Those that no lock of it ever had are the user's."""
    environment, now = situation.environment, locked_versions(lock_text, project.lock_file).keys()
    # `add` and `fix` leave alone the extras and groups that the user has synced.
    theirs = project.locked.keys() | now if project.is_named else project.locked.keys() - now
    installed = (name for name in environment.distributions if not environment.conda_owns(name))
    return sorted(name for name in installed if name in theirs and name not in lock.packages)


def _with_origins(lock: Lock, solution: Solution, situation: Situation) -> Lock:
    """A vendor's source package needs no compiler, and may bring one. A folder that is installed is uv's to judge."""
    vendors = (solution.packages.index or "").rstrip("/")
    installed = situation.environment.distributions.keys() - solution.packages.replace
    packages = {}
    for name, package in lock.packages.items():
        origin = solution.packages.index if vendors and package.index.rstrip("/") == vendors else None
        packages[name] = replace(package, origin=origin, stays=package.stays or (package.direct and name in installed))
    return replace(lock, packages=packages)
