"""A uv or Poetry project, whose files say what its environment holds."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

OWN_GROUP = "gpuenv"
"""The name of the dependency group and of the indexes that gpuenv writes into a project."""
Tool = Literal["uv", "poetry"]


@dataclass(frozen=True)
class Selection:
    """What is installed beyond the project's dependencies and its default groups."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProjectLink:
    """What an environment remembers of its project. The paths are relative, so the two can move together."""

    folder: str
    """From the environment."""
    way_back: str
    """From the project to the environment. It tells the project's own environment from a copy of it."""
    selection: Selection = field(default_factory=Selection)

    @classmethod
    def between(cls, prefix: Path, project: "Project") -> "ProjectLink":
        prefix = prefix.resolve()
        return cls(os.path.relpath(project.folder, prefix), os.path.relpath(prefix, project.folder), project.selection)

    def folder_of(self, prefix: Path) -> Path | None:
        """None if the project is gone, or is another environment's."""
        folder = (prefix.resolve() / self.folder).resolve()
        is_ours = (folder / self.way_back).resolve() == prefix.resolve()
        return folder if is_ours and os.path.isfile(folder / "pyproject.toml") else None


@dataclass(frozen=True)
class Project:
    tool: Tool
    folder: Path
    root: Path
    """That of its workspace, which holds the lock and the settings."""
    stored: Mapping[Path, str]
    """The lock and each pyproject.toml of the workspace, as they are on disk."""
    texts: Mapping[Path, str]
    """The same, with what this run adds."""
    selection: Selection = field(default_factory=Selection)
    locked: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The versions in its lock, for all systems."""
    is_named: bool = False
    """--project names it, so the environment is to hold what its selection asks for and no more of it."""

    @property
    def file(self) -> Path:
        return self.folder / "pyproject.toml"

    @property
    def lock_file(self) -> Path:
        return self.root / f"{self.tool}.lock"


@dataclass(frozen=True)
class ProjectEdit:
    path: Path
    before: str | None
    """None if the file is new."""
    after: str

    @property
    def is_lock(self) -> bool:
        return self.path.suffix == ".lock"
