"""Try the ranked options until one resolves, learning on the way what the packages bring with them."""

import tempfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from gpuenv.environment.distributions import matches
from gpuenv.errors import GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.wishes import Wish
from gpuenv.plan.asks import Learnt
from gpuenv.plan.model import Plan, Workload
from gpuenv.plan.options import Option, rank_options
from gpuenv.plan.planner import Setting
from gpuenv.plan.workloads import plan_option
from gpuenv.resolve.compiling import Unsolved
from gpuenv.resolve.conclusion import conclude, lock_of, no_solution, with_carrying_index
from gpuenv.resolve.freshness import floors_for, sets_a_package_back
from gpuenv.resolve.listings import Listings, Offer
from gpuenv.resolve.solving import Solved, Solver
from gpuenv.versions import major_minor, numbers

_MOST_FAILURES = 8


class Search:
    def __init__(self, setting: Setting, folder: Path) -> None:
        self._setting, self._folder, self.learnt = setting, folder, Learnt()
        self._listings = Listings(setting.situation.environment.prefix.path, setting.situation.environ, folder)
        self._solvers: dict[str, Solver] = {}
        self._failures: dict[tuple[object, ...], tuple[Option, GpuenvError]] = {}
        self._probed: dict[frozenset[str], str] = {}

    def run(self, exactly: bool = True) -> Plan:
        """Without `exactly`, it stops once the framework's release is known, and the plan has no lock."""
        while True:
            options = [o for o in rank_options(self._setting, self.learnt) if _key(o) not in self._failures]
            if not options or len({key[0] for key in self._failures}) >= _MOST_FAILURES:
                raise no_solution(list(self._failures.values()))
            group = [option for option in options if option.group == options[0].group]
            if plan := self._try_group(group, exactly):
                return plan

    def with_newest_packages(self, plan: Plan) -> Plan:
        """A wanted package's newest release counts for more than the framework's, unless another would lose by it."""
        situation = self._setting.situation
        if not plan.lock or not plan.workload or FRAMEWORK.name not in {p.name for p in plan.lock.incoming}:
            return plan
        if (
            situation.request.repair
            or situation.request.project
            or situation.intent.release
            or self._is_pinned(plan.workload)
        ):
            return plan
        try:
            floors = floors_for(plan, self._solvers[plan.prefix.python or ""], situation.recipes)
            if not floors:
                return plan
            self.learnt, self._failures, self._probed = replace(self.learnt, floors=floors), {}, {}
            other = self.run()
        except GpuenvError:
            return plan
        return plan if sets_a_package_back(plan, other) else other

    @staticmethod
    def _is_pinned(workload: Workload) -> bool:
        return any(wish.name == FRAMEWORK.name and wish.specifier.startswith("==") for wish in workload.roots)

    def _try_group(self, group: list[Option], exactly: bool) -> Plan | None:
        """Returns None once it has learnt something, or ruled an option out."""
        plan = plan_option(group[0], self.learnt)
        if not plan.workload or plan.workload.met:
            return plan
        try:
            option = self._narrowed(group, plan)
        except Unsolved as failure:
            self._failures |= {_key(member): (group[0], failure) for member in group}
            return None
        if not option:
            return None
        plan = plan_option(option, self.learnt)
        try:
            return self._resolved(option, plan) if exactly else plan
        except Unsolved as failure:
            self._failures[_key(option)] = (option, failure)
            return None

    def _narrowed(self, group: list[Option], plan: Plan) -> Option | None:
        """The best option with the release of the framework that the packages' metadata leads to."""
        builds = [option.stack.build for option in group if option.stack.build]
        if not builds or self._setting.situation.request.adding or (len(builds) == 1 and builds[0].installed):
            return group[0]
        key = frozenset({repr(group[0].group[-1]), *(build.label for build in builds)})
        earlier = (release for known, release in self._probed.items() if key <= known)
        release = next((r for r in earlier if any(build.release == r for build in builds)), None)
        if not release:
            if (offers := self._offers(group[0], plan)) is None:
                return None
            solved = self._solver(group[0]).probe(plan, builds, offers)
            release = self._probed[key] = solved.packages[FRAMEWORK.name].version.partition("+")[0]
            if self._learn_release(release, builds, solved) | self._learn(group[0], solved, FRAMEWORK.name):
                return None
        return next(option for option in group if option.stack.build and option.stack.build.release == release)

    def _learn_release(self, release: str, builds: list[Build], solved: Solved) -> bool:
        """A release that the recipes lack is taken to be like the one before it, on the runtime that it declares."""
        if any(build.release == release for build in builds):
            return False
        recipes = self._setting.situation.recipes
        earlier = [build for build in builds if build.on_pypi and numbers(build.release) < numbers(release)]
        if not earlier:
            raise Unsolved(f"the packages need {FRAMEWORK.name} {release}, which the recipes do not know")
        like = max(earlier, key=lambda build: numbers(build.release))
        telling = [p.version for p in solved.packages.values() if matches(p.name, recipes.names("runtime-release")[:1])]
        runtime = (
            replace(like.runtime, version=major_minor(telling[0]), toolkit_pin=telling[0]) if telling else like.runtime
        )
        build = replace(like, release=release, tag="", runtime=runtime, python="")
        if build in self.learnt.builds:
            raise Unsolved(f"the packages need {build} on {runtime}, which does not fit this machine")
        self.learnt = replace(self.learnt, builds=(*self.learnt.builds, build))
        return True

    def _learn(self, option: Option, solved: Solved, *besides: str) -> bool:
        """Note the GPU packages and the framework's family that arrive. Returns whether the plan must be made anew."""
        situation = option.setting.situation
        known, asked = situation.recipes.packages_by_name, {ask.name for ask in option.reading.asks}
        installed, located = situation.standing, {wish.name for wish in option.reading.others}
        arriving = {name for name in solved.packages if name in known and known[name][0] not in asked}
        arriving = {
            n for n in arriving - located if n not in installed or installed[n].version != solved.packages[n].version
        }
        arriving |= solved.packages.keys() & set(FRAMEWORK.family) - {*besides} - installed.keys()
        arriving |= {FRAMEWORK.name} if solved.needs_framework and not situation.request.adding else set()
        if option.stack.build or any(pick.variant.carries_framework for pick in option.picks):
            arriving -= {FRAMEWORK.name}
        before, self.learnt = self.learnt, replace(self.learnt, arriving=self.learnt.arriving | arriving)
        return self.learnt != before

    def _resolved(self, option: Option, plan: Plan) -> Plan | None:
        if (offers := self._offers(option, plan)) is None:
            return None
        plan, solver = with_carrying_index(plan), self._solver(option)
        solved = solver.exactly(plan, offers)
        if self._learn(option, solved):
            return None
        return conclude(plan, option, solved, solver, offers, self.learnt)

    def _offers(self, option: Option, plan: Plan) -> dict[str, Offer] | None:
        """The prebuilt wheels that the option counts on. Returns None if one turns out not to exist."""
        accepts, offers = self._solver(option).resolver.target.accepts, {}
        for pick in option.picks:
            for name in pick.bound:
                wish = pick.root(()) if name == pick.distribution else Wish(name)
                try:
                    offer = self._listings.best(pick.index, wish, option.stack, accepts)
                except GpuenvError:
                    self.learnt = replace(
                        self.learnt, unreachable=self.learnt.unreachable | {urlsplit(pick.index).netloc}
                    )
                    return None
                if not offer:
                    lacking = (pick.ask.name, pick.index, option.stack.label)
                    self.learnt = replace(self.learnt, absent=self.learnt.absent | {lacking})
                    return None
                offers[name] = offer
            for name in pick.variant.sdk.wheels if pick.variant.sdk and plan.packages.index and not pick.kept else ():
                if offer := self._listings.best(plan.packages.index or "", Wish(name), option.stack, accepts):
                    offers[name] = offer
        return offers

    def _solver(self, option: Option) -> Solver:
        python = option.setting.python.version
        if python not in self._solvers:
            self._solvers[python] = _solver_for(option.setting, self._folder)
        return self._solvers[python]


def _solver_for(setting: Setting, folder: Path) -> Solver:
    project = setting.situation.request.project
    if not project or project.tool != "uv":
        return Solver(setting, folder)
    from gpuenv.resolve.uv_project import ProjectSolver  # tomlkit is slow to import.

    return ProjectSolver(setting, folder)


def _key(option: Option) -> tuple[object, ...]:
    return (option.group, option.stack.label)


def resolve(setting: Setting, exactly: bool = True) -> Plan:
    """The plan for the first option that resolves, with its lock."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-resolve-") as folder:
        search = Search(setting, Path(folder))
        plan = search.run(exactly)
        return search.with_newest_packages(plan) if exactly else plan


def resolve_stack(setting: Setting, plan: Plan) -> Plan:
    """The lock of a plan for which no package was named."""
    with tempfile.TemporaryDirectory(prefix="gpuenv-resolve-") as folder:
        solved = Solver(setting, Path(folder)).exactly(plan, {})
    return replace(plan, lock=lock_of(plan, setting.situation, solved))
