"""The stacks that the user's pins and this machine leave to choose from."""

from collections.abc import Iterable
from dataclasses import replace

from gpuenv.backends import backend_named
from gpuenv.errors import Conflict, Refusal
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.model.builds import Build, Runtime, Stack
from gpuenv.model.notes import Notebook
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.model.wishes import Wish
from gpuenv.plan.asks import Learnt
from gpuenv.plan.fit import stack_misfits
from gpuenv.plan.planner import Setting
from gpuenv.plan.reading import Reading
from gpuenv.plan.runtimes import runtime_alone
from gpuenv.plan.selection import is_wished, nothing_fits, stacks_of
from gpuenv.plan.stacks import as_it_stands
from gpuenv.rules.ranges import could_meet, within
from gpuenv.versions import first_dotted, major_minor, numbers


def brings_framework(setting: Setting, reading: Reading, learnt: Learnt) -> bool:
    """When something needs it, when it is named or installed, or when no other GPU framework is."""
    situation = setting.situation
    needers = [ask.name for ask in reading.asks if ask.package.extends_framework and (ask.named or not ask.present)]
    needers += [wish.name for wish in reading.family] or learnt.arriving & {FRAMEWORK.name}
    if situation.installed:
        return not situation.intent.no_framework or bool(needers)
    if needers and (situation.request.adding or situation.intent.no_framework):
        who = "the request" if needers[0] in FRAMEWORK.family else needers[0]
        raise Conflict(
            f"{who} needs {FRAMEWORK.name}, and this environment has no {FRAMEWORK.name}",
            "Run `gpuenv install` without --no-torch.",
        )
    if situation.request.adding or situation.intent.no_framework or situation.request.repair:
        return bool(needers)
    wishes = situation.intent.wanted.wishes
    named = [wish for wish in wishes if not wish.added]
    known = situation.recipes.packages_by_name
    others = [known[n][1] for n in (*(w.name for w in named), *(learnt.arriving if named else ())) if n in known]
    return bool(needers or situation.intent.release) or all(package.extends_framework for package in others)


def framework_stacks(setting: Setting, reading: Reading, learnt: Learnt) -> list[Stack]:
    """The builds that fit, best first. A pin that none of them meets is refused with the nearest that does."""
    situation, backend = setting.situation, setting.targets.backend
    known = stacks_of([*learnt.builds, *FRAMEWORK.builds(backend.name, setting.needs.machine, situation.recipes)])
    if situation.request.adding or situation.intent.no_framework:
        return [_standing(setting, reading)]
    installed = situation.installed
    if installed and installed.backend == backend.name and not _is_replannable(setting, known):
        known.insert(0, as_it_stands(situation, backend, setting.needs))
    if situation.intent.release and not situation.request.repair:
        known = [s for s in known if s.build and is_wished(situation.intent.release, s.build.release, s.build.tag)]
    pinned = _pinned(known, reading)
    if fitting := fitting_stacks(pinned, setting):
        return fitting
    raise _unfit_pin(setting, reading, pinned, fitting_stacks(known, setting))


def _is_replannable(setting: Setting, known: list[Stack]) -> bool:
    installed, needs = setting.situation.installed, setting.needs
    same = [s.build for s in known if s.build and installed and s.label == installed.version]
    return bool(installed and same and not installed.conda_owned and (same[0].on_pypi or not needs.pypi_only))


def fitting_stacks(stacks: Iterable[Stack], setting: Setting) -> list[Stack]:
    """Whatever is installed."""
    lenient = replace(setting.needs.alone(), native_compiler=False)
    return [stack for stack in stacks if not stack_misfits(stack, lenient, setting.situation.recipes)]


def _standing(setting: Setting, reading: Reading) -> Stack:
    situation = setting.situation
    assert situation.installed
    stack = as_it_stands(situation, backend_named(situation.installed.backend), setting.needs)
    if known := known_as(situation.installed, setting.needs.machine, situation.recipes):
        stack = replace(stack, build=replace(known, installed=True, runtime=stack.runtime, targets=stack.targets))
    if not _pinned([stack], reading):
        asked = ", ".join(str(wish) for wish in (*reading.family, *reading.family_limits) if wish.specifier)
        raise Conflict(f"the request requires {asked}, and the environment is pinned to {situation.installed}")
    return stack


def _pinned(stacks: list[Stack], reading: Reading) -> list[Stack]:
    for wish in (*reading.family, *reading.family_limits):
        stacks = [s for s in stacks if s.build and f"{s.build.tag}.".startswith(f"{wish.tag}." if wish.tag else "")]
        stacks = [stack for stack in stacks if stack.build and _could_serve(stack.build, wish, stacks)]
    return stacks


def _could_serve(build: Build, wish: Wish, stacks: list[Stack]) -> bool:
    """A release that the recipes do not list may be on PyPI all the same, which resolving finds out."""
    version = build.release if wish.name == build.package else build.companions.get(wish.name)
    if not version or within(version, wish.releases):
        return True
    if not build.on_pypi or not could_meet(wish.releases, f">{version}"):
        return False
    if wish.name == build.package:
        newest = max(numbers(stack.build.release) for stack in stacks if stack.build and stack.build.on_pypi)
        return not build.installed and numbers(version) == newest
    return could_meet(wish.releases, f"=={major_minor(version)}.*")


def _unfit_pin(setting: Setting, reading: Reading, pinned: list[Stack], fitting: list[Stack]) -> Refusal:
    situation = setting.situation
    asked = [str(wish) for wish in (*reading.family, *reading.family_limits) if wish.specifier]
    subject = f"{RUNTIME_TITLES[setting.targets.backend.name]} build of {', '.join(asked) or FRAMEWORK.name}"
    subject += f" {situation.intent.release}" if situation.intent.release else ""
    refusal = Refusal(f"the recipes have no {subject}", "Choose another release.")
    if pinned:
        refusal = nothing_fits(pinned, setting.needs, situation.recipes, subject)
    if fitting and asked:
        refusal.hint = (
            f"The nearest that runs here is {nearest_build(reading, fitting)}; --nearest takes it. {refusal.hint}"
        )
    return Conflict(refusal.message, refusal.hint)


def nearest_build(reading: Reading, fitting: list[Stack]) -> Build:
    """The oldest that is at least as new as the pins, else the newest."""
    builds = [stack.build for stack in fitting if stack.build]
    floors = {w.name: numbers(first_dotted(w.releases) or "") for w in (*reading.family_limits, *reading.family)}
    versions = [(build, {build.package: build.release, **build.companions}) for build in builds]
    later = [b for b, own in versions if all(numbers(own.get(name, "")) >= floor for name, floor in floors.items())]
    return min(later, key=lambda build: numbers(build.release)) if later else builds[0]


def with_nearest(setting: Setting, reading: Reading) -> Setting:
    """The same request, whose pins of the framework give way if they cannot run here."""
    situation = setting.situation
    known = stacks_of(FRAMEWORK.builds(setting.targets.backend.name, setting.needs.machine, situation.recipes))
    fitting = fitting_stacks(known, setting)
    if not fitting or fitting_stacks(_pinned(known, reading), setting):
        return setting
    build, wanted = nearest_build(reading, fitting), situation.intent.wanted
    wishes = [Wish(build.package, specifier=f"=={build.release}")]
    wishes += (Wish(wish.name) for wish in reading.family if wish.name != build.package)
    tied = {ask.wish.name for ask in reading.asks if ask.package.extends_framework}
    rest = (w for w in wanted.wishes if w.name not in FRAMEWORK.family and w not in reading.runtime_pins)
    wishes += (
        replace(w, specifier=w.releases.replace("==", ">="), hashes=(), file="") if w.name in tied else w for w in rest
    )
    limits = tuple(wish for wish in wanted.constraints if wish.name not in FRAMEWORK.family)
    said = f"{', '.join(map(str, (*reading.family, *reading.family_limits)))} cannot run here; {build} is the nearest"
    said += f", and the pins of {', '.join(sorted(tied))} give way with it" if tied else ""
    situation = situation.intending(wanted=replace(wanted, wishes=tuple(wishes), constraints=limits))
    return setting._replace(
        situation=replace(situation, request=replace(situation.request, relaxed=(*FRAMEWORK.family, *sorted(tied)))),
        notes=setting.notes._replace(warnings=(*setting.notes.warnings, said)),
    )


def bare_stacks(setting: Setting) -> list[Stack]:
    """Runtimes with no framework, best first."""
    situation, backend = setting.situation, setting.targets.backend
    toolchain = situation.environment.toolchain
    if situation.request.adding:
        return [Stack(Runtime(backend.name, toolchain.version if toolchain else "", setting.needs.archs))]
    builds = FRAMEWORK.builds(backend.name, setting.needs.machine, situation.recipes)
    usual = Stack(runtime_alone(situation, backend, builds, setting.needs, Notebook()))
    runtimes = [
        *(b.runtime for b in builds if not b.runtime.self_contained),
        *backend.runtimes(builds, situation.recipes),
    ]
    by_release = {usual.label: usual}
    for stack in fitting_stacks(map(Stack, runtimes), setting):
        by_release.setdefault(stack.label, stack)
    return list(by_release.values())
