"""The requirements for a stack and its toolchain, and the index that each comes from."""

from collections.abc import Iterable, Iterator, Sequence

from packaging.requirements import Requirement

from gpuenv.backends.protocol import Order
from gpuenv.environment.distributions import allows, matches, name_of
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build
from gpuenv.model.notes import Notebook
from gpuenv.model.toolchain import Provision, Toolchain
from gpuenv.plan.guard import stack_roots
from gpuenv.plan.model import Packages
from gpuenv.plan.selection import first_fit, stacks_of
from gpuenv.rules.pins import Pin, companion_range, pin_of
from gpuenv.rules.ranges import within


def plan_packages(order: Order, provision: Provision, notes: Notebook) -> Packages:
    """What must be installed, replaced and retired."""
    situation, build = order.situation, order.stack.incoming
    pins = _pins(order, build) if build else []
    vendor = (*(pin.requirement for pin in pins if pin.from_vendor), *provision.vendor)
    pypi = (*(pin.requirement for pin in pins if not pin.from_vendor), *provision.pypi)
    replaced = _other_builds(order, build, notes) if build else ()
    tools = _tools(order, provision.toolchain, downloading=bool(vendor or pypi))
    is_new = build and not (situation.installed and situation.installed.version == build.label)
    return Packages(
        vendor,
        _index(order, vendor, notes),
        (*pypi, *tools, *_giving_way(situation, provision.constraints, notes)),
        provision.constraints,
        replaced,
        tuple(stack_roots(situation.environment, situation.recipes)) if FRAMEWORK.name in replaced else (),
        size_mb=provision.size_mb + (build.size_mb if build and is_new else 0),
    )


def _pins(order: Order, build: Build) -> list[Pin]:
    situation = order.situation
    companions = list(build.companions if order.companions is None else order.companions)
    if situation.request.repair and not situation.request.project:  # It brings no companion that was not there.
        companions = [name for name in companions if name in situation.environment.distributions]
    mirrored = bool(situation.intent.index_url)
    pins = [pin_of(build, name, order.needs.archs, mirrored) for name in (build.package, *companions)]
    pins[1:] = [_unless_it_has_moved(pin, build, situation) for pin in pins[1:]]
    return pins + [Pin(text, pins[0].from_vendor) for text in build.also]


def _unless_it_has_moved(pin: Pin, build: Build, situation: Situation) -> Pin:
    """Beside a framework that stays, a companion stays too at any release that fits."""
    dist, installed = situation.environment.distributions.get(name_of(pin.requirement)), situation.installed
    if pin.from_vendor or not dist or not installed or installed.version != build.label or "+" in dist.version:
        return pin
    builds = FRAMEWORK.builds(build.runtime.backend, situation.host.machine, situation.recipes)
    needs = dist.requirements(situation.environment.prefix.python or "")
    accepts = all(allows(need, build.release) for need in needs if need.name == build.package)
    if accepts and within(dist.version, companion_range(build, dist.name, builds)):
        return Pin(f"{dist.name}=={dist.version}", from_vendor=False)
    return pin


def _index(order: Order, vendor: Sequence[str], notes: Notebook) -> str | None:
    request, mirror = order.situation.request, order.situation.intent.index_url
    if vendor and not (mirror or order.stack.runtime.index):
        raise Refusal(f"the recipes do not know which index has {vendor[0]}", "Name it with --index-url.")
    if vendor and order.situation.intent.pypi_only:
        raise Refusal(f"PyPI does not have {vendor[0]}", "Leave out --pypi-only, or name a mirror with --index-url.")
    if vendor:
        return mirror or order.stack.runtime.index
    if mirror and not request.repair and not request.remembered.index_url and order.companions is None:
        notes.warnings.append("--index-url has no effect: nothing in this plan comes from a vendor's index")
    return None


def _tools(order: Order, toolchain: Toolchain | None, downloading: bool) -> Iterator[str]:
    """What builds extensions, and pip for a new venv."""
    request, recipes, prefix = order.situation.request, order.situation.recipes, order.situation.environment.prefix
    if toolchain and (not request.repair or request.repair.toolchain):
        # Adopting an SDK in an existing environment downloads nothing, not even these.
        if downloading or toolchain.conda_specs or request.project or not prefix.python:
            yield from recipes.names("build-tools")
        if order.stack.incoming:
            yield from recipes.names(f"{FRAMEWORK.name}-build-tools")
    if not prefix.kind and not request.conda and not request.project:
        yield "pip"


def _giving_way(situation: Situation, constraints: Iterable[str], notes: Notebook) -> Iterator[str]:
    for constraint in constraints:
        dist = situation.environment.distributions.get(name_of(constraint))
        if dist and not allows(Requirement(constraint), dist.version):
            notes.warnings.append(
                f"{dist.name} {dist.version} is too new for this compiler, and gives way to {constraint}"
            )
            yield constraint


def _could_keep_its_release(order: Order) -> bool:
    situation = order.situation
    if not situation.installed or situation.request.repair or situation.intent.wanted:
        return False
    builds = FRAMEWORK.builds(order.stack.runtime.backend, order.needs.machine, situation.recipes)
    same = stacks_of(build for build in builds if build.release == situation.installed.release)
    return bool(first_fit(same, order.needs, situation.recipes))


def _other_builds(order: Order, build: Build, notes: Notebook) -> tuple[str, ...]:
    """A pin such as `==2.16.0` is met by 2.16.0+cpu too, so other builds are named for removal."""
    situation = order.situation
    installed, distributions = situation.installed, situation.environment.distributions
    if installed and installed.version == build.label and not installed.conda_owned:
        tags = {name: dist.version.partition("+")[2] for name, dist in distributions.items()}
        return tuple(name for name, tag in tags.items() if name in FRAMEWORK.family and tag not in ("", build.tag))
    if installed:
        how = "is removed through conda and replaced" if installed.conda_owned else "is replaced"
        if installed.release != build.release and _could_keep_its_release(order):
            how += f"; `--torch {installed.release}` would keep its release"
        notes.warnings.append(f"the installed {installed} {how}")
    stack = situation.recipes.names("gpu-stack")
    return tuple(
        n for n, dist in distributions.items() if n in FRAMEWORK.family or ("+" in dist.version and matches(n, stack))
    )
