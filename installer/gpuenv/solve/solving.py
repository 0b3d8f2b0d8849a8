"""Resolve one group of options loosely, or one option exactly."""

import contextlib
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.clients.index_settings import users_constraints
from gpuenv.clients.stand_ins import StandIns
from gpuenv.clients.uv import Uv, build_failure
from gpuenv.environment.distributions import follow, matches, name_of
from gpuenv.errors import GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.dating import Cutoffs
from gpuenv.model.lock import Locked
from gpuenv.model.requested import Requested
from gpuenv.privacy import with_login_of, without_login
from gpuenv.progress import Progress
from gpuenv.rules.release_days import day_of_extensions, day_of_release
from gpuenv.solve.all_wheels import sources_for_other_pythons
from gpuenv.solve.binding import Bound
from gpuenv.solve.compiling import Question, Resolution, Resolver, Unbuilt, Unsolved
from gpuenv.solve.context import Context
from gpuenv.solve.dated import DatedResolver
from gpuenv.solve.holding import guarded_names
from gpuenv.solve.listings import PrebuiltWheel
from gpuenv.solve.solution import Solution
from gpuenv.solve.unread import UnreadSources
from gpuenv.solve.users_packages import UsersPackages
from gpuenv.versions import numbers
from gpuenv.wording import some_of

_MOST_UNBUILT = 20
_FIRST_EDITABLE = {"setuptools": "2022-08-31"}
"""Before then it could not build the editable wheel that uv asks for."""


class Solved(NamedTuple):
    packages: dict[str, Locked]
    unread: tuple[Requested, ...]
    needs_framework: bool
    dropped_extras: list[tuple[str, str]]
    project_texts: Mapping[Path, str] = {}
    """A uv project's files as they were locked, and that lock."""
    cutoffs: Cutoffs | None = None


class Solver:
    def __init__(self, context: Context, folder: Path, lists_all: bool = False) -> None:
        """With `lists_all`, a lock also says who requires whom."""
        self._situation, self._lists_all = context.situation, lists_all
        self.resolver = Resolver(context.wheel_target, context.situation.environment.prefix, folder)
        self._prefix, self._environ = context.situation.environment.prefix.path, context.situation.environ
        self._newest: dict[tuple[str, str | None], Locked] = {}
        self._users = UsersPackages(context.situation, self.resolver)
        self._dated = DatedResolver(context.day or "", self._is_of_the_stack)
        self._unbuilt: dict[str, str] = {}
        self._oldest: dict[tuple[str, ...], Collection[Locked]] = {}

    def _is_read_by_uv(self, requested: Requested) -> bool:
        return self._users.is_read_by_uv(requested)

    def _roots(self, solution: Solution) -> list[Requested]:
        return [requested for requested in solution.workload.roots if not self._is_read_by_uv(requested)]

    def probe(self, solution: Solution, builds: Sequence[Build], prebuilt: Mapping[str, PrebuiltWheel]) -> Solved:
        """With the framework free among these builds, each of which is only a stand-in."""
        assert solution.workload
        workload, stand_ins = solution.workload, self._stand_ins(solution, leaving=FRAMEWORK.family)
        for build in builds:
            stand_ins.add(build.package, build.label)
        for (name, version), (oldest, newest) in _companion_spans(builds).items():
            stand_ins.add(name, f"{version}+any", [f"{FRAMEWORK.name}>={oldest},<={newest}"])
        for name, wheel in prebuilt.items():
            stand_ins.add(name, wheel.version.public)
        free = {*FRAMEWORK.family, *prebuilt}
        companions = {name: f"{version}+any" for name, version in builds[0].companions.items()}
        question = Question(
            [
                *(str(replace(w, specifier="") if w.name in prebuilt else w) for w in self._roots(solution)),
                FRAMEWORK.name,
            ],
            [*(line for line in workload.constraints if name_of(line) not in free), self._among(builds)]
            + [f"{name}=={wheel.version.public}" for name, wheel in prebuilt.items()],
            workload.excludes,
            {**workload.preferences, FRAMEWORK.name: builds[0].label, **(companions if workload.day else {})},
        )
        return self._solve(solution, question, stand_ins, prebuilt)

    def _among(self, builds: Sequence[Build]) -> str:
        """A release that is newer than the recipes may come wherever PyPI's newest known one could."""
        backend, recipes = builds[0].runtime.backend, self._situation.recipes
        known = FRAMEWORK.builds(backend, self._situation.target_hosts[0].machine, recipes)
        releases = sorted({build.release for build in builds}, key=numbers)
        limits = [f">={releases[0]}", *(f"!={release}" for release in {build.release for build in known} - {*releases})]
        if not (known[0].on_pypi and known[0] in builds and not self._situation.intent.release):
            limits.append(f"<={releases[-1]}")
        return FRAMEWORK.name + ",".join(limits)

    def exactly(self, solution: Solution, prebuilt: Mapping[str, PrebuiltWheel]) -> Solved:
        """The vendor's part is resolved on the vendor's index alone, and then bound."""
        workload, packages = solution.workload, solution.packages
        stand_ins, vendor = self._stand_ins(solution, leaving=prebuilt), self._from_vendor(solution)
        for url in (*map(_with_its_hash, vendor.values()), *(wheel.url for wheel in prebuilt.values())):
            stand_ins.link(with_login_of(packages.index or "", url))
        bound = self._only_there(vendor) | {name: str(wheel.version) for name, wheel in prebuilt.items()}
        question = Question(
            [*map(str, self._roots(solution)), *_as_these_very_builds(packages.requirements, solution)],
            [*workload.constraints, *packages.constraints, *(f"{name}=={version}" for name, version in bound.items())],
            workload.excludes,
            workload.preferences,
            tells_requirers=self._lists_all and workload.left_out is None,
        )
        solved = self._preferring_wheels(solution, question, stand_ins, prebuilt)
        origins = {name: packages.index for name in vendor if self._is_vendors(vendor[name], solved, bound)}
        return _with_origins(solved, origins | self._origins_of(solution, prebuilt))

    def _preferring_wheels(
        self, solution: Solution, question: Question, stand_ins: StandIns, prebuilt: Collection[str]
    ) -> Solved:
        """uv goes back to an ancient source of one package rather than hold another back a little."""
        solved = self._solve(solution, question, stand_ins, prebuilt)
        if solution.workload.left_out is not None:
            return solved
        settled = {root.name for root in solution.workload.roots if root.specifier.startswith("==")}
        settled |= {choice.distribution for choice in solution.workload.variants}
        settled.update(self._users.bound(solution, besides=prebuilt).requirements)
        free = [package for name, package in solved.packages.items() if name not in settled and not package.index]
        with contextlib.suppress(GpuenvError):
            if names := sources_for_other_pythons(free, self.resolver, self._uv(solution)):
                options = [f"--only-binary={name}" for name in names]
                first = replace(question, roots=[*names, *question.roots], options=options)
                other = self._solve(solution, first, stand_ins, prebuilt)
                return other if _sources_in(other) < _sources_in(solved) else solved
        return solved

    def unlikely_to_build(self, solution: Solution, packages: Iterable[Locked]) -> list[str]:
        """Those that come as source, although they have wheels for other Pythons."""
        with contextlib.suppress(GpuenvError):
            return sources_for_other_pythons(packages, self.resolver, self._uv(solution))
        return []

    def _only_there(self, vendor: Mapping[str, Locked]) -> dict[str, str]:
        """The versions of the vendor's packages for which PyPI's will not do."""
        names = (*FRAMEWORK.family, *self._situation.recipes.names(VENDOR_WHEELS))
        return {name: found.version for name, found in vendor.items() if "+" in found.version or matches(name, names)}

    def stack_alone(self, solution: Solution) -> Solved:
        """The vendor's index serves all that it can, so PyPI need not be reachable where nothing else is missing."""
        packages = solution.packages
        try:
            vendor = {n: replace(p, origin=packages.index) for n, p in self._from_vendor(solution).items()}
        except Unsolved as failure:
            raise cannot_install(packages.vendor, packages.index, failure) from None
        unmet = follow(map(Requirement, packages.pypi), solution.staying, solution.prefix.python or "")[1]
        if not unmet:
            return Solved(vendor, (), False, [])
        stand_ins = self._stand_ins(solution, leaving=vendor)
        for package in vendor.values():
            stand_ins.add(package.name, package.version)
        held = (f"{name}=={version}" for name, version in self._only_there(vendor).items())
        preferences = {**solution.workload.preferences, **{name: found.version for name, found in vendor.items()}}
        question = Question(
            _as_these_very_builds(packages.pypi, solution), [*packages.constraints, *held], (), preferences
        )
        try:
            solved = self._solve(solution, replace(question, tells_requirers=self._lists_all), stand_ins, vendor)
        except Unsolved as failure:
            raise cannot_install(packages.pypi, None, failure) from None
        moved = {n: p for n, p in solved.packages.items() if n not in vendor or vendor[n].version != p.version}
        return solved._replace(packages=vendor | moved)

    @staticmethod
    def _origins_of(solution: Solution, prebuilt: Iterable[str]) -> dict[str, str | None]:
        own = {name: choice.index for choice in solution.workload.variants for name in choice.bound}
        return {name: own.get(name, solution.packages.index) for name in prebuilt}

    @staticmethod
    def _is_vendors(package: Locked, solved: Solved, bound: Container[str]) -> bool:
        found = solved.packages.get(package.name)
        return bool(found and (package.name in bound or without_login(found.url) == package.url))

    def _from_vendor(self, solution: Solution) -> dict[str, Locked]:
        packages, environment = solution.packages, self._situation.environment
        staying = {name: dist for name, dist in environment.distributions.items() if name not in packages.replace}
        if not follow(map(Requirement, packages.vendor), staying, solution.prefix.python or "")[1]:
            return {}
        stand_ins, constraints = self._stand_ins(solution, leaving=()), solution.workload.constraints
        question = Question(
            packages.vendor,
            [*packages.constraints, *(line for line in constraints if name_of(line) in FRAMEWORK.family)],
            preferences={name: dist.version for name, dist in staying.items()},
            links=stand_ins.places(),
            tells_requirers=self._lists_all and not self._situation.requested,
        )
        answer = self.resolver.ask(Uv(self._prefix, self._environ, Progress(), index=packages.index), question)
        return {n: p for n, p in answer.packages.items() if n not in staying or staying[n].version != p.version}

    def newest(self, solution: Solution, requirement: str, python: str | None = None) -> Locked:
        """The newest release that this allows, whatever it needs."""
        if (requirement, python) not in self._newest:
            answer = self.resolver.ask(
                self._uv(solution), Question([requirement], options=["--no-deps"], python=python)
            )
            self._newest[requirement, python] = next(iter(answer.packages.values()))
        return self._newest[requirement, python]

    def newest_wheel(self, solution: Solution, name: str, specifier: str) -> Locked:
        """The same, if it has a wheel. Nothing is built to find that out."""
        question = Question([name + specifier], options=["--no-deps", "--only-binary=:all:"])
        return self.resolver.ask(self._uv(solution), question).packages[name]

    def oldest_wheel(self, solution: Solution, name: str, specifier: str) -> Locked:
        question = Question([name + specifier], options=["--no-deps", "--only-binary=:all:", "--resolution=lowest"])
        return self.resolver.ask(self._uv(solution), question).packages[name]

    def anywhere(self, solution: Solution, name: str) -> Locked | None:
        """A release of it with all its files, for whatever system or Python. None if no index has one."""
        try:
            question = Question([name], options=["--no-deps"], anywhere=True)
            return self.resolver.ask(self._uv(solution), question).packages[name]
        except Unbuilt:
            return Locked(name, "", has_source=True)
        except Unsolved:
            return None

    def newest_of_each(self, solution: Solution, requirements: Sequence[str]) -> dict[str, Locked]:
        """For this Python, whatever else they need."""
        return self.resolver.ask(self._uv(solution), Question(requirements, options=["--no-deps"])).packages

    def _uv(self, solution: Solution) -> Uv:
        return Uv(self._prefix, self._environ, Progress(), sources=solution.workload.sources)

    def _stand_ins(self, solution: Solution, leaving: Container[str]) -> StandIns:
        stand_ins = self.resolver.stand_ins()
        for name, dist in solution.staying.items():
            if name not in leaving:
                stand_ins.add_installed(dist)
        return stand_ins

    def _solve(self, solution: Solution, question: Question, stand_ins: StandIns, prebuilt: Collection[str]) -> Solved:
        """A source package that cannot tell its needs yet gets a stand-in, or is left for the install."""
        bound = self._users.bound(solution, besides=prebuilt)
        unread = UnreadSources(stand_ins, self._compiled(solution, besides=bound.requirements), self._unbuilt)
        question = replace(
            question,
            constraints=[*question.constraints, *unread.pins(), *self._users_constraints()],
            options=[
                *question.options,
                *(f"--only-binary={name}" for name in _never_compiled(self._situation.recipes)),
            ],
        )
        for _ in range(_MOST_UNBUILT):
            roots = [*solution.workload.sources.options, *unread.others(question.roots)]
            try:
                answer, cutoffs = self._as_of_its_day(solution, replace(question, roots=roots), stand_ins, bound)
                packages, places = unread.within(answer.packages), tuple(unread.places)
                return Solved(packages, places, unread.needs_framework, answer.dropped_extras, cutoffs=cutoffs)
            except Unbuilt as failure:
                if failure.message.partition("==")[0] in bound.requirements:
                    raise build_failure(failure.output) from None
                unread.set_aside(failure, solution.workload.roots, lambda found: self._failure_alone(solution, found))
        raise GpuenvError(
            f"over {_MOST_UNBUILT} source packages cannot tell their needs", "Add them in smaller groups."
        )

    def _as_of_its_day(
        self, solution: Solution, question: Question, stand_ins: StandIns, bound: Bound
    ) -> tuple[Resolution, Cutoffs | None]:
        """The GPU stack, and what the user has just typed, are of no day."""
        if not solution.workload.day:
            return self._users.ask(solution, question, stand_ins, bound), None
        known = self._dated.exceptions_for(self._oldest_for_the_stack(solution, question, stand_ins))
        known |= _built_against_a_later_framework(solution, solution.workload.day)
        known |= _for_editable_builds(solution)
        known |= dict.fromkeys((*FRAMEWORK.family, *_of_today(self._situation)), "")
        return self._dated.resolve(lambda part: self._users.ask(solution, part, stand_ins, bound), question, known)

    def _is_of_the_stack(self, name: str) -> bool:
        return matches(name, (*FRAMEWORK.family, *self._situation.recipes.names("gpu-stack")))

    def _oldest_for_the_stack(self, solution: Solution, question: Question, stand_ins: StandIns) -> Collection[Locked]:
        """The oldest releases that its own requirements allow, where the question is about one exact stack."""
        roots = tuple(
            root for root in _as_these_very_builds(solution.packages.requirements, solution) if root in question.roots
        )
        if roots and roots not in self._oldest:
            options = ["--resolution=lowest", "--only-binary=:all:"]
            alone = Question(roots, solution.packages.constraints, links=stand_ins.places(), options=options)
            with contextlib.suppress(GpuenvError):  # They are then found one by one.
                self._oldest[roots] = self.resolver.ask(self._uv(solution), alone).packages.values()
        return self._oldest.get(roots, ())

    def _compiled(self, solution: Solution, besides: Container[str]) -> list[Locked]:
        """The releases of the GPU packages that are to be compiled, whose setup scripts cannot run yet."""
        choices = (c for c in solution.workload.variants if c.compiles and c.distribution not in besides)
        return [self.newest(solution, str(replace(choice.root(()), extras=()))) for choice in choices]

    def _failure_alone(self, solution: Solution, requested: Requested) -> str | None:
        try:
            self.resolver.ask(self._uv(solution), Question([str(requested)], options=["--no-deps"]))
        except Unbuilt as failure:
            return failure.output
        return None

    def _users_constraints(self) -> list[str]:
        return users_constraints(self._prefix, guarded_names(self._situation.recipes), self._environ)


def _built_against_a_later_framework(solution: Solution, day: str) -> dict[str, str]:
    """Where the card needs a framework from after the day, its extensions are those that came with it."""
    build, choices = solution.stack.build, solution.workload.variants
    if not build or day_of_release(build) <= day:
        return {}
    tied = (choice.distribution for choice in choices if choice.requirement.package.extends_framework)
    return dict.fromkeys(tied, day_of_extensions(build))


def _for_editable_builds(solution: Solution) -> dict[str, str]:
    has_editable = any(root.editable for root in solution.workload.roots)
    return _FIRST_EDITABLE if has_editable and (solution.workload.day or "") < min(_FIRST_EDITABLE.values()) else {}


def _of_today(situation: Situation) -> list[str]:
    as_of = situation.intent.as_of
    typed = [] if as_of and as_of.is_named else [r.name for r in situation.requirements if r.is_typed]
    return [*typed, *situation.goal.upgrade_packages]


def _sources_in(solved: Solved) -> set[str]:
    return {name for name, package in solved.packages.items() if package.from_source}


def _with_its_hash(package: Locked) -> str:
    """A link without one would make uv download the file to work it out."""
    return f"{package.url}#{package.hashes[0].replace(':', '=')}" if package.hashes else package.url


def _as_these_very_builds(requirements: Iterable[str], solution: Solution) -> list[str]:
    """`==2.16.0` would also take 2.16.0+cpu from one of the user's further indexes."""
    coming = "|".join(name for name in FRAMEWORK.family if name not in solution.staying)
    return [re.sub(rf"^({coming})==([\d.]+)$", r"\1===\2", requirement) for requirement in requirements]


def _with_origins(solved: Solved, origins: Mapping[str, str | None]) -> Solved:
    theirs = {n: replace(p, origin=origins[n], exact=False) for n, p in solved.packages.items() if n in origins}
    return solved._replace(packages=solved.packages | theirs)


def cannot_install(requirements: Sequence[str], index: str | None, failure: Unsolved) -> GpuenvError:
    """For gpuenv's own pins, which no other choice can replace."""
    return GpuenvError(
        f"cannot install {some_of(requirements, most=8)} from {index or 'PyPI'}:\n  {failure.neutral}",
        "The environment is as it was. Check the names and versions, and that the index answers with packages and not "
        "with a login page. --torch or a recipe (docs/recipes.md) chooses other builds.",
    )


def _companion_spans(builds: Iterable[Build]) -> dict[tuple[str, str], tuple[str, str]]:
    """For each release of a companion, the oldest and newest release of the framework that it goes with."""
    releases: dict[tuple[str, str], list[str]] = {}
    for build in builds:
        for companion in build.companions.items():
            releases.setdefault(companion, []).append(build.release)
    return {companion: (min(own, key=numbers), max(own, key=numbers)) for companion, own in releases.items()}


def _never_compiled(recipes: Recipes) -> list[str]:
    """Packages such as vLLM have a source on PyPI, which is no way out where no wheel fits.

    One whose GPU code comes through an extra is plain Python, and its source will do.
    """
    return [
        distribution
        for distribution, (name, package) in recipes.packages_by_name.items()
        if not any(variant.compiled or variant.variables for variant in package.variants)
        if any(variant.distribution_of(name) == distribution and not variant.sign for variant in package.variants)
    ]
