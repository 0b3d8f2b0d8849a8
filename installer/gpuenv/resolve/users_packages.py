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
from gpuenv.model.wishes import DEFAULT_INDEX, Wanted, Wish
from gpuenv.plan.model import NOTHING_NAMED, Plan
from gpuenv.plan.options import is_vendors
from gpuenv.privacy import admitted, revealed, with_login_of, without_login
from gpuenv.progress import Progress
from gpuenv.resolve.binding import Bound, binding_to
from gpuenv.resolve.compiling import Question, Resolution, Resolver, Unsolved
from gpuenv.rules.ranges import could_meet, within
from gpuenv.versions import numbers


class UsersPackages:
    def __init__(self, situation: Situation, resolver: Resolver) -> None:
        self._situation, self._resolver = situation, resolver
        self._offline = False
        self._project: Project | None = None
        if file := situation.intent.wanted.project_file:
            from gpuenv.inputs.projects import read_project

            self._project = read_project(Path(file), situation.request.selection, situation.environ)

    def is_read_by_uv(self, wish: Wish) -> bool:
        """Whether it is in a pyproject.toml that uv is given whole."""
        return bool(self._project and wish.origin and Path(wish.origin) in self._project.texts)

    def bound(self, plan: Plan, besides: Collection[str]) -> Bound:
        theirs = (wish.name for wish in (plan.workload or NOTHING_NAMED).roots if self.is_read_by_uv(wish))
        return Bound(self._situation, plan, self._resolver.target, {*besides, *theirs})

    def ask(self, plan: Plan, question: Question, stand_ins: StandIns, bound: Bound) -> Resolution:
        """A bound package that is installed stays if it can."""
        if staying := bound.staying():
            with contextlib.suppress(Unsolved):
                return self._bound_by(plan, question, stand_ins, bound, staying)
        return self._bound_by(plan, question, stand_ins, bound, ())

    def _bound_by(
        self, plan: Plan, question: Question, stand_ins: StandIns, bound: Bound, staying: Collection[str]
    ) -> Resolution:
        bindings = bound.bindings(stand_ins, staying)
        question = replace(question, bindings=bindings, links=stand_ins.places())
        left_out = self._left_out()
        question = self._as_poetry_would_lock(plan, question, left_out, stand_ins)
        answer = self._within_ranges(plan, question)
        # Where another package needs one of these, the source that the project gives it holds all the same.
        arriving = self._arriving(answer.packages)
        if places := {wish.name: wish.index for wish in left_out if wish.index and wish.name in arriving}:
            answer = _placed(self._within_ranges(plan, self._with_places(question, places)), places)
        return answer._replace(packages=answer.packages | bound.exactly(answer.packages.values()))

    def _left_out(self) -> list[Wish]:
        """What a Poetry project asks for in its other groups and extras and on other systems, but for GPU packages."""
        recipes, project = self._situation.recipes, self._situation.request.project
        if not project or project.tool != "poetry":
            return []
        from gpuenv.inputs.poetry import left_out  # poetry-core is slow to import.

        own = {*FRAMEWORK.family, *recipes.packages_by_name}
        wishes = (wish.with_addresses(admitted) for wish in left_out(project, self._resolver.target))
        return [wish for wish in wishes if wish.name not in own and not is_vendors(wish.index, recipes)]

    def _as_poetry_would_lock(
        self, plan: Plan, question: Question, left_out: Sequence[Wish], stand_ins: StandIns
    ) -> Question:
        """Poetry locks all groups, extras and systems together, so the releases that suit them all are preferred."""
        others = [wish for wish in left_out if wish.index or wish.name not in question.preferences]
        places = {wish.name: wish.index for wish in others if wish.index}
        with contextlib.suppress(GpuenvError):  # One of them may have nothing for this machine.
            if others:
                whole = self._with_places(replace(question, roots=[*question.roots, *map(str, others)]), places)
                packages = self._within_ranges(plan, whole).packages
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

    def _within_ranges(self, plan: Plan, question: Question) -> Resolution:
        """uv knows no "or" of ranges. It is given their span, and asked again for a version in a gap."""
        wanted = self._situation.intent.wanted
        unions = [
            w for w in (*wanted.wishes, *wanted.constraints) if w.ranges and self._resolver.target.meets(w.marker)
        ]
        while True:
            answer = self._with_fallbacks(plan, question)
            if not (gaps := list(_gaps(unions, answer.packages))):
                return answer
            question = replace(question, constraints=[*question.constraints, *gaps])

    def _with_fallbacks(self, plan: Plan, question: Question) -> Resolution:
        """Poetry takes the best release on any primary source, and asks a supplemental one only if they have none.

        uv can do either, but not both. So it first tells which packages need a supplemental source.
        """
        sources = (plan.workload or NOTHING_NAMED).sources
        if not (sources.merges_indexes and (*sources.fallback_indexes, *sources.extra_indexes)):
            return self._ask(plan, sources, question)
        has_both = bool(sources.fallback_indexes and sources.extra_indexes)
        first = self._ask(plan, sources, replace(question, tells_indexes=has_both))
        free = {name: package for name, package in first.packages.items() if name not in question.bindings}
        places = _from_fallbacks(free, sources) | self._locked_places(free)
        if not (places or has_both):
            return first
        merged = replace(sources, fallback_indexes=()) if has_both else sources
        return _placed(self._ask(plan, merged, self._with_places(question, places)), places)

    def _locked_places(self, packages: Mapping[str, Locked]) -> dict[str, str]:
        """A release in poetry.lock comes from the source that it was locked from, whichever other has it by now."""
        arriving = self._arriving(packages)
        return {
            wish.name: wish.index
            for wish in self._situation.intent.wanted.preferred
            if wish.specifier == f"=={arriving.get(wish.name)}" and self._may_bind(wish)
        }

    def _may_bind(self, wish: Wish) -> bool:
        is_here = self._resolver.target.meets(wish.marker)
        return bool(wish.index) and is_here and not is_vendors(wish.index, self._situation.recipes)

    def _ask(self, plan: Plan, sources: Wanted, question: Question) -> Resolution:
        """What is installed or local resolves with no network."""
        offline = replace(question, options=[*question.options, "--no-index"])
        try:
            return self._once(plan, sources, offline if self._offline else question)
        except Unreachable as error:
            with contextlib.suppress(GpuenvError):
                answer, self._offline = self._once(plan, sources, offline), True
                return answer
            raise error

    def _once(self, plan: Plan, sources: Wanted, question: Question) -> Resolution:
        situation, project = self._situation, self._project
        if not project:
            return self._resolver.ask(Uv(plan.prefix.path, situation.environ, Progress(), sources=sources), question)
        copy = ScratchProject(project, self._left_to_uv(project, plan), self._resolver.folder)
        uv = Uv(plan.prefix.path, situation.environ, Progress(), sources=sources, folder=copy.place_of(project.folder))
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

    def _left_to_uv(self, project: Project, plan: Plan) -> dict[Path, str]:
        """Its files without the GPU packages that gpuenv chooses, and without the vendors' indexes."""
        from gpuenv.plan.projects.documents import drop_requirements, open_documents, texts_of

        wanted, roots = self._situation.intent.wanted, (plan.workload or NOTHING_NAMED).roots
        taken_over = {w.name for w in wanted.wishes if self.is_read_by_uv(w)} - {w.name for w in roots if w.origin}
        documents = open_documents(project)
        for document in documents.values():
            drop_requirements(document, taken_over | {*(plan.workload or NOTHING_NAMED).relaxed})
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


def _from_fallbacks(packages: Mapping[str, Locked], sources: Wanted) -> dict[str, str]:
    """The packages that a supplemental source serves, each with that source."""
    if not any(package.index for package in packages.values()):
        return {}
    fallbacks = {without_login(revealed(url)).rstrip("/"): url for url in sources.fallback_indexes}
    return {name: url for name, p in packages.items() if (url := fallbacks.get(p.index.rstrip("/")))}


def _gaps(unions: Collection[Wish], packages: Mapping[str, Locked]) -> Iterator[str]:
    """For each version that lies in none of its ranges, a constraint against the widest series that does not."""
    for wish in (wish for wish in unions if wish.name in packages):
        version = packages[wish.name].version
        if any(within(version, allowed) for allowed in wish.ranges):
            continue
        series = (".".join(map(str, numbers(version)[:length])) + ".*" for length in (1, 2))
        outside = (s for s in series if not any(could_meet(f"=={s}", allowed) for allowed in wish.ranges))
        yield f"{wish.name}!={next(outside, version)}"
