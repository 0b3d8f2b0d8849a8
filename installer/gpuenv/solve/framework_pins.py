"""The user's pins of the framework and its companions: which builds meet them, and what to do where none can run."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from gpuenv.environment.distributions import matches
from gpuenv.errors import Conflict, Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build, Stack
from gpuenv.model.notes import Notebook, Relaxation
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.rules.ranges import could_meet, has_ceiling, within, without_ceiling
from gpuenv.solve.context import Context
from gpuenv.solve.fit import fitting_stacks, machine_misfits
from gpuenv.solve.selection import names_release, nothing_fits, stacks_of
from gpuenv.solve.sorting import SortedRequirements
from gpuenv.versions import first_dotted, major_minor, numbers


def meeting_pins(stacks: Sequence[Stack], requirements: SortedRequirements) -> list[Stack]:
    """Those whose builds could meet every pin."""
    builds = {id(stack): stack.build for stack in stacks if stack.build}
    for pin in requirements.family_pins:
        builds = {key: build for key, build in builds.items() if _has_tag(build, pin.tag)}
        newest = max((numbers(build.release) for build in builds.values() if build.on_pypi), default=())
        builds = {key: build for key, build in builds.items() if _could_serve(build, pin, newest)}
    return [stack for stack in stacks if id(stack) in builds]


def _has_tag(build: Build, tag: str) -> bool:
    return not tag or f"{build.tag}.".startswith(f"{tag}.")


def _could_serve(build: Build, pin: Requested, newest_on_pypi: tuple[int, ...]) -> bool:
    """A release that the recipes do not list may be on PyPI all the same, which resolving finds out."""
    version = _version_in(build, pin.name)
    if not version or within(version, pin.releases):
        return True
    if not build.on_pypi or not could_meet(pin.releases, f">{version}"):
        return False
    if pin.name == build.package:
        return not build.installed and numbers(version) == newest_on_pypi
    return could_meet(pin.releases, f"=={major_minor(version)}.*")


def unfit_pins(
    context: Context, requirements: SortedRequirements, known: Sequence[Stack], allowed: Sequence[Stack]
) -> Conflict:
    """Why no build will do. `allowed` are those of the known ones that the goal leaves, before any pin."""
    pins, pinned = requirements.family_pins, meeting_pins(allowed, requirements)
    subject = _subject(context, pins)
    if pinned:
        refusal = nothing_fits(pinned, context.needs, context.situation.recipes, subject)
    else:
        refusal = _no_such_build(context, known, subject)
    hint = refusal.hint + _other_gpu(context)
    if pins and (fitting := fitting_stacks(allowed, context)):
        hint = f"The nearest that runs here is {_with_its_companions(nearest_build(pins, fitting), pins)}. {hint}"
    return Conflict(refusal.message, hint, culprits=tuple(dict.fromkeys(pin.name for pin in pins)))


def _with_its_companions(build: Build, pins: Sequence[Requested]) -> str:
    """Where the build itself meets its pin, it is a companion that must move."""
    if not all(_is_met(pin, build) for pin in pins if pin.name == build.package):
        return str(build)
    companions = (f"{pin.name} {build.companions[pin.name]}" for pin in pins if pin.name in build.companions)
    return " with ".join(filter(None, (str(build), " and ".join(companions))))


def _subject(context: Context, pins: Sequence[Requested]) -> str:
    subject = f"{RUNTIME_TITLES[context.targets.backend]} build of {', '.join(map(str, pins)) or FRAMEWORK.name}"
    release = context.situation.intent.release
    return subject if release is None or context.goal.minimal else f"{subject} {release.strip()}"


def _no_such_build(context: Context, known: Sequence[Stack], subject: str) -> Refusal:
    builds, release = [stack.build for stack in known if stack.build], context.situation.intent.release
    if not builds:
        return Refusal(f"the recipes have no {subject} for {context.needs.machine}", "--cpu installs without a GPU.")
    if release is None:
        return Refusal(f"the recipes have no {subject}", "Choose another release.")
    other_tags = [build.label for build in builds if names_release(release.partition("+")[0], build.release, build.tag)]
    listed = dict.fromkeys(other_tags or (build.release for build in builds))
    return Refusal(f"the recipes have no {subject}", f"They have {', '.join(listed)}.")


def _other_gpu(context: Context) -> str:
    rivals = [gpu for gpu in context.situation.host.gpus if gpu.usable and gpu.backend != context.targets.backend]
    return f" To use {rivals[0]} instead, pass --{rivals[0].backend}." if context.targets.detected and rivals else ""


def nearest_build(pins: Sequence[Requested], fitting: Sequence[Stack]) -> Build:
    """The oldest that is at least as new as the pins, else the newest."""
    builds = [stack.build for stack in fitting if stack.build]
    later = [build for build in builds if all(_is_as_new_as(build, pin) for pin in pins)]
    return min(later, key=lambda build: numbers(build.release)) if later else builds[0]


def _version_in(build: Build, name: str) -> str:
    return {build.package: build.release, **build.companions}.get(name, "")


def _is_as_new_as(build: Build, pin: Requested) -> bool:
    return numbers(_version_in(build, pin.name)) >= numbers(first_dotted(pin.releases) or "")


def with_nearest(context: Context, requirements: SortedRequirements, passed_over: Container[str]) -> Context:
    """The same goal, whose pins of the framework give way if they cannot run here. The intent keeps them."""
    situation = context.situation
    known = stacks_of(FRAMEWORK.builds(context.targets.backend, context.needs.machine, situation.recipes))
    fitting, pinned = fitting_stacks(known, context), meeting_pins(known, requirements)
    if not fitting or fitting_stacks(pinned, context):
        return context
    left = [stack for stack in fitting if stack.build and stack.build.release not in passed_over]
    build = nearest_build(requirements.family_pins, left or fitting)
    unmet = [pin for pin in requirements.family_pins if not _is_met(pin, build)]
    tied = _tied_to_the_framework(requirements, build)
    absorbed = [found for found in requirements.others if matches(found.name, situation.recipes.names("absorbed"))]
    why = machine_misfits(pinned[0], context)[0].text if pinned else "the recipes have no such build"
    notes = Notebook(context.notes)
    _note_relaxations(unmet, tied, build, why, notes)
    notes.relaxed += (Relaxation(found.name, str(found), None, f"{build} holds it") for found in absorbed)
    asked = [found for found in situation.requirements if found not in absorbed]
    goal = replace(situation.goal, requirements=_relaxed(asked, requirements, tied, build))
    return replace(context, situation=replace(situation, goal=goal), notes=notes.closed())


def _is_met(pin: Requested, build: Build) -> bool:
    return within(_version_in(build, pin.name), pin.releases) and _has_tag(build, pin.tag)


def _tied_to_the_framework(requirements: SortedRequirements, build: Build) -> list[Requested]:
    """The pins that give way with the framework's. None does where only a companion moves."""
    own = [pin for pin in requirements.family_pins if pin.name == build.package]
    if own and all(pin.specifier.startswith("==") and _is_met(pin, build) for pin in own):
        return []
    extensions = (gpu.requested for gpu in requirements.gpu if gpu.package.extends_framework)
    return [requested for requested in extensions if has_ceiling(requested.releases)]


def with_later_pythons(context: Context) -> Iterator[Context]:
    """For a file that names a Python on which no stack runs here, oldest first."""
    assert context.goal.python
    asked = context.goal.python.version
    for minor in range(numbers(context.python.version)[1] + 1, 15):
        why = f"nothing that runs here has a build for Python {asked}"
        later = context.with_python(f"3.{minor}", f"Python 3.{minor}: {why}")
        relaxed = (Relaxation("python", f"python=={asked}", f"3.{minor}", why),)
        yield replace(later, notes=later.notes._replace(relaxed=relaxed))


def _note_relaxations(pins: list[Requested], tied: list[Requested], build: Build, why: str, notes: Notebook) -> None:
    versions = {**build.companions, build.package: build.label}
    notes.relaxed += (Relaxation(pin.name, str(pin), versions.get(pin.name), why) for pin in pins)
    notes.relaxed += (Relaxation(pin.name, str(pin), None, f"it is built against {build.package}") for pin in tied)
    said = f"{', '.join(map(str, pins))} cannot run here; {build} is the nearest"
    if tied:
        said += f", and the pins of {', '.join(sorted(pin.name for pin in tied))} give way with it"
    notes.warnings.append(said)


def _relaxed(
    asked: Sequence[Requested], requirements: SortedRequirements, tied: Sequence[Requested], build: Build
) -> tuple[Requested, ...]:
    reason, tied_names = "the nearest to your pin that runs here", {pin.name for pin in tied}
    relaxed = [Requested(build.package, specifier=f"=={build.release}", reason=reason)]
    relaxed += (Requested(found.name, reason=reason) for found in requirements.family if found.name != build.package)
    for requested in asked:
        if requested.name in tied_names:
            relaxed.append(replace(requested, specifier=without_ceiling(requested.releases), hashes=(), file=""))
        elif requested.name not in FRAMEWORK.family and requested not in requirements.runtime_pins:
            relaxed.append(requested)
    return tuple(relaxed)
