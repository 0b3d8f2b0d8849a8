"""Turn the best option into a plan."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.environment.distributions import Distribution, follow, location_of, matches, name_of, normalise
from gpuenv.environment.facts import Environment
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.inputs.wish_text import parse_wish
from gpuenv.model.builds import Build, Stack
from gpuenv.model.intent import Intent
from gpuenv.model.notes import Notebook, Notes
from gpuenv.model.wishes import Wanted, Wish
from gpuenv.plan.asks import Learnt, Pick
from gpuenv.plan.explanations import describe, newer_variants, why_not
from gpuenv.plan.fit import stack_misfits
from gpuenv.plan.guard import is_met_or_absent, stack_lines
from gpuenv.plan.intent import storable
from gpuenv.plan.model import Packages, Plan, Workload
from gpuenv.plan.options import Option, is_vendors, standing_demands
from gpuenv.plan.picking import Picker
from gpuenv.plan.planner import plan_around
from gpuenv.plan.repairs import as_repair, plan_of_packages_alone
from gpuenv.plan.variables import with_opened_libraries
from gpuenv.privacy import without_login
from gpuenv.rules.pins import bracketed, companion_range, pin_of
from gpuenv.rules.ranges import could_meet, within
from gpuenv.rules.variants import limits_for


def plan_option(option: Option, learnt: Learnt) -> Plan:
    """The stack's plan, with the user's packages beside it."""
    setting, stack, picks = option.setting, option.stack, option.picks
    situation, companions = setting.situation, _companions(option, learnt)
    if situation.request.adding:
        plan = _beside_the_installed(option, companions, _notes(option, learnt))
    else:
        if any(pick.variant.sdk and pick.variant.sdk.devel and not pick.kept for pick in picks):
            setting = setting._replace(situation=situation.intending(devel=True))
        pinned = companions if stack.build and _is_from_vendor(stack.build, situation) else ()
        plan = plan_around(setting, stack, _notes(option, learnt), pinned, any(p.variant.sdk for p in picks))
    if situation.request.repair:
        plan = as_repair(plan, situation)
    opened = {pick.ask.package.module_of(pick.ask.name): pick.variant.opens for pick in picks}
    state = replace(plan.state, activation=with_opened_libraries(plan.state.activation, plan.prefix, opened))
    packages = replace(plan.packages, replace=tuple(dict.fromkeys((*plan.packages.replace, *_rebuilt(option)))))
    return replace(plan, state=state, packages=packages, workload=_workload(option, companions, packages, learnt))


def _is_from_vendor(build: Build, situation: Situation) -> bool:
    return not build.on_pypi or bool(situation.intent.index_url)


def _companions(option: Option, learnt: Learnt) -> list[str]:
    """Those that are named, needed or installed; all of them where nothing at all is named."""
    situation, build = option.setting.situation, option.stack.build
    wanted = {*learnt.arriving, *(wish.name for wish in option.reading.family)}
    wanted |= situation.environment.distributions.keys() & situation.standing.keys()
    installing = not (situation.request.adding or situation.request.repair or situation.request.project)
    nothing_named = installing and all(wish.added for wish in situation.intent.wanted.wishes)
    return [name for name in (build.companions if build else ()) if name in wanted or nothing_named]


def _beside_the_installed(option: Option, companions: list[str], notes: Notes) -> Plan:
    situation, build, gpus = option.setting.situation, option.stack.build, option.setting.needs.archs
    assert situation.environment.state
    plan = plan_of_packages_alone(situation, situation.environment.state.backend)
    plan = replace(plan, notes=notes, state=replace(plan.state, intent=_with_additions(situation)))
    if situation.request.project:
        return replace(plan, packages=_as_install_would_pin(option, companions))
    absent = [name for name in companions if name not in situation.environment.distributions]
    if not build or not absent or not _is_from_vendor(build, situation):
        return plan
    vendor = tuple(pin_of(build, name, gpus, mirrored=True).requirement for name in absent)
    return replace(plan, packages=Packages(vendor, situation.intent.index_url or build.runtime.index))


def _as_install_would_pin(option: Option, companions: list[str]) -> Packages:
    """A project's file must name the whole stack, though `add` leaves that as it is."""
    situation, stack = option.setting.situation, option.stack
    known = known_as(situation.installed, option.setting.needs.machine, situation.recipes)
    pinned = companions if known and _is_from_vendor(known, situation) else ()
    packages = plan_around(option.setting, Stack.of(known) if known else stack, Notes(), pinned).packages
    return replace(packages, replace=(), retire=(), size_mb=0)


def _with_additions(situation: Situation) -> Intent:
    """A package that `install` named stays named."""
    state, earlier = situation.environment.state, situation.request.remembered
    stored = state.intent if state and state.intent else earlier
    named = {wish.name for wish in stored.wanted.wishes if not wish.added} - {""}
    kept = (wish for wish in situation.intent.wanted.wishes if wish.name != FRAMEWORK.name or not wish.added)
    wishes = [replace(wish, added=False) if wish.name in named else wish for wish in kept]
    wanted = replace(situation.intent.wanted, wishes=tuple(wishes))
    return storable(replace(stored, wanted=wanted, project=situation.intent.project))


def _rebuilt(option: Option) -> Iterator[str]:
    """Installed builds that another build of the same version may have to replace."""
    for pick in option.picks:
        if pick.ask.present and not pick.kept and (pick.variant.compiled or pick.index):
            yield pick.ask.present.dist.name


def _workload(option: Option, companions: list[str], packages: Packages, learnt: Learnt) -> Workload:
    situation, reading, gpus = option.setting.situation, option.reading, option.setting.needs.archs
    installed, picks = situation.environment.distributions, [p for p in option.picks if _takes_part(p, situation)]
    roots = [pick.root(gpus) for pick in picks if pick.ask.named]
    roots += (_by_name_if_installed(wish, situation) for wish in reading.others)
    roots += (pick.root(gpus) for pick in picks if not pick.ask.named)
    roots += (Wish(wish.name, wish.extras, wish.releases) for wish in reading.family)
    roots += (Wish(name) for name in companions if name not in situation.standing or name in packages.replace)
    roots += (parse_wish(text) for pick in picks for text in pick.variant.requires if not pick.served)
    roots += (parse_wish(text) for pick in picks for text in pick.variant.build.headers if pick.compiles)
    excludes = [name for pick in option.picks for name in _stands_in_for(pick)]
    roots = [wish for wish in dict.fromkeys(roots) if wish.name not in excludes]
    constraints = (*_constraints(option), *_against_clashes(option), *learnt.floors)
    asked = [*(f"{w.name}{bracketed(w.extras)}{w.specifier}" for w in roots if not w.location), *packages.requirements]
    unmet = follow(map(Requirement, asked), situation.environment.visible, option.setting.python.version)[1]
    changing = (
        packages.replace
        or situation.request.upgrade
        or situation.request.project
        or any(wish.location for wish in roots)
    )
    changing = changing or _only_uv_can_tell(situation.intent.wanted) or not installed.keys().isdisjoint(excludes)
    met = not changing and all(normalise(need.name) in excludes for need in unmet)
    met = met and all(is_met_or_absent(str(wish), installed) for wish in reading.constraints if not wish.location)
    theirs, preferences = tuple(map(str, reading.constraints)), _preferences(option)
    met = met and all(_is_as_preferred(wish, installed, preferences) for wish in roots)
    return Workload(
        *(tuple(roots), tuple(picks), constraints, theirs, tuple(excludes), _sources(situation), preferences),
        met=met,
        relaxed=situation.request.relaxed,
    )


def _only_uv_can_tell(wanted: Wanted) -> bool:
    """A pyproject.toml whose dependencies are dynamic."""
    return bool(wanted.project_file) and not any(wish.origin.endswith("pyproject.toml") for wish in wanted.wishes)


def _is_as_preferred(wish: Wish, installed: Mapping[str, Distribution], preferences: Mapping[str, str]) -> bool:
    if not (dist := installed.get(wish.name)):
        return True
    in_a_range = not wish.ranges or any(within(dist.version, allowed) for allowed in wish.ranges)
    return in_a_range and preferences.get(wish.name, dist.version) == dist.version


def _takes_part(pick: Pick, situation: Situation) -> bool:
    """An installed package whose own needs are unmet already must not block the rest."""
    if pick.ask.named or not pick.kept:
        return True
    environment, root = situation.environment, Requirement(pick.distribution)
    unmet = follow([root], environment.distributions, environment.prefix.python or "")[1]
    return all(normalise(need.name) not in environment.distributions for need in unmet)


def _stands_in_for(pick: Pick) -> list[str]:
    """The names that others may depend on, and that must not be installed beside it."""
    others = {pick.ask.name, pick.ask.wish.name, *pick.variant.excludes}
    return sorted(others - {pick.distribution})


def _by_name_if_installed(wish: Wish, situation: Situation) -> Wish:
    """A folder or URL that is merely remembered is not fetched again."""
    if not wish.location or situation.request.project:
        return wish
    plain = wish.location.removeprefix("git+").partition("#")[0]
    for dist in situation.environment.distributions.values():
        origin = location_of(dist)
        same = origin and (plain.rstrip("/") == origin.rstrip("/") or plain.startswith(f"{origin}@"))
        if same and not situation.request.upgrade and wish in situation.request.remembered.wanted.wishes:
            return Wish(dist.name, wish.extras, f"=={dist.version}")
    return wish


def _constraints(option: Option) -> tuple[str, ...]:
    situation, stack, recipes = option.setting.situation, option.stack, option.setting.situation.recipes
    environment, build = situation.environment, stack.build
    lines = limits_for(stack.runtime, option.setting.needs.archs, recipes)
    if situation.request.adding and not situation.request.project:
        lines = [line for line in lines if is_met_or_absent(line, environment.distributions)]
        lines += (*stack_lines(environment, recipes), *_frameworks_needs(environment))
    elif build and build.installed and not situation.request.project:
        lines += (line for line in stack_lines(environment, recipes) if name_of(line) in FRAMEWORK.family)
    if build and not _is_from_vendor(build, situation):
        builds = FRAMEWORK.builds(stack.runtime.backend, option.setting.needs.machine, recipes)
        lines += (name + companion_range(build, name, builds) for name in build.companions)
    lines += (text for pick in option.picks for text in pick.variant.constraints)
    lines += build.also if build else ()
    if situation.request.adding and not situation.request.project:
        lines += (f"{p.distribution}=={p.ask.present.dist.version}" for p in option.picks if p.kept and p.ask.present)
    return tuple(dict.fromkeys(lines))


def _against_clashes(option: Option) -> Iterator[str]:
    """Limits on the neighbours that would break an old release, unless the user's own pin says otherwise."""
    situation, build = option.setting.situation, option.stack.build
    releases = {pick.distribution: pick.ask.wish.releases.removeprefix("==") for pick in option.picks}
    releases |= {build.package: build.release} if build else {}
    pins = {wish.name: wish.releases for wish in (*option.reading.others, *option.reading.constraints)}
    for clash in situation.recipes.clash.values():
        keep = Requirement(clash.keep)
        applies = any(matches(name, [clash.package]) and within(v, clash.versions) for name, v in releases.items() if v)
        is_free = could_meet(pins.get(keep.name, ""), str(keep.specifier))
        if situation.request.adding:
            is_free = is_free and is_met_or_absent(clash.keep, situation.environment.distributions)
        if applies and is_free and not clash.symbol:
            yield clash.keep


def _frameworks_needs(environment: Environment) -> Iterator[str]:
    for name in filter(environment.distributions.__contains__, FRAMEWORK.family):
        needs = environment.distributions[name].requirements(environment.prefix.python or "")
        yield from (f"{n.name}{n.specifier}" for n in needs if n.specifier and n.name not in FRAMEWORK.family)


def _sources(situation: Situation) -> Wanted:
    wanted, recipes = situation.intent.wanted, situation.recipes

    def users(urls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(url for url in urls if not is_vendors(url, recipes))

    return replace(
        wanted,
        index="" if is_vendors(wanted.index, recipes) else wanted.index,
        extra_indexes=users(wanted.extra_indexes),
        links=users(wanted.links),
        fallback_indexes=users(wanted.fallback_indexes),
    )


def _preferences(option: Option) -> dict[str, str]:
    situation = option.setting.situation
    preferred = {name: dist.version for name, dist in situation.environment.visible.items()}
    if not situation.request.upgrade:
        preferred |= {w.name: w.specifier.lstrip("=") for w in option.reading.locked if w.name not in FRAMEWORK.family}
    if situation.request.upgrade:
        moving = {*(wish.name for wish in situation.intent.wanted.wishes), *(p.distribution for p in option.picks)}
        preferred = {name: version for name, version in preferred.items() if name not in moving}
    preferred |= {wish.name: wish.specifier.lstrip("=") for wish in option.reading.runtime_pins}
    if any(pick.ask.named and not pick.kept for pick in option.picks):
        # uv would rather hold the wanted package back than move these.
        return {name: version for name, version in preferred.items() if name not in FRAMEWORK.family}
    return preferred


def _notes(option: Option, learnt: Learnt) -> Notes:
    notes, stack, picker = Notebook(), option.stack, Picker(option.setting, learnt)
    notes.reasons.append(_stack_reason(option, learnt))
    for pick in option.picks:
        _note_pick(pick, option, picker, notes)
    served = {pick.ask.name for pick in option.picks}
    for ask in (ask for ask in option.reading.asks if ask.name not in served):
        reasons = (why_not(picker, ask, variant, stack) for variant in reversed(picker.candidates(ask)))
        why = next((misfit.text for misfit in reasons if misfit), f"it has no build for {stack.runtime}")
        notes.warnings.append(f"{ask.present or ask.name} may not work on the GPU: {why}")
    demands = replace(option.setting.needs.alone(), demands=standing_demands(option.setting, option.picks))
    for misfit in stack_misfits(stack, demands, option.setting.situation.recipes) if stack.incoming else ():
        notes.warnings += [f"{misfit.text}; it may stop working"] if misfit.constraint == "packages" else []
    if option.cost.undescribed:
        notes.warnings.append(f"the requirements were written for another runtime; {stack.runtime} takes its place")
    return notes.closed()


def _stack_reason(option: Option, learnt: Learnt) -> str:
    stack, situation = option.stack, option.setting.situation
    if stack.build and situation.installed and stack.label == situation.installed.version:
        return f"{stack.build} stays"
    if stack.build in learnt.builds:
        return f"{stack.build}: newer than the recipes, so it is judged by its metadata and by the audit"
    return f"{stack.build or stack.runtime}: it fits the packages and {option.setting.needs.in_words()}"


def _note_pick(pick: Pick, option: Option, picker: Picker, notes: Notebook) -> None:
    ask, variant = pick.ask, pick.variant
    if pick.kept:
        notes.reasons.append(f"{ask.present} stays")
        return
    origin = f", from {without_login(pick.index)}" if pick.index else ""
    how = f", compiled here for {', '.join(option.setting.needs.archs)}" if variant.compiled else origin
    notes.reasons.append(f"{ask.wish.name}: {pick.root(option.setting.needs.archs)}{how}")
    if variant.on_cpu:
        notes.warnings.append(f"{pick.distribution} will run on the CPU{f': {variant.note}' if variant.note else ''}")
    newer_ones = newer_variants(picker, pick)
    for newer in newer_ones[:1] if variant.below else newer_ones[-1:]:
        if misfit := why_not(picker, ask, newer, option.stack):
            notes.reasons.append(f"  not {describe(ask, replace(newer, below=''))}: {misfit.text}")
