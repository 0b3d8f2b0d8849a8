"""Resolve one group of options loosely, or one option exactly."""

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
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.lock import Locked
from gpuenv.model.wishes import Wish
from gpuenv.plan.guard import guarded_names
from gpuenv.plan.model import NOTHING_NAMED, Plan, Workload
from gpuenv.plan.planner import Setting
from gpuenv.privacy import revealed, with_login_of, without_login
from gpuenv.progress import Progress
from gpuenv.resolve.compiling import Question, Resolver, Unbuilt
from gpuenv.resolve.listings import Offer
from gpuenv.resolve.users_packages import UsersPackages
from gpuenv.versions import numbers

_MOST_UNBUILT = 20


class Solved(NamedTuple):
    packages: dict[str, Locked]
    unread: tuple[Wish, ...]
    needs_framework: bool
    dropped_extras: list[tuple[str, str]]
    project_texts: Mapping[Path, str] = {}
    """A uv project's files as they were locked, and that lock."""


class Solver:
    def __init__(self, setting: Setting, folder: Path) -> None:
        self._situation, self.resolver = setting.situation, Resolver(setting, folder)
        self._prefix, self._environ = setting.situation.environment.prefix.path, setting.situation.environ
        self._newest: dict[tuple[str, str | None], Locked] = {}
        self._users = UsersPackages(setting.situation, self.resolver)

    def _is_read_by_uv(self, wish: Wish) -> bool:
        return self._users.is_read_by_uv(wish)

    def _roots(self, plan: Plan) -> list[Wish]:
        return [wish for wish in (plan.workload or NOTHING_NAMED).roots if not self._is_read_by_uv(wish)]

    def probe(self, plan: Plan, builds: Sequence[Build], offers: Mapping[str, Offer]) -> Solved:
        """With the framework free among these builds, each of which is only a stand-in."""
        assert plan.workload
        workload, stand_ins = plan.workload, self._stand_ins(plan, leaving=FRAMEWORK.family)
        for build in builds:
            stand_ins.add(build.package, build.label)
        for (name, version), (oldest, newest) in _companion_spans(builds).items():
            stand_ins.add(name, f"{version}+any", [f"{FRAMEWORK.name}>={oldest},<={newest}"])
        for name, offer in offers.items():
            stand_ins.add(name, offer.version.public)
        free = {*FRAMEWORK.family, *offers}
        question = Question(
            [*(str(replace(w, specifier="") if w.name in offers else w) for w in self._roots(plan)), FRAMEWORK.name],
            [*(line for line in workload.constraints if name_of(line) not in free), self._among(builds)]
            + [f"{name}=={offer.version.public}" for name, offer in offers.items()],
            workload.excludes,
            {**workload.preferences, FRAMEWORK.name: builds[0].label},
        )
        return self._solve(plan, question, stand_ins, offers)

    def _among(self, builds: Sequence[Build]) -> str:
        """A release that is newer than the recipes may come wherever PyPI's newest known one could."""
        backend, recipes = builds[0].runtime.backend, self._situation.recipes
        known = FRAMEWORK.builds(backend, self._situation.target_hosts[0].machine, recipes)
        releases = sorted({build.release for build in builds}, key=numbers)
        limits = [f">={releases[0]}", *(f"!={release}" for release in {build.release for build in known} - {*releases})]
        if not (known[0].on_pypi and known[0] in builds and not self._situation.intent.release):
            limits.append(f"<={releases[-1]}")
        return FRAMEWORK.name + ",".join(limits)

    def exactly(self, plan: Plan, offers: Mapping[str, Offer], more: Sequence[str] = ()) -> Solved:
        """The vendor's part is resolved on the vendor's index alone, and then bound."""
        workload, stand_ins = plan.workload or NOTHING_NAMED, self._stand_ins(plan, leaving=offers)
        vendor = self._from_vendor(plan)
        for url in (*(package.url for package in vendor.values()), *(offer.url for offer in offers.values())):
            stand_ins.link(with_login_of(plan.packages.index or "", url))
        only_there = (*FRAMEWORK.family, *self._situation.recipes.names(VENDOR_WHEELS))
        bound = {n: p.version for n, p in vendor.items() if "+" in p.version or matches(n, only_there)}
        bound |= {name: str(offer.version) for name, offer in offers.items()}
        own = [re.sub(rf"^({FRAMEWORK.name})==([\d.]+)$", r"\1===\2", text) for text in plan.packages.requirements]
        question = Question(
            [*map(str, self._roots(plan)), *own],
            [*workload.constraints, *plan.packages.constraints, *more, *(f"{n}=={v}" for n, v in bound.items())],
            workload.excludes,
            workload.preferences,
        )
        solved = self._solve(plan, question, stand_ins, offers)
        origins = {
            name: plan.packages.index for name, package in vendor.items() if self._is_vendors(package, solved, bound)
        }
        origins |= self._origins_of(plan, offers)
        from_vendors = {
            n: replace(p, origin=origins[n], exact=False) for n, p in solved.packages.items() if n in origins
        }
        return solved._replace(packages=solved.packages | from_vendors)

    @staticmethod
    def _origins_of(plan: Plan, offers: Iterable[str]) -> dict[str, str | None]:
        own = {name: pick.index for pick in (plan.workload or NOTHING_NAMED).picks for name in pick.bound}
        return {name: own.get(name, plan.packages.index) for name in offers}

    @staticmethod
    def _is_vendors(package: Locked, solved: Solved, bound: Container[str]) -> bool:
        found = solved.packages.get(package.name)
        return bool(found and (package.name in bound or without_login(found.url) == package.url))

    def _from_vendor(self, plan: Plan) -> dict[str, Locked]:
        packages, environment = plan.packages, self._situation.environment
        staying = {name: dist for name, dist in environment.distributions.items() if name not in packages.replace}
        if not follow(map(Requirement, packages.vendor), staying, plan.prefix.python or "")[1]:
            return {}
        stand_ins, constraints = self._stand_ins(plan, leaving=()), (plan.workload or NOTHING_NAMED).constraints
        question = Question(
            packages.vendor,
            [line for line in constraints if name_of(line) in FRAMEWORK.family],
            preferences={name: dist.version for name, dist in staying.items()},
            links=stand_ins.places(),
        )
        answer = self.resolver.ask(Uv(self._prefix, self._environ, Progress(), index=packages.index), question)
        return {n: p for n, p in answer.packages.items() if n not in staying or staying[n].version != p.version}

    def newest(self, plan: Plan, requirement: str, python: str | None = None) -> Locked:
        """The newest release that this allows, whatever it needs."""
        if (requirement, python) not in self._newest:
            answer = self.resolver.ask(self._uv(plan), Question([requirement], options=["--no-deps"], python=python))
            self._newest[requirement, python] = next(iter(answer.packages.values()))
        return self._newest[requirement, python]

    def newest_of_each(self, plan: Plan, requirements: Sequence[str]) -> dict[str, Locked]:
        """For this Python, whatever else they need."""
        return self.resolver.ask(self._uv(plan), Question(requirements, options=["--no-deps"])).packages

    def _uv(self, plan: Plan) -> Uv:
        return Uv(self._prefix, self._environ, Progress(), sources=(plan.workload or NOTHING_NAMED).sources)

    def _stand_ins(self, plan: Plan, leaving: Container[str]) -> StandIns:
        stand_ins = self.resolver.stand_ins()
        for name, dist in self._situation.environment.visible.items():
            if name not in leaving and name not in plan.packages.replace:
                stand_ins.add_installed(dist)
        return stand_ins

    def _solve(self, plan: Plan, question: Question, stand_ins: StandIns, offers: Collection[str]) -> Solved:
        """A source package that cannot tell its needs yet gets a stand-in, or is left for the install."""
        workload = plan.workload or NOTHING_NAMED
        bound = self._users.bound(plan, besides=offers)
        compiled = (pick for pick in workload.picks if pick.compiles and pick.distribution not in bound.wishes)
        sources = {p.distribution: self.newest(plan, str(replace(p.root(()), extras=()))) for p in compiled}
        for source in sources.values():
            stand_ins.add(source.name, source.version)
        question = replace(
            question,
            constraints=[
                *question.constraints,
                *(f"{s.name}=={s.version}" for s in sources.values()),
                *self._users_constraints(),
            ],
            options=[f"--only-binary={name}" for name in _never_compiled(self._situation.recipes)],
        )
        unread: list[Wish] = []
        needs_framework = False
        for _ in range(_MOST_UNBUILT):
            left_out = {str(wish) for wish in unread}
            roots = [*workload.sources.options, *(root for root in question.roots if root not in left_out)]
            try:
                answer = self._users.ask(plan, replace(question, roots=roots), stand_ins, bound)
            except Unbuilt as failure:
                if failure.message.partition("==")[0] in bound.wishes:
                    raise build_failure(failure.output) from None
                if failure.message:
                    self._set_aside(failure, workload, stand_ins, sources, unread)
                    said = failure.output
                else:
                    failing = self._traced(failure, plan, unread)
                    unread += failing
                    said = "\n".join(failing.values())
                needs_framework |= bool(re.search(rf"\b{FRAMEWORK.name}\b", said))
                continue
            packages = {
                n: sources[n] if n in sources and sources[n].version == p.version else p
                for n, p in answer.packages.items()
            }
            return Solved(packages, tuple(unread), needs_framework, answer.dropped_extras)
        raise GpuenvError(
            f"over {_MOST_UNBUILT} source packages cannot tell their needs", "Add them in smaller groups."
        )

    def _traced(self, failure: Unbuilt, plan: Plan, unread: Sequence[Wish]) -> dict[Wish, str]:
        """The folders and URLs that fail, with uv's output. uv names none that has not told its name yet."""
        suspects = [wish for wish in (plan.workload or NOTHING_NAMED).roots if wish.location and wish not in unread]
        outputs = {wish: output for wish in suspects if (output := self._failure_alone(plan, wish))}
        # If none fails alone, the empty stand-in of an installed build tool got into the build.
        outputs = outputs or {wish: failure.output for wish in suspects if not wish.name}
        if not outputs:
            raise build_failure(failure.output)
        return outputs

    def _failure_alone(self, plan: Plan, wish: Wish) -> str | None:
        try:
            self.resolver.ask(self._uv(plan), Question([str(wish)], options=["--no-deps"]))
        except Unbuilt as failure:
            return failure.output
        return None

    @staticmethod
    def _set_aside(
        failure: Unbuilt, workload: Workload, stand_ins: StandIns, sources: dict[str, Locked], unread: list[Wish]
    ) -> None:
        name, pinned, version = failure.message.partition("==")
        place = failure.message.rpartition(" @ ")[2]
        located = [
            w
            for w in workload.roots
            if w.location
            and w not in unread
            and (w.name == name.partition(" ")[0] or without_login(revealed(w.location)).startswith(place))
        ]
        if located:
            # One folder may lie in another, or begin with its name.
            unread.append(min(located, key=lambda wish: len(wish.location)))
        elif pinned and name not in sources:
            sources[name] = Locked(name, version, from_source=True)
            stand_ins.add(name, version)
        else:
            raise build_failure(failure.output)

    def _users_constraints(self) -> list[str]:
        return users_constraints(self._prefix, guarded_names(self._situation.recipes), self._environ)


def _companion_spans(builds: Iterable[Build]) -> dict[tuple[str, str], tuple[str, str]]:
    """For each release of a companion, the oldest and newest release of the framework that it goes with."""
    releases: dict[tuple[str, str], list[str]] = {}
    for build in builds:
        for companion in build.companions.items():
            releases.setdefault(companion, []).append(build.release)
    return {companion: (min(own, key=numbers), max(own, key=numbers)) for companion, own in releases.items()}


def _never_compiled(recipes: Recipes) -> list[str]:
    """Packages such as vLLM have a source on PyPI, which is no way out where no wheel fits."""
    return [
        distribution
        for distribution, (name, package) in recipes.packages_by_name.items()
        if not any(variant.compiled or variant.variables for variant in package.variants)
        if any(variant.distribution_of(name) == distribution for variant in package.variants)
    ]
