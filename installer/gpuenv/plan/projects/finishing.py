"""What a plan gains from being for a project: the edits, the project itself, and what its lock no longer has."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv.environment.distributions import Distribution, location_of, source_folder
from gpuenv.facts.situation import Situation
from gpuenv.inputs.projects import declared, locked_versions, users_part
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.project import Project
from gpuenv.plan.intent import storable
from gpuenv.plan.model import Plan
from gpuenv.privacy import needed_variables


def with_project(plan: Plan, situation: Situation, locked_texts: Mapping[Path, str]) -> Plan:
    """`locked_texts` are the files that uv has locked, if it has."""
    if not (project := situation.request.project):
        return plan
    from gpuenv.plan.projects.documents import edits_for  # tomlkit is slow to import.
    from gpuenv.plan.projects.editing import edited_texts

    texts = locked_texts or edited_texts(project, plan, situation, plan.lock.packages if plan.lock else {})
    plan = _warned_of_secrets(replace(plan, project=project, project_edits=edits_for(project, texts)), project)
    plan = _remembering(plan, replace(project, texts={path: users_part(text) for path, text in texts.items()}))
    if not plan.lock:
        return plan
    if project.tool == "poetry":
        return _reminded_to_lock(replace(plan, lock=_with_itself(_with_staying(plan, situation), project, situation)))
    leaving = _no_longer_wanted(plan.lock, project, situation, texts[project.lock_file])
    packages = replace(plan.packages, replace=tuple(dict.fromkeys((*plan.packages.replace, *leaving))))
    return replace(plan, packages=packages, lock=_with_origins(plan.lock, plan, situation))


def _remembering(plan: Plan, edited: Project) -> Plan:
    """The environment remembers what the files say after the edit, which is what the next run reads."""
    if not plan.state.intent:
        return plan
    intent = storable(replace(plan.state.intent, wanted=declared(edited)).admitted())
    return replace(plan, state=replace(plan.state, intent=intent))


def _warned_of_secrets(plan: Plan, project: Project) -> Plan:
    written = "".join(edit.after for edit in plan.project_edits if not edit.is_lock)
    new = needed_variables(written) - needed_variables("".join(project.stored.values()))
    warnings = [
        f"a secret in an address is written as ${{{name}}}. gpuenv fills that in and {project.tool} cannot, so "
        f"use `gpuenv install --project` where {project.tool} would have to download from there"
        for name in sorted(new)
    ]
    return replace(plan, notes=plan.notes._replace(warnings=(*plan.notes.warnings, *warnings)))


def _reminded_to_lock(plan: Plan) -> Plan:
    """Only Poetry can write poetry.lock. It refuses to install from one that is older than its project."""
    if all(edit.after == edit.before for edit in plan.project_edits):
        return plan
    warnings = (*plan.notes.warnings, "run `poetry lock` next, which takes this edit into poetry.lock")
    return replace(plan, notes=plan.notes._replace(warnings=warnings))


def _with_staying(plan: Plan, situation: Situation) -> Lock:
    """As Poetry has it, a file, folder or commit that is installed at its version stays."""
    assert plan.lock
    installed = {n: d for n, d in situation.environment.distributions.items() if n not in plan.packages.replace}
    packages = dict(plan.lock.packages)
    for name in () if situation.request.upgrade else packages.keys() & installed.keys():
        if packages[name].direct and _came_from(installed[name], packages[name]):
            packages[name] = replace(packages[name], stays=True)
    return replace(plan.lock, packages=packages)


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

    if not (wish := own_package(project)):
        return lock
    dist = situation.environment.distributions.get(wish.name)
    is_unchanged = project.texts[project.file] == users_part(project.stored[project.file])
    stays = bool(dist and source_folder(dist) == (project.folder, True) and is_unchanged)
    itself = Locked(wish.name, "", wish.location, from_source=True, direct=True, stays=stays, editable=True)
    return replace(lock, packages={**lock.packages, wish.name: itself})


def _no_longer_wanted(lock: Lock, project: Project, situation: Situation, lock_text: str) -> list[str]:
    """The project's packages that `uv sync` would remove. Those that no lock of it ever had are the user's."""
    environment, now = situation.environment, locked_versions(lock_text, project.lock_file).keys()
    # `add` and `fix` leave alone the extras and groups that the user has synced.
    theirs = project.locked.keys() | now if project.is_named else project.locked.keys() - now
    installed = (name for name in environment.distributions if not environment.conda_owns(name))
    return sorted(name for name in installed if name in theirs and name not in lock.packages)


def _with_origins(lock: Lock, plan: Plan, situation: Situation) -> Lock:
    """A vendor's source package needs no compiler, and may bring one. A folder that is installed is uv's to judge."""
    vendors = (plan.packages.index or "").rstrip("/")
    installed = situation.environment.distributions.keys() - plan.packages.replace
    packages = {}
    for name, package in lock.packages.items():
        origin = plan.packages.index if vendors and package.index.rstrip("/") == vendors else None
        packages[name] = replace(package, origin=origin, stays=package.stays or (package.direct and name in installed))
    return replace(lock, packages=packages)
