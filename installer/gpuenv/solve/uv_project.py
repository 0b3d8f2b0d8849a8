"""Solve for a uv project: uv locks a scratch copy that holds gpuenv's edit."""

import re
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import tomlkit

from gpuenv.clients.conda import scratch_python
from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Uv, build_failure, default_index
from gpuenv.clients.workspace import ScratchProject, unreadable
from gpuenv.environment.distributions import name_of
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.uv_lock import selected_packages
from gpuenv.model.builds import Build
from gpuenv.model.lock import Locked
from gpuenv.model.requested import Requested
from gpuenv.privacy import admitted
from gpuenv.progress import Progress
from gpuenv.solve.compiling import Question, Unbuilt, Unsolved, dropped_extras, failure_of
from gpuenv.solve.context import Context
from gpuenv.solve.listings import PrebuiltWheel
from gpuenv.solve.projects.documents import add_marked, drop_requirements, open_documents, texts_of
from gpuenv.solve.projects.editing import edited_texts
from gpuenv.solve.projects.uv import build_as_gpuenv_does, write_group
from gpuenv.solve.solution import Solution
from gpuenv.solve.solving import Solved, Solver
from gpuenv.tomledit import append_table, table_at


class ProjectSolver(Solver):
    def __init__(self, context: Context, folder: Path) -> None:
        super().__init__(context, folder)
        assert context.situation.goal.project
        self._project, self._python = context.situation.goal.project, context.python
        self._unread: dict[str, str] = {}
        """The packages whose setup scripts need a framework that is yet to come, with their versions."""

    def probe(self, solution: Solution, builds: Sequence[Build], prebuilt: Mapping[str, PrebuiltWheel]) -> Solved:
        """The release that the project has locked stays if it can, though another would allow newer packages."""
        locked = {version.partition("+")[0] for version in self._project.locked.get(FRAMEWORK.name, ())}
        if (same := [build for build in builds if build.release in locked]) and len(same) < len(builds):
            try:
                return super().probe(solution, same, prebuilt)
            except Unsolved:
                pass
        return super().probe(solution, builds, prebuilt)

    def _stand_ins(self, solution: Solution, leaving: Container[str]) -> StandIns:
        """What is installed has no say in a project's lock."""
        return self.resolver.stand_ins()

    def _is_read_by_uv(self, requested: Requested) -> bool:
        return bool(requested.origin)

    def _solve(self, solution: Solution, question: Question, stand_ins: StandIns, prebuilt: Collection[str]) -> Solved:
        """For the probe, which locks for this machine alone and is thrown away."""
        project, workload = self._project, solution.workload
        free = {*FRAMEWORK.family, *workload.relaxed, *(workload.left_out or ()), *prebuilt}
        documents = open_documents(project)
        for document in documents.values():
            drop_requirements(document, free)
        write_group(project, documents, question.roots)
        uv = table_at(documents[project.root / "pyproject.toml"], "tool", "uv")
        add_marked(uv, "constraint-dependencies", question.constraints)
        add_marked(uv, "exclude-dependencies", question.excludes)
        markers = self.resolver.target.markers
        here = " and ".join(f"{name} == '{markers[name]}'" for name in ("python_version", "platform_machine"))
        uv["environments"] = [f"sys_platform == 'linux' and {here}"]
        uv.pop("required-environments", None)
        build_as_gpuenv_does(uv, solution)
        try:
            return self._lock(texts_of(project, documents), stand_ins.places())
        except Unbuilt as failure:
            self._build_beside_the_framework(failure)
            return self._solve(solution, question, stand_ins, prebuilt)

    def exactly(self, solution: Solution, prebuilt: Mapping[str, PrebuiltWheel]) -> Solved:
        """With the very edit that will be written, unless only a part of the project is in question."""
        if solution.workload.left_out is not None:
            return super().exactly(solution, prebuilt)
        origins = self._origins_of(solution, prebuilt)
        resolved = {name: replace(p, origin=solution.packages.index) for name, p in self._from_vendor(solution).items()}
        resolved |= {name: Locked(name, str(wheel.version), origin=origins[name]) for name, wheel in prebuilt.items()}
        solved = self._lock_edit(solution, resolved)
        if strays := self._strays(solution, solved, resolved):
            solved = self._lock_edit(solution, resolved | strays)
        return solved

    def _strays(self, solution: Solution, solved: Solved, resolved: Collection[str]) -> dict[str, Locked]:
        """PyPI's builds, where one of the project's own indexes has put its build of the same release first."""
        if FRAMEWORK.name in (*map(name_of, solution.packages.vendor), *resolved) or not self._is_pypis(solution):
            return {}
        tagged = [p for name, p in solved.packages.items() if name in FRAMEWORK.family and "+" in p.version]
        pypi = admitted(default_index(self._prefix, self._environ)) if tagged else ""
        return {p.name: Locked(p.name, p.version.partition("+")[0], origin=pypi) for p in tagged}

    @staticmethod
    def _is_pypis(solution: Solution) -> bool:
        return FRAMEWORK.name in map(name_of, solution.packages.pypi)

    def _lock_edit(self, solution: Solution, resolved: Mapping[str, Locked]) -> Solved:
        try:
            return self._lock(edited_texts(self._project, solution, self._situation, resolved))
        except Unbuilt as failure:
            self._build_beside_the_framework(failure)
            return self._lock_edit(solution, resolved)

    def _lock(self, texts: Mapping[Path, str], links: Sequence[str] = ()) -> Solved:
        project, target = self._project, self.resolver.target
        copy = ScratchProject(project, self._with_unread(texts), self.resolver.folder)
        uv = copy.uv(self._prefix, self._as_activated())
        goal = self._situation.goal
        upgrade = ["--upgrade"] if goal.upgrade else [f"--upgrade-package={name}" for name in goal.upgrade_packages]
        locking = copy.run(uv, "lock", f"--python={self._interpreter}", *upgrade, links=links)
        if "Failed to parse entry" in locking.stderr:
            raise unreadable(project.folder, locking.stderr)
        if not locking.ok:
            raise failure_of(uv, locking)
        syncing, versions = copy.selected(uv, self._interpreter, target.uv_platform)
        if not syncing.ok:
            raise Unsolved(" ".join(syncing.stderr.partition("error: ")[2].split()), output=syncing.stderr)
        lock = copy.read(project.lock_file)
        packages = selected_packages(lock, project, versions, target)
        unread = tuple(map(Requested, self._unread))
        return Solved(packages, unread, bool(unread), dropped_extras(locking), {**texts, project.lock_file: lock})

    def _as_activated(self) -> Mapping[str, str]:
        """A setup script may look for the compiler before it tells its needs."""
        state = self._situation.environment.state
        return state.activation.applied_to(self._environ, self._situation.host.node_order) if state else self._environ

    def _with_unread(self, texts: Mapping[Path, str]) -> Mapping[Path, str]:
        """For a lock that only serves to bring the framework, these packages need nothing else."""
        if not self._unread:
            return texts
        root = self._project.root / "pyproject.toml"
        document = tomlkit.parse(texts[root])
        for name, version in self._unread.items():
            entry = {"name": name, "version": version, "requires-dist": [FRAMEWORK.name]}
            append_table(table_at(document, "tool", "uv"), "dependency-metadata", entry)
        return {**texts, root: tomlkit.dumps(document)}

    def _build_beside_the_framework(self, failure: Unbuilt) -> None:
        """A setup script that imports the framework can run only in the environment, and uv must be told so."""
        name = re.split(r"[ =]", failure.message)[0]
        documents, root = open_documents(self._project), self._project.root / "pyproject.toml"
        listed: Any = table_at(documents[root], "tool", "uv").setdefault("no-build-isolation-package", tomlkit.array())
        is_new = bool(name) and name not in listed and FRAMEWORK.name in failure.output
        if (is_new or name in listed) and self._can_wait_for_the_framework(name):
            self._unread[name] = failure.message.partition("==")[2] or "0"
        elif not (is_new and self._situation.installed):
            raise build_failure(failure.output)
        if is_new:
            listed.append(name)
            self._project = replace(self._project, texts=texts_of(self._project, documents))

    def _can_wait_for_the_framework(self, name: str) -> bool:
        situation = self._situation
        is_coming = not (situation.installed or situation.goal.stack == "installed" or situation.intent.no_framework)
        return is_coming and name not in self._unread

    @cached_property
    def _interpreter(self) -> str:
        """uv locks only with a Python that the project allows, which a new environment may have yet to fetch."""
        prefix, python = self._situation.environment.prefix, self._python
        if prefix.python:
            return str(prefix.interpreter)
        found = python.executable or Uv(self._prefix, self._environ, Progress()).find_python(python.version)
        return found or scratch_python(self.resolver.folder, python.version, self.resolver.target.glibc, self._environ)
