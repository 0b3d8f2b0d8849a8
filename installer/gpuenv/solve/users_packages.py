"""Ask uv about the user's own packages, from the indexes that their files allow."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Unreachable, Uv
from gpuenv.clients.workspace import ScratchProject
from gpuenv.errors import GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.project import Project
from gpuenv.model.requested import DEFAULT_INDEX, Requested, RequirementSet
from gpuenv.privacy import admitted, revealed, with_login_of, without_login
from gpuenv.progress import Progress
from gpuenv.rules.indexes import is_vendors
from gpuenv.rules.ranges import could_meet, within
from gpuenv.solve.binding import Bound, binding_to
from gpuenv.solve.compiling import Question, Resolution, Resolver, Unsolved
from gpuenv.solve.solution import Solution
from gpuenv.versions import numbers


class UsersPackages:
    def __init__(self, situation: Situation, resolver: Resolver) -> None:
        self._situation, self._resolver = situation, resolver
        self._offline = False
        self._project: Project | None = None
        if file := situation.intent.wanted.project_file:
            from gpuenv.inputs.projects import read_project

            self._project = read_project(Path(file), situation.goal.selection, situation.environ)

    def is_read_by_uv(self, requested: Requested) -> bool:
        """Whether it is in a pyproject.toml that uv is given whole."""
        return bool(self._project and requested.origin and Path(requested.origin) in self._project.texts)

    def bound(self, solution: Solution, besides: Collection[str]) -> Bound:
        theirs = (requested.name for requested in solution.workload.roots if self.is_read_by_uv(requested))
        return Bound(self._situation, solution, self._resolver.target, {*besides, *theirs})

    def ask(self, solution: Solution, question: Question, stand_ins: StandIns, bound: Bound) -> Resolution:
        """A bound package that is installed stays if it can."""
        if staying := bound.staying():
            with contextlib.suppress(Unsolved):
                return self._bound_by(solution, question, stand_ins, bound, staying)
        return self._bound_by(solution, question, stand_ins, bound, ())

    def _bound_by(
        self, solution: Solution, question: Question, stand_ins: StandIns, bound: Bound, staying: Collection[str]
    ) -> Resolution:
        bindings = bound.bindings(stand_ins, staying)
        question = replace(question, bindings=bindings, links=stand_ins.places())
        left_out = self._left_out()
        question = self._as_poetry_would_lock(solution, question, left_out, stand_ins)
        answer = self._within_ranges(solution, question)
        # Where another package needs one of these, the source that the project gives it holds all the same.
        arriving = self._arriving(answer.packages)
        if places := {
            requested.name: requested.index for requested in left_out if requested.index and requested.name in arriving
        }:
            answer = _placed(self._within_ranges(solution, self._with_places(question, places)), places)
        return answer._replace(packages=answer.packages | bound.exactly(answer.packages.values()))

    def _left_out(self) -> list[Requested]:
        """What a Poetry project asks for in its other groups and extras and on other systems, but for GPU packages."""
        recipes, project = self._situation.recipes, self._situation.goal.project
        if not project or project.tool != "poetry":
            return []
        from gpuenv.inputs.poetry import left_out  # poetry-core is slow to import.

        own = {*FRAMEWORK.family, *recipes.packages_by_name}
        requirements = (requested.with_addresses(admitted) for requested in left_out(project, self._resolver.target))
        return [
            requested
            for requested in requirements
            if requested.name not in own and not is_vendors(requested.index, recipes)
        ]

    def _as_poetry_would_lock(
        self, solution: Solution, question: Question, left_out: Sequence[Requested], stand_ins: StandIns
    ) -> Question:
        """Poetry locks all groups, extras and systems together, so the releases that suit them all are preferred."""
        others = [requested for requested in left_out if requested.index or requested.name not in question.preferences]
        places = {requested.name: requested.index for requested in others if requested.index}
        with contextlib.suppress(GpuenvError):  # One of them may have nothing for this machine.
            if others:
                whole = self._with_places(replace(question, roots=[*question.roots, *map(str, others)]), places)
                packages = self._within_ranges(solution, whole).packages
                for name, index in places.items():
                    stand_ins.link(with_login_of(index, packages[name].url))
                versions = {name: package.version for name, package in packages.items()}
                return replace(question, preferences={**versions, **question.preferences}, links=stand_ins.places())
        return question

    def _with_places(self, question: Question, places: Mapping[str, str]) -> Question:
        """With these packages bound to these indexes, unless they are bound already."""
        bindings = {name: binding_to(index, self._situation) for name, index in places.items()}
        return replace(question, bindings={**bindings, **question.bindings})

    def _arriving(self, packages: Mapping[str, Locked]) -> dict[str, str]:
        """The versions that are not installed yet, but for the framework's."""
        installed = {name: dist.version for name, dist in self._situation.environment.visible.items()}
        return {
            n: p.version for n, p in packages.items() if installed.get(n) != p.version and n not in FRAMEWORK.family
        }

    def _within_ranges(self, solution: Solution, question: Question) -> Resolution:
        """uv knows no "or" of ranges. It is given their span, and asked again for a version in a gap."""
        wanted = self._situation.intent.wanted
        unions = [
            w for w in (*wanted.requirements, *wanted.constraints) if w.ranges and self._resolver.target.meets(w.marker)
        ]
        while True:
            answer = self._with_fallbacks(solution, question)
            if not (gaps := list(_gaps(unions, answer.packages))):
                return answer
            question = replace(question, constraints=[*question.constraints, *gaps])

    def _with_fallbacks(self, solution: Solution, question: Question) -> Resolution:
        """Poetry takes the best release on any primary source, and asks a supplemental one only if they have none.

        uv can do either, but not both. So it first tells which packages need a supplemental source.
        """
        sources = solution.workload.sources
        if not (sources.merges_indexes and (*sources.fallback_indexes, *sources.extra_indexes)):
            return self._ask(solution, sources, question)
        has_both = bool(sources.fallback_indexes and sources.extra_indexes)
        first = self._ask(solution, sources, replace(question, tells_indexes=has_both))
        free = {name: package for name, package in first.packages.items() if name not in question.bindings}
        places = _from_fallbacks(free, sources) | self._locked_places(free)
        if not (places or has_both):
            return first
        merged = replace(sources, fallback_indexes=()) if has_both else sources
        return _placed(self._ask(solution, merged, self._with_places(question, places)), places)

    def _locked_places(self, packages: Mapping[str, Locked]) -> dict[str, str]:
        """A release in poetry.lock comes from the source that it was locked from, whichever other has it by now."""
        arriving = self._arriving(packages)
        return {
            requested.name: requested.index
            for requested in self._situation.intent.wanted.preferred
            if requested.specifier == f"=={arriving.get(requested.name)}" and self._may_bind(requested)
        }

    def _may_bind(self, requested: Requested) -> bool:
        is_here = self._resolver.target.meets(requested.marker)
        return bool(requested.index) and is_here and not is_vendors(requested.index, self._situation.recipes)

    def _ask(self, solution: Solution, sources: RequirementSet, question: Question) -> Resolution:
        """What is installed or local resolves with no network."""
        offline = replace(question, options=[*question.options, "--no-index"])
        try:
            return self._once(solution, sources, offline if self._offline else question)
        except Unreachable as error:
            with contextlib.suppress(GpuenvError):
                answer, self._offline = self._once(solution, sources, offline), True
                return answer
            raise error

    def _once(self, solution: Solution, sources: RequirementSet, question: Question) -> Resolution:
        situation, project = self._situation, self._project
        if not project:
            return self._resolver.ask(
                Uv(solution.prefix.path, situation.environ, Progress(), sources=sources), question
            )
        copy = ScratchProject(project, self._left_to_uv(project, solution), self._resolver.folder)
        uv = Uv(
            solution.prefix.path, situation.environ, Progress(), sources=sources, folder=copy.place_of(project.folder)
        )
        options = [copy.place_of(project.file), *question.options]
        options += (f"--extra={name}" for name in project.selection.extras)
        options += (f"--group={name}" for name in project.selection.groups)
        try:
            answer = self._resolver.ask(uv, replace(question, options=options, tells_indexes=True))
        except GpuenvError as error:
            error.message, error.output = copy.as_real(error.message), copy.as_real(error.output)
            raise
        real = (replace(p, url=copy.as_real(p.url), index=copy.as_real(p.index)) for p in answer.packages.values())
        return answer._replace(packages={p.name: replace(p, exact=not p.direct) for p in real})

    def _left_to_uv(self, project: Project, solution: Solution) -> dict[Path, str]:
        """Its files without the GPU packages that gpuenv chooses, and without the vendors' indexes."""
        from gpuenv.solve.projects.documents import drop_requirements, open_documents, texts_of

        wanted, roots = self._situation.intent.wanted, solution.workload.roots
        taken_over = {w.name for w in wanted.requirements if self.is_read_by_uv(w)} - {
            w.name for w in roots if w.origin
        }
        documents = open_documents(project)
        for document in documents.values():
            drop_requirements(document, taken_over | {*solution.workload.relaxed})
            for index in document.get("tool", {}).get("uv", {}).get("index", ()):
                if is_vendors(index["url"], self._situation.recipes):
                    index.update(explicit=True, default=False, name=index.get("name", "vendor"))
        return texts_of(project, documents)


def _placed(answer: Resolution, places: Mapping[str, str]) -> Resolution:
    """These packages are to be installed as the very files that their indexes gave."""
    exact = {
        name: replace(answer.packages[name], index="" if index == DEFAULT_INDEX else index, exact=True)
        for name, index in places.items()
    }
    return answer._replace(packages=answer.packages | exact)


def _from_fallbacks(packages: Mapping[str, Locked], sources: RequirementSet) -> dict[str, str]:
    """The packages that a supplemental source serves, each with that source."""
    if not any(package.index for package in packages.values()):
        return {}
    fallbacks = {without_login(revealed(url)).rstrip("/"): url for url in sources.fallback_indexes}
    return {name: url for name, p in packages.items() if (url := fallbacks.get(p.index.rstrip("/")))}


def _gaps(unions: Collection[Requested], packages: Mapping[str, Locked]) -> Iterator[str]:
    """For each version that lies in none of its ranges, a constraint against the widest series that does not."""
    for requested in (requested for requested in unions if requested.name in packages):
        version = packages[requested.name].version
        if any(within(version, allowed) for allowed in requested.ranges):
            continue
        series = (".".join(map(str, numbers(version)[:length])) + ".*" for length in (1, 2))
        outside = (s for s in series if not any(could_meet(f"=={s}", allowed) for allowed in requested.ranges))
        yield f"{requested.name}!={next(outside, version)}"
