"""The requirements for a stack and its toolchain, and the index that each comes from."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.environment.distributions import allows, matches, name_of, normalise
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK, known_as
from gpuenv.model.builds import Build
from gpuenv.model.notes import Notebook
from gpuenv.model.toolchain import Provision, Toolchain
from gpuenv.rules.pins import Pin, companion_range, pin_of
from gpuenv.rules.ranges import within
from gpuenv.solve.holding import stack_roots
from gpuenv.solve.selection import first_fit, stacks_of
from gpuenv.solve.solution import Packages


def is_from_vendor(build: Build, situation: Situation) -> bool:
    """Whether it comes from a vendor's index, or the user's mirror of that, and not from PyPI."""
    return not build.on_pypi or bool(situation.intent.index_url)


def stack_packages(spec: ToolchainSpec, provision: Provision, notes: Notebook) -> Packages:
    """What must be installed, replaced and retired."""
    situation, build = spec.situation, spec.stack.incoming
    pins = _pins(spec, build) if build else []
    vendor = (*(pin.requirement for pin in pins if pin.from_vendor), *provision.vendor)
    pypi = (*(pin.requirement for pin in pins if not pin.from_vendor), *provision.pypi)
    replaced = _other_builds(spec, build, notes) if build else ()
    tools = _tools(spec, provision.toolchain, downloading=bool(vendor or pypi))
    return Packages(
        vendor,
        _index(spec, vendor, notes),
        (*pypi, *tools, *_giving_way(situation, provision.constraints, notes)),
        provision.constraints,
        replaced,
        _retired(situation, replaced),
        size_mb=provision.size_mb + _size_mb(build, situation),
    )


def _retired(situation: Situation, replaced: Sequence[str]) -> tuple[str, ...]:
    return tuple(stack_roots(situation.environment, situation.recipes)) if FRAMEWORK.name in replaced else ()


def _size_mb(build: Build | None, situation: Situation) -> int:
    is_there = build and situation.installed and situation.installed.version == build.label
    return build.size_mb if build and not is_there else 0


def beside_the_installed(spec: ToolchainSpec, companions: Sequence[str]) -> Packages:
    """For a stack that stays as it is: only the companions that its vendor must supply."""
    situation, build = spec.situation, spec.stack.build
    absent = [name for name in companions if name not in situation.environment.distributions]
    if not build or not absent or not is_from_vendor(build, situation):
        return Packages()
    vendor = tuple(pin_of(build, name, spec.needs.archs, mirrored=True).requirement for name in absent)
    return Packages(vendor, situation.intent.index_url or build.runtime.index)


def _pins(spec: ToolchainSpec, build: Build) -> list[Pin]:
    situation, mirrored = spec.situation, bool(spec.situation.intent.index_url)
    own, *companions = (pin_of(build, name, spec.needs.archs, mirrored) for name in (build.package, *spec.companions))
    companions = [_unless_it_has_moved(pin, build, situation) for pin in companions]
    return [own, *companions, *(Pin(text, own.from_vendor) for text in build.also)]


def _unless_it_has_moved(pin: Pin, build: Build, situation: Situation) -> Pin:
    """Beside a framework that stays, a companion stays too at any release that fits."""
    dist, installed = situation.environment.distributions.get(name_of(pin.requirement)), situation.installed
    stays = installed and installed.version == build.label
    if pin.from_vendor or not stays or not dist or "+" in dist.version:
        return pin
    builds = FRAMEWORK.builds(build.runtime.backend, situation.host.machine, situation.recipes)
    needs = dist.requirements(situation.environment.prefix.python or "", starting=build.package)
    if _accepts(needs, build) and within(dist.version, companion_range(build, dist.name, builds)):
        return Pin(f"{dist.name}=={dist.version}", from_vendor=False)
    return pin


def _accepts(needs: Iterable[Requirement], build: Build) -> bool:
    return all(allows(need, build.release) for need in needs if need.name == build.package)


def _index(spec: ToolchainSpec, vendor: Sequence[str], notes: Notebook) -> str | None:
    situation, goal = spec.situation, spec.situation.goal
    if not vendor:
        is_new = goal.intent.index_url and not goal.remembered.index_url
        if is_new and not goal.minimal and not situation.requested:
            notes.warnings.append("--index-url has no effect: nothing in this plan comes from a vendor's index")
        return None
    if not (index := goal.intent.index_url or spec.stack.runtime.index):
        raise Refusal(f"the recipes do not know which index has {vendor[0]}", "Name it with --index-url.")
    if goal.intent.pypi_only:
        raise Refusal(f"PyPI does not have {vendor[0]}", "Leave out --pypi-only, or name a mirror with --index-url.")
    return index


def _tools(spec: ToolchainSpec, toolchain: Toolchain | None, downloading: bool) -> Iterator[str]:
    """What builds extensions, and pip for a new venv. A project's next sync would remove pip."""
    goal, prefix = spec.situation.goal, spec.situation.environment.prefix
    if toolchain and (goal.toolchain == "provided" or goal.project):
        yield from _build_tools(spec, downloading or bool(toolchain.conda_specs))
    if not prefix.kind and not goal.conda and not goal.project:
        yield "pip"


def _build_tools(spec: ToolchainSpec, downloading: bool) -> Iterator[str]:
    situation = spec.situation
    # Adopting an SDK in an existing environment downloads nothing, not even these.
    if downloading or situation.goal.project or not situation.environment.prefix.python:
        yield from situation.recipes.names("build-tools")
    if spec.stack.incoming:
        yield from situation.recipes.names(f"{FRAMEWORK.name}-build-tools")


def _giving_way(situation: Situation, constraints: Iterable[str], notes: Notebook) -> Iterator[str]:
    for constraint in constraints:
        dist = situation.environment.distributions.get(name_of(constraint))
        if dist and not allows(Requirement(constraint), dist.version):
            notes.warnings.append(
                f"{dist.name} {dist.version} is too new for this compiler, and gives way to {constraint}"
            )
            yield constraint


def _other_builds(spec: ToolchainSpec, build: Build, notes: Notebook) -> tuple[str, ...]:
    """A pin such as `==2.16.0` is met by 2.16.0+cpu too, so other builds are named for removal."""
    situation = spec.situation
    tags = {name: dist.version.partition("+")[2] for name, dist in situation.environment.distributions.items()}
    if (installed := situation.installed) and installed.version == build.label and not installed.conda_owned:
        return tuple(name for name in tags if name in FRAMEWORK.family and tags[name] not in ("", build.tag))
    _warn_of_replacing(spec, build, notes)
    return _of_the_stack(tags, situation.recipes.names("gpu-stack"))


def _of_the_stack(tags: dict[str, str], stack: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name, tag in tags.items() if name in FRAMEWORK.family or (tag and matches(name, stack)))


def _warn_of_replacing(spec: ToolchainSpec, build: Build, notes: Notebook) -> None:
    if not (installed := spec.situation.installed):
        return
    how = "is removed through conda and replaced" if installed.conda_owned else "is replaced"
    if installed.release != build.release and _could_keep(installed.release, spec):
        how += f"; `--torch {installed.release}` would keep its release"
    notes.warnings.append(f"the installed {installed} {how}")


def _could_keep(release: str, spec: ToolchainSpec) -> bool:
    situation = spec.situation
    if situation.goal.minimal or situation.requested:
        return False
    builds = FRAMEWORK.builds(spec.stack.runtime.backend, spec.needs.machine, situation.recipes)
    same = stacks_of(build for build in builds if build.release == release)
    return bool(first_fit(same, spec.needs, situation.recipes))


def with_goals_own(packages: Packages, situation: Situation, notes: Notebook) -> Packages:
    """With the goal's pins and removals, but for the pins of what the stack decides."""
    goal, decided = situation.goal, set(map(name_of, packages.requirements))
    if goal.stack == "rebuilt":
        decided.update(situation.recipes.names("gpu-stack"))
    vendor, pypi = (
        [pin for pin in pins if not matches(name_of(pin), decided)] for pins in (goal.vendor_pins, goal.pins)
    )
    packages = replace(
        packages,
        vendor=(*packages.vendor, *vendor),
        index=packages.index or (_index_of_installed(situation) if vendor else None),
        pypi=(*packages.pypi, *pypi),
        replace=tuple(dict.fromkeys((*packages.replace, *goal.remove))),
        conda=goal.conda_specs,
    )
    notes.warnings += _orphaned_needs(situation, packages)
    return packages


def _index_of_installed(situation: Situation) -> str | None:
    known = known_as(situation.installed, situation.host.machine, situation.recipes)
    return situation.intent.index_url or (known.runtime.index if known else None)


def _orphaned_needs(situation: Situation, packages: Packages) -> Iterator[str]:
    """Warnings for the packages that stay and require one that leaves for good."""
    environment, leaving = situation.environment, leaving_for_good(situation, packages)
    for dist in environment.distributions.values() if leaving else ():
        for need in dist.requirements(environment.prefix.python or ""):
            if normalise(need.name) in leaving and dist.name not in packages.replace:
                yield (
                    f"{dist.name} requires {need.name}, which is removed; installing {dist.name} "
                    "again would bring it back"
                )


def leaving_for_good(situation: Situation, packages: Packages) -> set[str]:
    """Those that the goal removes and does not ask for again."""
    goal = situation.goal
    if goal.stack == "rebuilt" or goal.project:
        return set()
    returning = {*map(name_of, packages.requirements), *(requested.name for requested in situation.requirements)}
    return set(goal.remove) - returning - {normalise(re.split(r"[ =<>]", spec)[0]) for spec in goal.conda_specs}
