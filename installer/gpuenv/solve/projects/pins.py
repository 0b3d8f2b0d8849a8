"""The requirements that gpuenv writes into a project, and the index of each."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from gpuenv.catalog.recipes import VENDOR_WHEELS
from gpuenv.environment.distributions import follow, matches, name_of
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.lock import Locked
from gpuenv.model.project import OWN_GROUP
from gpuenv.rules.ranges import could_meet
from gpuenv.solve.solution import Solution
from gpuenv.solve.variants import VariantChoice
from gpuenv.versions import major_minor


@dataclass(frozen=True)
class ProjectPin:
    requirement: Requirement
    index: str | None = None

    @property
    def name(self) -> str:
        return name_of(self.requirement.name)


def project_pins(solution: Solution, situation: Situation, resolved: Mapping[str, Locked]) -> list[ProjectPin]:
    """`resolved` has what the vendors' indexes gave. An index counts only for direct dependencies, so all is named."""
    by_name = _planned_pins(solution)
    for pin in (*_only_a_vendors(solution, situation, resolved), *_family(solution, situation, resolved)):
        if pin.name not in by_name or (pin.index and not by_name[pin.name].index):
            by_name[pin.name] = pin
    return sorted(by_name.values(), key=lambda pin: (pin.name not in FRAMEWORK.family, pin.name))


def _planned_pins(solution: Solution) -> dict[str, ProjectPin]:
    packages, workload = solution.packages, solution.workload
    pins = [ProjectPin(Requirement(text)) for text in packages.pypi if text != "pip"]
    pins += (ProjectPin(Requirement(text), packages.index) for text in packages.vendor)
    by_name = {pin.name: pin for pin in pins}
    for choice in workload.variants:
        by_name[choice.distribution] = _of_variant(choice, solution)
        for pin in _libraries_of(choice):
            by_name.setdefault(pin.name, pin)
    return by_name


def _of_variant(choice: VariantChoice, solution: Solution) -> ProjectPin:
    """A compiled package is rebuilt at whatever version the project locks."""
    versions = "" if choice.kept and choice.variant.compiled else choice.versions
    return ProjectPin(Requirement(str(replace(choice.root(solution.archs), specifier=versions))))


def _libraries_of(choice: VariantChoice) -> Iterator[ProjectPin]:
    if not choice.served:
        yield from (ProjectPin(Requirement(text)) for text in (*choice.variant.requires, *choice.variant.build.headers))


def _only_a_vendors(solution: Solution, situation: Situation, resolved: Mapping[str, Locked]) -> Iterator[ProjectPin]:
    offered = {name for choice in solution.workload.variants for name in choice.bound}
    for package in (*resolved.values(), *_staying_from_vendor(solution, situation)):
        is_special = "+" in package.version or matches(package.name, situation.recipes.names(VENDOR_WHEELS))
        if package.origin and (is_special or package.name in (*offered, *FRAMEWORK.family)):
            yield ProjectPin(Requirement(f"{package.name}=={package.version}"), package.origin)


def _staying_from_vendor(solution: Solution, situation: Situation) -> Iterator[Locked]:
    installed = {n: d for n, d in situation.environment.distributions.items() if n not in solution.packages.replace}
    reached, _ = follow(map(Requirement, solution.packages.vendor), installed, solution.prefix.python or "")
    return (Locked(name, installed[name].version, origin=solution.packages.index) for name in sorted(reached))


def _family(solution: Solution, situation: Situation, resolved: Mapping[str, Locked]) -> Iterator[ProjectPin]:
    """Those that the plan leaves to the resolver: PyPI's companions, and a build that merely stays."""
    roots = {requested.name: requested for requested in solution.workload.roots}
    installed = situation.environment.distributions.get(FRAMEWORK.name)
    if installed and solution.build and FRAMEWORK.name not in solution.packages.replace:
        yield ProjectPin(Requirement(f"{FRAMEWORK.name}=={installed.version}"))
    for name in FRAMEWORK.family:
        if name in resolved:
            yield ProjectPin(Requirement(f"{name}=={resolved[name].version}"))
        elif name in roots:
            yield ProjectPin(Requirement(name))


def index_names(urls: Iterable[str | None]) -> dict[str, str]:
    """The name in the project's file of each of gpuenv's indexes."""
    unique = dict.fromkeys(filter(None, urls))
    return {url: OWN_GROUP + (f"-{number + 1}" if number else "") for number, url in enumerate(unique)}


def where_they_hold(solution: Solution, allowed_pythons: str) -> str:
    """A project is locked for every system and Python that it allows, and these builds are not for all."""
    python = major_minor(solution.prefix.python or "")
    older = f" and python_version >= '{python}'" if could_meet(allowed_pythons, f"<{python}") else ""
    return f"sys_platform == 'linux'{older}"


def elsewhere(marker: str) -> str:
    """The opposite of what `where_they_hold` gives."""
    return marker.replace("==", "!=").replace(">=", "<").replace(" and ", " or ")


def narrowed(marker: str | None, condition: str) -> str:
    if not marker:
        return condition
    return marker if condition in marker else f"({marker}) and ({condition})"
