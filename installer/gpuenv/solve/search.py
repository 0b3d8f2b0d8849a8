"""Try the ranked candidates until one resolves, finding out on the way what the packages bring with them."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from gpuenv.errors import Conflict, GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.requested import Requested
from gpuenv.progress import SILENT, Progress
from gpuenv.solve.arrivals import fails_for_want_of_the_framework, with_arrivals, with_release
from gpuenv.solve.candidates import Candidate, rank_candidates
from gpuenv.solve.compiling import Resolver, Unsolved
from gpuenv.solve.conclusion import conclude, with_carrying_index, with_lock
from gpuenv.solve.conflicts import Failure, ceilings_for, find_culprits, has_own_floors, refusal_for
from gpuenv.solve.context import Context, Discoveries, Loosening, settle
from gpuenv.solve.drafting import draft
from gpuenv.solve.evidence.examining import Examiner, is_undescribed, takes_evidence
from gpuenv.solve.evidence.libraries import lacking
from gpuenv.solve.evidence.studies import without_insisting
from gpuenv.solve.freshness import floors_for, may_be_held_back, sets_a_package_back
from gpuenv.solve.listed_builds import best_listed
from gpuenv.solve.listings import PrebuiltWheel
from gpuenv.solve.loosening import loosenable, to_later_releases
from gpuenv.solve.nearest import for_want_of_wheels, is_of_the_moved_framework, pin_in_the_way, ways_to_yield
from gpuenv.solve.newer_builds import named_and_newer, successor
from gpuenv.solve.prebuilt import PrebuiltWheels
from gpuenv.solve.projects.finishing import with_project
from gpuenv.solve.pythons import fitted_to_the_list, with_older_pythons
from gpuenv.solve.solution import Solution
from gpuenv.solve.solving import Solved, Solver

Depth = Literal["offline", "resolved", "listed"]
"""How far a solve goes: it asks no index; it asks as much as choosing takes; or it lists every package."""
_MOST_FAILURES = 8
_MOST_PASSED_OVER = 2


def solve(situation: Situation, depth: Depth, progress: Progress = SILENT) -> Solution:
    """The best solution for the situation's goal. Where no package has a say, the indexes have little in the choice."""
    context = settle(situation)
    if depth == "offline":
        return _finished(_without_an_index(context, Discoveries(), reads_listings=False), depth)
    if situation.requested:
        context = fitted_to_the_list(context, progress)
        if context.day:
            progress.step(f"Choosing among the releases of {context.day}")
    try:
        return _with_an_index(context, depth, progress)
    except Conflict as conflict:
        for older in with_older_pythons(context, conflict):
            with contextlib.suppress(GpuenvError):
                return _with_an_index(older, depth, progress)
        raise


def _with_an_index(context: Context, depth: Depth, progress: Progress) -> Solution:
    with tempfile.TemporaryDirectory(prefix="gpuenv-resolve-") as folder:
        if not context.situation.requested:
            return _finished(_with_newer_builds(context, Path(folder), partial(_without_an_index, context)), depth)
        search = _Search(context, Path(folder), depth == "listed", progress)
        return _with_newer_builds(context, Path(folder), search.best)


def _with_newer_builds(context: Context, folder: Path, best: Callable[[Discoveries], Solution]) -> Solution:
    """Choose once more where an index has a release of the framework that the recipes lack."""
    prefix = context.situation.environment.prefix
    try:
        solution = best(Discoveries())
    except Conflict:
        if not (named := named_and_newer(context, Resolver(context.wheel_target, prefix, folder))):
            raise
        return best(Discoveries(builds=(named,)))
    if not (newer := successor(solution, Resolver(solution.context.wheel_target, prefix, folder))):
        return solution
    try:
        other = best(Discoveries(builds=(newer,)))
    except GpuenvError:
        return solution
    return solution if solution.lock and sets_a_package_back(solution, other) else other


def _finished(solution: Solution, depth: Depth) -> Solution:
    solution = with_project(solution, solution.context.situation, {})
    return locked(solution, lists_all=True) if depth == "listed" else solution


def _without_an_index(context: Context, known: Discoveries, reads_listings: bool = True) -> Solution:
    """Only a project's lock can tell here that some package depends on the framework."""
    project = context.goal.project
    if project and FRAMEWORK.name in project.locked and not context.goal.intent.no_framework:
        known = replace(known, arriving=frozenset([FRAMEWORK.name]))

    def best(found: Discoveries) -> Solution:
        return draft(rank_candidates(context, found)[0], found)

    solution = best_listed(context, known, best) if reads_listings else best(known)
    may_need_it = any(is_undescribed(requested.name, context) for requested in context.situation.requirements)
    if solution.build or not may_need_it or context.goal.minimal or context.goal.intent.no_framework:
        return solution
    reason = f"{FRAMEWORK.name} comes too if a package needs it, which --resolve finds out"
    return replace(solution, notes=solution.notes._replace(reasons=(*solution.notes.reasons, reason)))


def locked(solution: Solution, lists_all: bool = False) -> Solution:
    """Lock a solution in which no package had a say. There is nothing else to try, so a failure is final."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-resolve-") as folder:
        return with_lock(solution, Solver(solution.context, Path(folder), lists_all).stack_alone(solution))


class _Search:
    def __init__(self, context: Context, folder: Path, lists_all: bool, progress: Progress) -> None:
        self._context, self._folder, self._lists_all, self._progress = context, folder, lists_all, progress
        self._examiners: dict[str, Examiner] = {}
        self._discoveries = Discoveries()
        self._prebuilt = PrebuiltWheels(context.situation, folder)
        self._solvers: dict[str, Solver] = {}
        self._failures: dict[tuple[object, ...], Failure] = {}
        self._probed: dict[frozenset[str], str] = {}
        self._tried: set[tuple[str, str | None]] = set()
        self._has_checked_wheels = False
        self._nearest_refusal: Callable[[], GpuenvError] | None = None

    def best(self, known: Discoveries) -> Solution:
        self._nearest_refusal = None
        self._start_over(replace(self._discoveries, builds=known.builds, floors=()))
        return self._with_newest_packages(self.run())

    def run(self, explains: bool = True) -> Solution:
        """Without `explains`, a failure is not traced to its culprits."""
        while True:
            every = self._ranked()
            ranked = list(filter(self._is_open, every))
            if not ranked:
                self._give_way_or_refuse(explains)
            elif ranked[0].cost.harms > every[0].cost.harms and self._lowered_own_floors():
                continue
            elif solution := self._try_group([found for found in ranked if found.group == ranked[0].group]):
                return solution

    def _ranked(self) -> list[Candidate]:
        while True:
            try:
                return rank_candidates(self._context, self._discoveries)
            except Conflict as conflict:
                pin = loosenable(conflict.culprits, self._context) if self._context.situation.intent.nearest else None
                later = pin and to_later_releases(pin, "no build of that release fits this machine")
                if not pin or not later or not self._loosened(pin, [later]):
                    raise

    def _loosened(self, pin: Requested, ways: Iterable[Loosening]) -> bool:
        """Take the first way that has not been tried."""
        for way in ways:
            if (pin.name, way.specifier) not in self._tried:
                self._tried.add((pin.name, way.specifier))
                self._loosen({pin.name: way})
                return True
        return False

    def _loosen(self, pins: Mapping[str, Loosening]) -> None:
        self._start_over(replace(self._discoveries, loosened={**self._discoveries.loosened, **pins}))

    def _loosened_for_wheels(self, solution: Solution) -> bool:
        """Once, when the Python is known."""
        context = solution.context
        if self._has_checked_wheels or not context.situation.intent.nearest or context.goal.project:
            return False
        self._has_checked_wheels = True
        if pins := for_want_of_wheels(solution, self._solver(context), self._folder):
            self._loosen(pins)
        return bool(pins)

    def _is_open(self, candidate: Candidate) -> bool:
        return _key(candidate) not in self._failures and len({key[0] for key in self._failures}) < _MOST_FAILURES

    def _lowered_own_floors(self) -> bool:
        """An older release of a dependency is better than a stack on which it cannot use the GPU."""
        failure = next(iter(self._failures.values()))
        return has_own_floors(failure) and self._lowered_floors(failure)

    def _lowered_floors(self, failure: Failure) -> bool:
        """gpuenv's own floors give way to the user's pins, once."""
        if self._discoveries.ceilings or not (ceilings := ceilings_for(failure, find_culprits(failure))):
            return False
        self._start_over(replace(self._discoveries, ceilings=ceilings))
        return True

    def _give_way_or_refuse(self, explains: bool) -> None:
        """After gpuenv's own floors, its ceilings and the extras that it added give way."""
        failure, found = next(iter(self._failures.values())), self._discoveries
        if self._lowered_floors(failure) if explains else self._lowered_own_floors():
            return
        if not explains:
            raise failure.error
        if (studies := without_insisting(found.studies, failure.solution.stack)) != found.studies:
            self._start_over(replace(found, studies=studies))
            return
        culprits = find_culprits(failure)
        pin = pin_in_the_way(failure, culprits, self._context) if self._context.situation.intent.nearest else None
        if pin and self._loosened(pin, ways_to_yield(pin, failure, culprits)):
            return
        self._nearest_refusal = self._nearest_refusal or partial(refusal_for, failure, culprits)
        if not is_of_the_moved_framework(failure, culprits) or not self._passed_over(failure.solution.stack.build):
            raise self._nearest_refusal()

    def _passed_over(self, build: Build | None) -> bool:
        """The nearest release of the framework may be one that another package has skipped."""
        passed = self._discoveries.passed_over
        if not build or build.release in passed or len(passed) >= _MOST_PASSED_OVER:
            return False
        self._start_over(replace(self._discoveries, passed_over=passed | {build.release}))
        return True

    def _start_over(self, discoveries: Discoveries) -> None:
        self._discoveries, self._failures, self._probed = discoveries, {}, {}

    def _with_newest_packages(self, solution: Solution) -> Solution:
        """A requested package's newest release counts for more than the framework's, unless another loses by it."""
        if not may_be_held_back(solution):
            return solution
        try:
            if not (floors := floors_for(solution, self._solver(solution.context), self._discoveries)):
                return solution
            self._start_over(replace(self._discoveries, floors=floors))
            other = self.run(explains=False)
        except GpuenvError:
            return solution
        return solution if sets_a_package_back(solution, other) else other

    def _try_group(self, group: list[Candidate]) -> Solution | None:
        """Returns None once it has found something out, or ruled a candidate out."""
        solution = draft(group[0], self._discoveries)
        if self._studied_what_is_typed(solution):
            return None
        if solution.workload.met and not self._lists_all:
            return solution
        if self._loosened_for_wheels(solution):
            return None
        candidate = group[0] if solution.workload.met else self._narrowed(group, solution)
        if not candidate:
            return None
        return self._resolved(candidate, solution if candidate is group[0] else draft(candidate, self._discoveries))

    def _studied_what_is_typed(self, solution: Solution) -> bool:
        """Once for each Python. Returns whether that found anything out."""
        python = solution.context.python.version
        if python in self._examiners or not takes_evidence(solution.context):
            return False
        self._examiners[python] = Examiner(solution, self._solver(solution.context), self._folder, self._progress)
        self._discoveries = replace(self._discoveries, studies=self._examiners[python].typed())
        return bool(self._discoveries.studies)

    def _with_evidence(self, found: Discoveries, candidate: Candidate, solved: Solved) -> Discoveries:
        """With what the answer's own wheels tell, and then the libraries that it lacks."""
        if examiner := self._examiners.get(candidate.context.python.version):
            studies = examiner.after(found.studies, solved.packages.values(), candidate.stack)
            if studies != found.studies:
                return replace(found, studies=studies)
        return replace(found, lacking=found.lacking | lacking(candidate, found, solved.packages))

    def _narrowed(self, group: list[Candidate], solution: Solution) -> Candidate | None:
        """The best candidate with the release of the framework that the packages' metadata leads to."""
        builds = [candidate.stack.build for candidate in group if candidate.stack.build]
        if not builds or self._context.goal.stack == "installed" or (len(builds) == 1 and builds[0].installed):
            return group[0]
        asked = repr((group[0].named_variants, solution.workload.roots, solution.workload.own_constraints))
        key = frozenset({asked, *(build.label for build in builds)})
        if not (release := self._probed_before(key, builds) or self._probe(group, solution, builds, key)):
            return None
        return next(found for found in group if found.stack.build and found.stack.build.release == release)

    def _probed_before(self, key: frozenset[str], builds: list[Build]) -> str | None:
        """The answer among more builds holds among fewer, if it is one of them."""
        releases = {build.release for build in builds}
        return next((release for known, release in self._probed.items() if key <= known and release in releases), None)

    def _probe(
        self, group: list[Candidate], solution: Solution, builds: list[Build], key: frozenset[str]
    ) -> str | None:
        if (prebuilt := self._prebuilt_for(group[0], solution)) is None:
            return None
        solver, before = self._solver(solution.context), self._discoveries
        try:
            solved = solver.probe(solution, builds, prebuilt)
            release = self._probed[key] = solved.packages[FRAMEWORK.name].version.partition("+")[0]
            self._discoveries = with_release(before, release, builds, solved, solution.context.situation.recipes)
        except Unsolved as error:
            failure = Failure(solution, error, solver, prebuilt, builds)
            self._failures |= {_key(member): failure for member in group}
            return None
        self._discoveries = with_arrivals(self._discoveries, group[0], solved)
        return release if self._discoveries == before else None

    def _resolved(self, candidate: Candidate, solution: Solution) -> Solution | None:
        if (prebuilt := self._prebuilt_for(candidate, solution)) is None:
            return None
        solution, solver, before = with_carrying_index(solution), self._solver(solution.context), self._discoveries
        try:
            solved = solver.exactly(solution, prebuilt)
            self._discoveries = with_arrivals(before, candidate, solved)
            if self._discoveries == before:
                self._discoveries = self._with_evidence(before, candidate, solved)
            return conclude(solution, candidate, solved, solver, before) if self._discoveries == before else None
        except Unsolved as error:
            if fails_for_want_of_the_framework(candidate, error, before):
                self._start_over(replace(before, arriving=before.arriving | {FRAMEWORK.name}))
            else:
                self._failures[_key(candidate)] = Failure(solution, error, solver, prebuilt)
            return None

    def _prebuilt_for(self, candidate: Candidate, solution: Solution) -> dict[str, PrebuiltWheel] | None:
        """Returns None if one that the candidate counts on turns out not to exist."""
        before = self._discoveries
        wheels, self._discoveries = self._prebuilt.find(candidate, solution, before)
        return wheels if self._discoveries == before else None

    def _solver(self, context: Context) -> Solver:
        if (python := context.python.version) not in self._solvers:
            self._solvers[python] = _solver_for(context, self._folder, self._lists_all)
        return self._solvers[python]


def _solver_for(context: Context, folder: Path, lists_all: bool) -> Solver:
    if not context.goal.project or context.goal.project.tool != "uv":
        return Solver(context, folder, lists_all)
    from gpuenv.solve.uv_project import ProjectSolver  # tomlkit is slow to import.

    return ProjectSolver(context, folder)


def _key(candidate: Candidate) -> tuple[object, ...]:
    return candidate.group, candidate.stack.label
