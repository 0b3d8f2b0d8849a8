"""Requests in the environment of a uv or Poetry project, whose files must change with it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from gpuenv.environment.distributions import allows, matches, name_of
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from gpuenv.facts.situation import Situation
from gpuenv.inputs.projects import declared, has_given_way, project_around, read_project
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.goal import Goal
from gpuenv.model.problem import Repair
from gpuenv.model.project import Project, ProjectLink, Selection
from gpuenv.model.requested import RequirementSet


def remembered_project(prefix: Path, environ: Mapping[str, str]) -> Project | None:
    """The one that `install --project` was run for."""
    state = read_state(read_prefix(prefix))
    link = state.intent.project if state and state.intent else None
    folder = link.folder_of(prefix) if link else None
    return read_project(folder / "pyproject.toml", link.selection, environ) if link and folder else None


def project_of(prefix: Path, environ: Mapping[str, str]) -> Project | None:
    """The remembered one, else the one whose .venv this is."""
    if project := remembered_project(prefix, environ):
        return project
    folder = project_around(prefix)
    return read_project(folder / "pyproject.toml", Selection(), environ) if folder else None


def in_project(goal: Goal, project: Project, prefix: Path, environ: Mapping[str, str]) -> Goal:
    """The packages that the request names join the project's own, and the request is then for all of those."""
    from gpuenv.inputs.additions import with_additions  # tomlkit is slow to import.

    goal = replace(goal, intent=goal.intent.admitted())  # The project's files may stand for its secrets.
    project = with_additions(project, goal.intent.wanted, prefix, environ)
    intent = replace(goal.intent, wanted=declared(project), project=ProjectLink.between(prefix, project))
    intent = replace(intent, nearest=intent.nearest or has_given_way(project))
    return replace(goal, intent=intent.admitted(), project=project)


def repairing_its_project(situation: Situation, repair: Repair) -> Situation | None:
    """None unless the repair changes packages that the project's next sync would change back."""
    prefix = situation.environment.prefix.path
    changes_packages = repair.build or repair.toolchain or repair.packages or repair.pypi or repair.vendor
    if not (changes_packages or repair.replace) or not (project := project_of(prefix, situation.environ)):
        return None
    new = RequirementSet(tuple(parse_requirement(text) for text in repair.pypi if _is_news(text, project, situation)))
    goal = replace(situation.goal, intent=replace(situation.intent, wanted=new))
    goal = replace(goal, remembered=replace(goal.remembered, wanted=RequirementSet()))
    return replace(situation, goal=in_project(goal, project, prefix, situation.environ))


def _is_news(requirement: str, project: Project, situation: Situation) -> bool:
    """Whether the project's lock lacks it. The GPU stack's own wheels follow from gpuenv's pins."""
    name = name_of(requirement)
    if name in project.locked and matches(name, situation.recipes.names("gpu-stack")):
        return False
    return not any(allows(Requirement(requirement), version) for version in project.locked.get(name, ()))
