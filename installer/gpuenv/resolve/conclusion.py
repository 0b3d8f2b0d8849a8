"""Check uv's answer before anything is downloaded, and say what the user would not expect in it."""

import contextlib
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuenv.catalog.recipes import VENDOR_WHEELS, Recipes
from gpuenv.environment.distributions import matches
from gpuenv.errors import Conflict, GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Lock
from gpuenv.plan.asks import Learnt
from gpuenv.plan.explanations import newer_variants, why_not
from gpuenv.plan.guard import stack_roots
from gpuenv.plan.model import Packages, Plan
from gpuenv.plan.options import Option
from gpuenv.plan.picking import Picker
from gpuenv.plan.projects.finishing import with_project
from gpuenv.resolve.compiling import Unsolved
from gpuenv.resolve.freshness import feature_release
from gpuenv.resolve.listings import Offer
from gpuenv.resolve.solving import Solved, Solver
from gpuenv.rules.pins import bracketed
from gpuenv.rules.ranges import within
from gpuenv.rules.variants import collisions
from gpuenv.versions import major_of, numbers

_MOST_EXPLAINED = 3
_CURRENT_PYTHON = "3.13"  # An older one would hide the releases that it is the obstacle to.


def with_carrying_index(plan: Plan) -> Plan:
    """A package that brings its own framework takes all that its index has."""
    assert plan.workload
    sources = plan.workload.sources
    indexes = [pick.index for pick in plan.workload.picks if pick.variant.carries_framework and pick.index]
    sources = replace(sources, extra_indexes=(*indexes, *sources.extra_indexes))
    return replace(plan, workload=replace(plan.workload, sources=sources))


def conclude(
    plan: Plan, option: Option, solved: Solved, solver: Solver, offers: Mapping[str, Offer], learnt: Learnt
) -> Plan:
    """Raises Unsolved for an answer that would not work."""
    situation = option.setting.situation
    _check(option, solved)
    plan = _with_carried_framework(plan, option, solved)
    plan = replace(plan, packages=_making_room(plan, situation, solved))
    lock = lock_of(plan, situation, solved)
    reasons = [*_newer_than_known(lock, situation.recipes), *_held_back(plan, option, lock, solver, offers)]
    warnings = [f"{name} has no extra named {extra}" for name, extra in solved.dropped_extras]
    warnings += (
        f"{host.rpartition('@')[2]} cannot be reached, so its prebuilt wheels were passed over"
        for host in learnt.unreachable
    )
    notes = plan.notes._replace(reasons=(*plan.notes.reasons, *reasons), warnings=(*plan.notes.warnings, *warnings))
    return with_project(replace(plan, lock=lock, notes=notes), situation, solved.project_texts)


def lock_of(plan: Plan, situation: Situation, solved: Solved) -> Lock:
    """Marks what is installed already."""
    installed = {n: d.version for n, d in situation.environment.visible.items() if n not in plan.packages.replace}
    staying = {
        n
        for n, p in solved.packages.items()
        if n in installed and not p.direct and within(installed[n], f"==={p.version}")
    }
    return Lock({name: replace(p, stays=name in staying) for name, p in solved.packages.items()}, solved.unread)


def _check(option: Option, solved: Solved) -> None:
    recipes, installed = option.setting.situation.recipes, option.setting.situation.environment.distributions
    for group in collisions(solved.packages, recipes):
        if not set(group) <= installed.keys():
            raise Unsolved(f"{' and '.join(group)} would overwrite each other's files")
    for pick in option.picks:
        ours = set(pick.root(option.setting.needs.archs).extras) - set(pick.ask.wish.extras)
        if dropped := [extra for name, extra in solved.dropped_extras if name == pick.distribution and extra in ours]:
            raise Unsolved(
                f"{pick.distribution} {solved.packages[pick.distribution].version} has no extra {dropped[0]}"
            )
    for package in solved.packages.values():
        if matches(package.name, recipes.names(VENDOR_WHEELS)) and within(
            package.version, recipes.quirk["placeholder"].versions
        ):
            raise Unsolved(f"{package.name} {package.version} on PyPI is an empty placeholder")


def _with_carried_framework(plan: Plan, option: Option, solved: Solved) -> Plan:
    carried = solved.packages.get(FRAMEWORK.name)
    if not carried or not any(pick.variant.carries_framework and pick.index for pick in option.picks):
        return plan
    if "+" not in carried.version:
        raise Unsolved(f"its index has no {FRAMEWORK.name} for it, and PyPI's is built for another backend")
    installed = option.setting.situation.environment
    retired = tuple(stack_roots(installed, option.setting.situation.recipes))
    return replace(
        plan, state=replace(plan.state, build=carried.version), packages=replace(plan.packages, retire=retired)
    )


def _making_room(plan: Plan, situation: Situation, solved: Solved) -> Packages:
    """What is installed and would clash leaves. Where two clash already, the one that stays is installed again."""
    assert plan.workload
    installed, wanted = situation.environment.distributions, solved.packages.keys()
    clashing = [group for group in collisions({*installed, *wanted}, situation.recipes) if wanted & set(group)]
    leaving = [name for group in clashing if not set(group) <= wanted for name in group if name in installed]
    leaving += (name for name in plan.workload.excludes if name in installed)
    retire = (f"{name}{bracketed(installed[name].extras)}" for name in leaving)
    replaced = tuple(dict.fromkeys((*plan.packages.replace, *leaving)))
    return replace(plan.packages, replace=replaced, retire=(*plan.packages.retire, *retire))


def _newer_than_known(lock: Lock, recipes: Recipes) -> Iterator[str]:
    for package in lock.incoming:
        entry = recipes.packages_by_name.get(package.name, ("", None))[1]
        if entry and entry.predates(package.version):
            yield (
                f"{package.name} {package.version}: newer than the recipes, so it "
                "is judged by its metadata and by the audit"
            )


def _held_back(plan: Plan, option: Option, lock: Lock, solver: Solver, offers: Mapping[str, Offer]) -> Iterator[str]:
    """For the first few wanted packages that end up a feature release or more behind their newest."""
    wishes = [
        replace(pick.ask.wish, name=pick.distribution) for pick in option.picks if pick.ask.named and not pick.index
    ]
    wishes += option.reading.others
    incoming = {package.name: package for package in lock.incoming if not package.direct}
    free = [wish for wish in wishes if wish.name in incoming and not wish.specifier.startswith("==")]
    free = [wish for wish in free if not wish.has_its_own_source and not option.setting.situation.request.project]
    python = max(option.setting.python.version, _CURRENT_PYTHON, key=numbers)
    for wish in free[:_MOST_EXPLAINED]:
        with contextlib.suppress(GpuenvError):
            version, newest = (
                incoming[wish.name].version,
                solver.newest(plan, f"{wish.name}{wish.releases}", python).version,
            )
            if feature_release(newest) > feature_release(version):
                yield (
                    f"{wish.name} {version}, not {newest}: {_obstacle(plan, option, solver, offers, wish.name, newest)}"
                )


def _obstacle(plan: Plan, option: Option, solver: Solver, offers: Mapping[str, Offer], name: str, newest: str) -> str:
    picker = Picker(option.setting, Learnt())
    for pick in (pick for pick in option.picks if pick.distribution == name and not within(newest, pick.versions)):
        theirs = (variant for variant in newer_variants(picker, pick) if within(newest, variant.versions))
        reasons = filter(None, (why_not(picker, pick.ask, variant, option.stack) for variant in theirs))
        return next((misfit.text for misfit in reasons), f"the recipes allow {pick.versions} on {option.stack.label}")
    try:
        solver.exactly(plan, offers, [f"{name}=={newest}"])
    except Unsolved as failure:
        return _briefly(failure.message.replace(f" and you require {name}=={newest}", ""))
    return "that would move other packages"


def _briefly(explanation: str) -> str:
    first = re.split(r",? we can conclude", explanation)[0].removeprefix("Because ")
    return textwrap.shorten(first, 300)


def no_solution(failures: Sequence[tuple[Option, GpuenvError]]) -> GpuenvError:
    """The best option's obstacle on each line of runtime."""
    by_line: dict[int, tuple[Option, GpuenvError]] = {}
    for option, failure in failures:
        by_line.setdefault(major_of(option.stack.runtime.version), (option, failure))
    option, first = failures[0]
    if missing := re.search(
        r"(\S+) was not found in the (?:package registry|provided package locations)", first.message
    ):
        return GpuenvError(
            f"no index has {missing[1]}: {first.message}",
            "Nothing was changed. Check the name, and your index settings.",
        )
    lines = [
        f"  with {o.stack.build or o.stack.runtime}: {textwrap.shorten(f.message, 900)}"
        for o, f in list(by_line.values())[:2]
    ]
    return Conflict(
        "\n".join([f"the packages do not fit together on {option.setting.needs.in_words()}:", *lines]),
        "Nothing was changed. Loosen a pin, try another --python, or give "
        "the packages that collide an environment each.",
        first.output,
    )
