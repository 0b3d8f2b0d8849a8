"""Which packages to load, and the steps that load each."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpuenv.backends import backend_named
from gpuenv.catalog.entries import FirstUse
from gpuenv.doctor.loading.modules import extension_module, main_module
from gpuenv.doctor.loading.suspects import is_suspect
from gpuenv.environment.distributions import Distribution, follow, matches, normalise
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.packages import Present
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.vendors import CPU
from gpuenv.rules.ranges import within


class Step(NamedTuple):
    code: str
    is_lenient: bool = False
    """It may use names that the installed release lacks, which is then no fault."""


class Probe(NamedTuple):
    package: str
    steps: tuple[Step, ...]
    extensions: tuple[str, ...] = ()
    """Extension modules, of which one must load if the steps have tried none."""
    is_dependency: bool = False
    """It is loaded only because it uses a framework or the GPU. Programs reach it through another package."""


def has_working_gpu(inspection: Inspection) -> bool:
    """Whether a package may expect a driver here."""
    if not inspection.backend or inspection.backend == CPU or not inspection.gpus:
        return False
    backend = backend_named(inspection.backend)
    return not backend.driver_fault(inspection.host) and not backend.was_given_no_gpu(inspection.host)


def asked_for(inspection: Inspection) -> set[str]:
    """The installed distributions that the user named to gpuenv."""
    names = {requested.name for requested in inspection.situation.intent.wanted.requirements}
    names |= {found.dist.name for found in inspection.gpu_packages if found.name in names}
    return names & inspection.distributions.keys()


def choose_probes(inspection: Inspection) -> list[Probe]:
    """For the GPU packages, the frameworks' users, the suspects, and what was asked for or nothing else requires."""
    on_top = asked_for(inspection) | required_by_nothing(inspection)
    foremost = {*on_top, *FRAMEWORK.family, *(found.dist.name for found in inspection.gpu_packages)}
    probes = []
    for name, dist in inspection.distributions.items():
        uses = _first_uses(dist, inspection, name in on_top)
        if name in foremost or uses or _is_in_doubt(dist, inspection):
            probes.append(_probe(dist, inspection, uses))
        elif _has_to_do_with_the_gpu(dist, inspection):
            probes.append(_probe(dist, inspection, uses)._replace(is_dependency=True))
    return [probe for probe in probes if probe.steps]


def probes_for(names: Collection[str], inspection: Inspection) -> list[Probe]:
    """For these installed distributions alone."""
    dists = [dist for name, dist in inspection.distributions.items() if name in names]
    probes = (_probe(dist, inspection, _first_uses(dist, inspection, True)) for dist in dists)
    return [probe for probe in probes if probe.steps]


def required_by_nothing(inspection: Inspection) -> set[str]:
    """Of the environment's own. A system's Python also holds the system's tools, which nobody imports."""
    own, python = inspection.environment.distributions, inspection.prefix.python or ""
    needs = [need for dist in own.values() for need in dist.requirements(python) if normalise(need.name) != dist.name]
    required = follow(needs, own, python)[0]
    return {name for name in own.keys() - required if not _is_from_a_package_manager(name, inspection)}


def suspects_among(names: Iterable[str], inspection: Inspection) -> set[str]:
    """The installed ones that may not go with what they require."""
    installed = inspection.distributions
    return {name for name in names if name in installed and _is_in_doubt(installed[name], inspection)}


def _is_in_doubt(dist: Distribution, inspection: Inspection) -> bool:
    is_own = dist.name in inspection.environment.distributions and not _is_from_a_package_manager(dist.name, inspection)
    return is_own and is_suspect(dist, inspection)


def _is_from_a_package_manager(name: str, inspection: Inspection) -> bool:
    """conda and a Linux distribution keep their own records of who requires whom."""
    if inspection.prefix.kind == "system":
        return not inspection.distributions[name].record
    return inspection.environment.conda_owns(name)


def _has_to_do_with_the_gpu(dist: Distribution, inspection: Inspection) -> bool:
    extension = inspection.extensions.get(dist.name)
    if extension and (extension.has_gpu_code or extension.linking(FRAMEWORK.library_names)):
        return True
    needs = dist.requirements(inspection.prefix.python or "")
    return any(matches(normalise(need.name), inspection.recipes.names("frameworks")) for need in needs)


def _first_uses(dist: Distribution, inspection: Inspection, is_on_top: bool) -> list[FirstUse]:
    own = (use for use in inspection.recipes.first_use.values() if matches(dist.name, use.packages))
    wanted = (use for use in own if within(dist.version, use.versions) and (is_on_top or not use.only_on_top))
    return [use for use in wanted if _has_what_it_takes(use, inspection)]


def _has_what_it_takes(use: FirstUse, inspection: Inspection) -> bool:
    if use.backend and (use.backend != inspection.backend or not has_working_gpu(inspection)):
        return False
    return all(any(matches(name, [other]) for name in inspection.distributions) for other in use.beside)


def _probe(dist: Distribution, inspection: Inspection, uses: list[FirstUse]) -> Probe:
    module = None if matches(dist.name, inspection.recipes.names("never-imported")) else main_module(dist)
    if not module:
        return Probe(dist.name, ())
    steps = [Step(f"import {module}")]
    known = next((found for found in inspection.gpu_packages if found.dist.name == dist.name), None)
    if known and _must_pass_its_test(known, inspection):
        steps.append(Step(known.package.loads.replace("{module}", known.package.module_of(known.name))))
    steps += (Step(use.code.replace("{module}", module), is_lenient=True) for use in uses)
    return Probe(dist.name, tuple(dict.fromkeys(steps)), _extensions(dist, inspection))


def _must_pass_its_test(found: Present, inspection: Inspection) -> bool:
    """The recipe's test is for a GPU build on its own GPU. Elsewhere, the package need only import."""
    variant, package = found.variant, found.package
    if not package.loads or package.cpu.optional_kernels or not variant or variant.on_cpu:
        return False
    return variant.backend == inspection.backend and has_working_gpu(inspection)


def _extensions(dist: Distribution, inspection: Inspection) -> tuple[str, ...]:
    """Those that link the framework, if any do. They are what the package is for."""
    extension, recipes = inspection.extensions.get(dist.name), inspection.recipes
    if not extension or matches(dist.name, recipes.names("optional-kernels")):
        return ()
    libraries = extension.linking(FRAMEWORK.library_names) or extension.libraries
    names = filter(None, (extension_module(library, dist) for library in libraries))
    needed = [name for name in names if not matches(name, recipes.names("optional-modules"))]
    return tuple(sorted(needed, key=lambda name: (name.count("."), len(name))))
