"""Sort the user's wishes into the framework's, the runtime's, GPU packages and the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NoReturn

from packaging.markers import Marker

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import matches
from gpuenv.errors import Conflict, Refusal
from gpuenv.facts.packages import gpu_packages
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.needs import Needs
from gpuenv.model.vendors import CPU, VENDORS
from gpuenv.model.wishes import Wish
from gpuenv.plan.asks import Ask, Learnt
from gpuenv.plan.planner import Setting
from gpuenv.versions import major_minor


@dataclass(frozen=True)
class Reading:
    family: tuple[Wish, ...]
    """For the framework and its companions."""
    family_limits: tuple[Wish, ...]
    runtime_pins: tuple[Wish, ...]
    """Those of a `pip freeze`, which describe a stack and do not bind it."""
    asks: tuple[Ask, ...]
    others: tuple[Wish, ...]
    constraints: tuple[Wish, ...]
    locked: tuple[Wish, ...] = ()
    """The versions in a project's lock."""


def read_wishes(setting: Setting, learnt: Learnt) -> Reading:
    """Those whose markers hold for the environment's Python."""
    situation, recipes = setting.situation, setting.situation.recipes
    wishes = _applying(situation.intent.wanted.wishes, setting.needs)
    if situation.request.adding:  # What was asked for earlier counts as far as it is installed.
        wishes = [wish for wish in wishes if wish not in situation.request.remembered.wanted.wishes]
    _refuse_condas_names(wishes, situation.recipes)
    constraints = _applying(situation.intent.wanted.constraints, setting.needs)
    family = [wish for wish in wishes if wish.name in FRAMEWORK.family]
    loose = family or setting.targets.backend.name != VENDORS[0].backend
    pins = [
        w for w in wishes if loose and w.specifier.startswith("==") and matches(w.name, recipes.names("runtime-wheels"))
    ]
    asks = _asks(setting, [wish for wish in wishes if not wish.location], constraints, learnt)
    taken = {id(wish) for wish in (*family, *pins)}
    asked = {ask.wish.name for ask in asks if ask.named}
    return Reading(
        tuple(family),
        tuple(wish for wish in constraints if wish.name in FRAMEWORK.family),
        tuple(pins),
        tuple(asks),
        tuple(wish for wish in wishes if id(wish) not in taken and (wish.location or wish.name not in asked)),
        tuple(wish for wish in constraints if wish.name not in FRAMEWORK.family),
        tuple(_applying(situation.intent.wanted.preferred, setting.needs)),
    )


def _refuse_condas_names(wishes: Iterable[Wish], recipes: Recipes) -> None:
    for wish in wishes:
        entry = recipes.conda_name.get(wish.name)
        if entry and entry.package == FRAMEWORK.name != wish.name and not wish.location:
            raise Refusal(f"{wish.name} is conda's name, and on PyPI an empty placeholder", f"Ask for {entry.package}.")


def _applying(wishes: Iterable[Wish], needs: Needs) -> list[Wish]:
    python = needs.python or ""
    facts = {"python_version": major_minor(python), "python_full_version": python, "platform_machine": needs.machine}
    return [wish for wish in wishes if not wish.marker or Marker(wish.marker).evaluate({**facts, "extra": ""})]


def _asks(setting: Setting, wishes: list[Wish], constraints: list[Wish], learnt: Learnt) -> list[Ask]:
    situation, backend = setting.situation, setting.targets.backend.name
    known = situation.recipes.packages_by_name
    if backend == CPU:
        return []
    present = {found.name: found for found in gpu_packages(situation.environment, situation.recipes, backend)}
    leaving = situation.request.repair.replace if situation.request.repair else ()
    present = {name: found for name, found in present.items() if found.dist.name not in leaving}
    located = {wish.name for wish in situation.intent.wanted.wishes if wish.location}
    standing = (name for name, found in present.items() if found.variant and found.dist.name in situation.standing)
    unnamed = [*sorted(learnt.arriving & known.keys()), *standing]
    asks: dict[str, Ask] = {}
    for wish in (*(w for w in wishes if w.name in known), *(Wish(name) for name in unnamed if name not in located)):
        name, package = known[wish.name]
        if name not in asks:
            limits = [other for other in (*wishes, *constraints) if other.name == wish.name]
            asks[name] = Ask(name, package, _joined(wish, limits), wish in wishes, present.get(name))
        elif wish in wishes and wish.name != asks[name].wish.name:
            _refuse_twins(asks[name], wish)
    return [ask for ask in asks.values() if set(ask.wish.extras).isdisjoint(ask.package.cpu.extras)]


def _joined(wish: Wish, same_name: list[Wish]) -> Wish:
    specifier = ",".join(dict.fromkeys(other.specifier for other in same_name if other.specifier))
    return replace(wish, specifier=specifier, extras=tuple(sorted({e for other in same_name for e in other.extras})))


def _refuse_twins(ask: Ask, wish: Wish) -> NoReturn:
    raise Conflict(
        f"{ask.wish.name} and {wish.name} are the same package, and would overwrite each other",
        f"Ask for one of them, or for {ask.name}, which becomes the variant that fits.",
    )
