"""uv's project commands, on a scratch copy of a project so that the user's files stay as they are."""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpuenv import processes
from gpuenv.clients.project_copies import files_that_uv_reads
from gpuenv.clients.uv import Uv
from gpuenv.errors import Refusal
from gpuenv.journal.snapshots import make_folders
from gpuenv.model.project import Project, Selection
from gpuenv.platform import PLATFORM
from gpuenv.privacy import concealed, revealed, without_credentials
from gpuenv.progress import Progress

_ADDRESS_KEY = re.compile(r'\b((?:url|git) *= *")([^"\n]+)')


def workspace_of(folder: Path, environ: Mapping[str, str]) -> tuple[Path, list[Path]]:
    """The root of the project's workspace, and the folders of its members."""
    uv, answers = Uv.in_project(Path(os.devnull), environ, Progress(), folder), []
    for command in (("workspace", "dir"), ("workspace", "list", "--paths")):
        outcome = uv.run(*command)
        if not outcome.ok:
            raise unreadable(folder, outcome.stderr)
        answers.append([Path(line) for line in outcome.stdout.splitlines()])
    return answers[0][0], answers[1]


def unreadable(folder: Path, said: str) -> Refusal:
    """The refusal for what uv `said` against a project's files."""
    cause = said[max(said.find("error: "), 0) :].removeprefix("error: ").strip()
    return Refusal(without_credentials(f"uv cannot read the project in {folder}: {cause}"), "Correct its files.")


def selection_flags(selection: Selection) -> list[str]:
    return [*(f"--extra={name}" for name in selection.extras), *(f"--group={name}" for name in selection.groups)]


class ScratchProject:
    """The file system as links, in which the project's own files are copies. Relative paths lead where they did."""

    def __init__(self, project: Project, texts: Mapping[Path, str], scratch: Path) -> None:
        self._project, self._top = project, Path(tempfile.mkdtemp(dir=scratch)).resolve()
        self._drive = Path(project.root.anchor)
        if PLATFORM.HAS_LINKS:
            self._link_all_but({*texts, project.lock_file})
        else:
            self._copy(set(files_that_uv_reads(project.root, texts)) - {*texts, project.lock_file})
        for path, text in texts.items():
            shown = text if path == project.lock_file else _ADDRESS_KEY.sub(_with_secret, text)
            make_folders(self.place_of(path).parent)
            self.place_of(path).write_text(shown, encoding="utf-8", newline="")

    def _link_all_but(self, copies: set[Path]) -> None:
        folders = {parent for path in copies for parent in path.parents}
        for folder in sorted(folders):
            self.place_of(folder).mkdir(exist_ok=True)
            with contextlib.suppress(PermissionError):  # A folder may be passed through and not listed.
                for entry in set(folder.iterdir()) - folders - copies:
                    self.place_of(entry).symlink_to(entry)

    def _copy(self, files: Iterable[Path]) -> None:
        for file in files:
            make_folders(self.place_of(file).parent)
            shutil.copyfile(PLATFORM.long_path(file), PLATFORM.long_path(self.place_of(file)))

    def place_of(self, path: Path) -> Path:
        return self._top / path.relative_to(path.anchor)

    def as_real(self, text: str) -> str:
        """With the real paths in place of the copy's."""
        text = text.replace(self._top.as_uri(), self._drive.as_uri().removesuffix("/"))
        return text.replace(str(self._top), self._drive.drive).replace(self._top.as_posix(), self._drive.drive)

    def as_copied(self, line: str) -> str:
        """A requirement that leads to the copy's file or folder, if there is one."""
        inside = line.replace(self._drive.as_uri(), f"{self._top.as_uri()}/", 1)
        url = re.search(r"file:[^\s\[#]+", inside)
        return inside if url and (PLATFORM.HAS_LINKS or os.path.exists(PLATFORM.path_of_url(url[0]))) else line

    def read(self, path: Path) -> str:
        """One of the copies, fit to be written back."""
        text = self.as_real(self.place_of(path).read_text(encoding="utf-8"))
        return concealed(text, besides="".join(self._project.stored.values()))

    def uv(self, prefix: Path, environ: Mapping[str, str]) -> Uv:
        return Uv.in_project(prefix, environ, Progress(), self.place_of(self._project.folder))

    def run(self, uv: Uv, *arguments: str | Path, links: Sequence[str] = ()) -> processes.Outcome:
        outcome = uv.run(*arguments, links=links)
        return outcome._replace(stderr=self.as_real(outcome.stderr))

    def selected(self, uv: Uv, python: str, platform: str) -> tuple[processes.Outcome, dict[str, str]]:
        """The versions that `uv sync` would install from the copy's lock into an empty environment."""
        uv.variables["UV_PROJECT_ENVIRONMENT"] = str(self._top / "unmade")
        outcome = self.run(
            uv,
            *("sync", "--frozen", "--dry-run", "--output-format=json", f"--python={python}"),
            *(f"--python-platform={platform}", *selection_flags(self._project.selection)),
        )
        changes = json.loads(outcome.stdout)["sync"]["changes"] if outcome.ok else ()
        return outcome, {change["name"]: change.get("version") or "" for change in changes}


def _with_secret(found: re.Match[str]) -> str:
    return found[1] + (found[2] if "${PROJECT_ROOT}" in found[2] else revealed(found[2]))


def with_requirements(
    project: Project, lines: Iterable[str], prefix: Path, environ: Mapping[str, str], options: Sequence[str] = ()
) -> str:
    """The project's file after `uv add`, which knows how to write each kind of requirement."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-project-") as scratch:
        copy, listing = ScratchProject(project, project.texts, Path(scratch)), Path(scratch, "requirements.txt")
        listing.write_text("".join(f"{line}\n" for line in map(copy.as_copied, lines)), encoding="utf-8")
        python = own if (own := PLATFORM.LAYOUT.program(prefix, "python")).exists() else sys.executable
        uv = copy.uv(prefix, environ)
        outcome = copy.run(uv, "add", "--frozen", "--no-workspace", f"--python={python}", "-r", listing, *options)
        if not outcome.ok:
            raise uv.explain(outcome, f"cannot add to {project.file}")
        return copy.read(project.file)
