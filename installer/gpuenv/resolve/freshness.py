"""Wanted packages that ended up behind their newest release."""

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import name_of
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.wishes import Wish
from gpuenv.plan.model import Plan
from gpuenv.resolve.solving import Solver
from gpuenv.versions import numbers


def feature_release(version: str) -> tuple[int, ...]:
    """Without the patch's number."""
    parts = numbers(version)
    return parts[:3] if parts[:2] == (0, 0) else parts[:2]


def floors_for(plan: Plan, solver: Solver, recipes: Recipes) -> tuple[str, ...]:
    """Those that would bring them up to it. The recipes' own packages have been ranked by age already."""
    assert plan.lock
    incoming = {package.name: package.version for package in plan.lock.incoming if not package.origin}
    free = [
        wish.name + wish.releases
        for wish in _wanted(plan)
        if wish.name in incoming and wish.name not in recipes.packages_by_name and not wish.specifier.startswith("==")
    ]
    newest = solver.newest_of_each(plan, free) if free else {}
    behind = (p for name, p in newest.items() if feature_release(p.version) > feature_release(incoming[name]))
    return tuple(f"{p.name}>={'.'.join(map(str, feature_release(p.version)))}" for p in behind)


def sets_a_package_back(before: Plan, after: Plan) -> bool:
    """Whether any wanted package is older in the second."""
    assert before.lock
    old, new = before.lock.packages, after.lock.packages if after.lock else {}
    names = [wish.name for wish in _wanted(before) if wish.name in old]
    return any(name not in new or numbers(new[name].version) < numbers(old[name].version) for name in names)


def _wanted(plan: Plan) -> list[Wish]:
    """The user's own, and not the libraries that a variant brings."""
    assert plan.workload
    libraries = {name_of(text) for pick in plan.workload.picks for text in pick.variant.requires}
    libraries |= {pick.distribution for pick in plan.workload.picks if not pick.ask.named}
    return [
        w for w in plan.workload.roots if not w.has_its_own_source and w.name not in (*FRAMEWORK.family, *libraries)
    ]
