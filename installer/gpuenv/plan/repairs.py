"""How a Repair differs from an install: the situation it is planned in, and what it adds to the plan."""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpuenv.environment.distributions import matches, name_of, normalise
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import known_as
from gpuenv.inputs.wish_text import parse_wish
from gpuenv.model.activation import Activation
from gpuenv.model.intent import Intent
from gpuenv.model.problem import Repair
from gpuenv.model.state import State
from gpuenv.model.vendors import BackendName
from gpuenv.model.wishes import Wanted
from gpuenv.plan.arch_flag import ArchList
from gpuenv.plan.intent import for_another_backend, storable
from gpuenv.plan.model import Packages, Plan
from gpuenv.plan.selection import is_wished


def repairing(situation: Situation, backend: BackendName, repair: Repair) -> Situation:
    """The situation to plan a repair in. `backend` is the one that was diagnosed."""
    state, intent = _kept_from_before(situation, backend)
    wanted = Wanted(tuple(replace(parse_wish(text), added=True) for text in repair.packages))
    bare = situation.installed is None and not repair.packages
    if situation.request.project:  # Its lock is made anew, so all that it asks for takes part.
        wanted = replace(intent.wanted, wishes=(*wanted.wishes, *intent.wanted.wishes))
    planned_for = replace(intent, backend=backend, no_framework=bare, wanted=wanted)
    # Targets that were detected follow the hardware, while there is any.
    if state and state.archs and state.detected and not any(gpu.usable for gpu in situation.host.gpus):
        planned_for = replace(
            planned_for, arch=str(ArchList(state.archs, state.ptx)), driver=intent.driver or state.driver
        )
    return replace(
        situation, request=replace(situation.request, intent=planned_for, repair=repair, before_repair=intent)
    )


def _kept_from_before(situation: Situation, backend: BackendName) -> tuple[State | None, Intent]:
    state, intent = situation.environment.state, situation.intent
    if state and state.backend != backend:
        return None, for_another_backend(intent, situation.request.remembered)
    return state, intent


def as_repair(plan: Plan, situation: Situation) -> Plan:
    """Adds the repair's own packages, and keeps what the repair was planned with out of the stored intent."""
    repair, intent, state = situation.request.repair, situation.request.before_repair, situation.environment.state
    assert repair
    # A project's own files name what else the repair brings.
    own = replace(repair, vendor=(), pypi=()) if situation.request.project else repair
    packages = _with_packages_of(own, plan.packages, situation)
    warnings = (*plan.notes.warnings, *_orphaned_needs(situation, repair, packages))
    plan = replace(plan, packages=packages, notes=plan.notes._replace(warnings=warnings))
    if not plan.pins:
        return plan
    release, _, tag = (plan.state.build or "").partition("+")
    if intent.release and release and not is_wished(intent.release, release, tag):
        intent = replace(intent, release=None)  # No build of it fits, so a later install must not insist on it.
    state = state if state and state.backend == plan.state.backend else None
    kept = replace(
        plan.state,
        intent=storable(replace(intent, no_framework=bool(state and state.intent and state.intent.no_framework))),
    )
    if state and state.detected and not kept.detected:
        kept = replace(kept, detected=True, driver=state.driver)
    return replace(plan, state=kept)


def plan_of_packages_alone(situation: Situation, backend: BackendName) -> Plan:
    """A plan that leaves the toolchain and the activation as they are, and so far changes nothing."""
    prefix, installed = situation.environment.prefix, situation.installed
    build = installed.version if installed and installed.backend == backend else None
    unrecorded = State(backend, (), (), False, build, None, Activation(str(prefix.path), prefix.kind or "venv"))
    state = replace(situation.environment.state or unrecorded, build=build)
    runtime, remembered = installed.runtime if installed and build else "", situation.request.remembered
    return Plan(prefix, state, situation.host.glibc or "", runtime=runtime, remembered=remembered, pins=False)


def _with_packages_of(repair: Repair, packages: Packages, situation: Situation) -> Packages:
    decided = {*map(name_of, packages.requirements)}
    if repair.build:  # A new build decides its own GPU wheels.
        decided.update(situation.recipes.names("gpu-stack"))
    vendor = (*packages.vendor, *(text for text in repair.vendor if not matches(name_of(text), decided)))
    known = known_as(situation.installed, situation.host.machine, situation.recipes)
    index = packages.index or situation.intent.index_url or (known.runtime.index if known else None)
    return replace(
        packages,
        vendor=vendor,
        index=index if vendor else None,
        pypi=(*packages.pypi, *(text for text in repair.pypi if not matches(name_of(text), decided))),
        replace=tuple(dict.fromkeys((*packages.replace, *repair.replace))),
        conda=repair.conda,
    )


def _orphaned_needs(situation: Situation, repair: Repair, packages: Packages) -> Iterator[str]:
    returning = [*packages.requirements, *repair.packages, *(re.split(r"[ =<>]", spec)[0] for spec in repair.conda)]
    leaving = set(repair.replace) - set(map(name_of, returning))
    if not leaving or repair.build:
        return
    for dist in situation.environment.distributions.values():
        for need in dist.requirements(situation.environment.prefix.python or ""):
            if normalise(need.name) in leaving and dist.name not in packages.replace:
                yield (
                    f"{dist.name} requires {need.name}, which is removed; installing {dist.name} "
                    "again would bring it back"
                )
