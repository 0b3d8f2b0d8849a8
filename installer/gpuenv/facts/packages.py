"""The GPU packages that an environment has, and which variant each is."""

import os
import re
from dataclasses import dataclass, replace

from gpuenv.catalog.package_entries import Package, Variant
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution, matches
from gpuenv.environment.facts import Environment
from gpuenv.facts.extensions import libraries_of
from gpuenv.model.builds import Line
from gpuenv.model.vendors import CPU, VENDORS
from gpuenv.rules.ranges import runtime_in_tag, within
from gpuenv.toolchain.elf import open_elf


@dataclass(frozen=True)
class Present:
    name: str
    """The package's plain name, such as cupy for cupy-cuda12x."""
    package: Package
    dist: Distribution
    variant: Variant | None
    """The installed variant. None for a CPU build, and for a build that the recipes do not describe."""
    signs: tuple[str, ...] = ()
    """The parts that are there, of whichever variant."""

    @property
    def line(self) -> Line | None:
        """The one line of runtime that it works with, if there is only one."""
        variant = self.variant
        if not variant or variant.either_line or variant.on_cpu or self.package.cpu.optional_kernels:
            return None
        major = re.fullmatch(r"==(\d+)\.\*", variant.runtime)
        backend = next((vendor.backend for vendor in VENDORS if vendor.backend == variant.backend), None)
        return Line(backend, int(major[1])) if backend and major else None

    @property
    def lacks_gpu_part(self) -> bool:
        """Every GPU variant of it has a part that this lacks, so it computes on the CPU."""
        return not self.variant and all(variant.sign for variant in self.package.variants) and not self.signs

    @property
    def is_newer_than_known(self) -> bool:
        """Whether the recipes were written before this release."""
        return self.package.predates(self.dist.version)

    def __str__(self) -> str:
        return f"{self.dist.name} {self.dist.version}"


def gpu_packages(environment: Environment, recipes: Recipes, backend: str | None = None) -> list[Present]:
    """The installed packages that the recipes know. One that fits several backends counts as this backend's."""
    found = []
    for dist in environment.distributions.values():
        if dist.name not in recipes.packages_by_name:
            continue
        name, package = recipes.packages_by_name[dist.name]
        present = Present(name, package, dist, None, _signs(package, dist, environment))
        # conda's builds follow none of PyPI's ranges.
        if not environment.conda_owns(dist.name) and not package.unavailable:
            present = replace(present, variant=_likeliest_variant(present, backend))
        found.append(present)
    return found


def _signs(package: Package, dist: Distribution, environment: Environment) -> tuple[str, ...]:
    possible = dict.fromkeys((*(variant.sign for variant in package.variants), *package.signs))
    there = [sign for sign in possible if sign and _has(sign, dist, environment)]
    # Old releases and conda's builds hold the GPU code in a part, and say so in its tag or build.
    return (*there, *(part for part in (dist.name, *package.parts) if _is_gpu_build(part, environment)))


def _likeliest_variant(found: Present, backend: str | None) -> Variant | None:
    """Among equally likely variants, the newest counts."""

    def likelihood(variant: Variant) -> tuple[bool, ...]:
        is_plain = not variant.index and not variant.on_cpu
        return variant.backend == backend, is_plain, not variant.only_if_asked, _links_runtime_of(variant, found.dist)

    fitting = [
        variant
        for variant in reversed(found.package.variants)
        if _describes(variant, found.name, found.dist) and variant.sign in ("", *found.signs)
    ]
    return max(fitting, key=likelihood, default=None)


def _describes(variant: Variant, name: str, dist: Distribution) -> bool:
    if variant.distribution_of(name) != dist.name or not within(dist.version, variant.versions):
        return False
    tagged = runtime_in_tag(dist.version.partition("+")[2])
    if not tagged:
        return not variant.carries_framework
    if tagged[0] != variant.backend:
        return False
    major = re.fullmatch(r"==(\d+)\.\*", variant.runtime)
    return not major or tagged[1].startswith(major[1])


def _links_runtime_of(variant: Variant, dist: Distribution) -> bool:
    """One release can be compiled for either runtime, and then only its binary tells which."""
    if not variant.compiled or not variant.opens:
        return False
    part = next((file for file in libraries_of(dist) if matches(str(file), [variant.sign])), None)
    if not part:
        return False
    with open_elf(part) as elf:
        return bool(elf and {os.path.basename(path) for path in variant.opens} & set(elf.needed()))


def _is_gpu_build(name: str, environment: Environment) -> bool:
    dist, record = environment.distributions.get(name), environment.conda_packages.get(name)
    tag = dist.version.partition("+")[2] if dist else ""
    return bool(tag and not tag.startswith(CPU)) or bool(record and CPU not in record.record.stem)


def _has(sign: str, dist: Distribution, environment: Environment) -> bool:
    if "/" not in sign:
        return any(matches(name, [sign]) for name in environment.distributions)
    return any(matches(file.as_posix(), [sign]) for file in libraries_of(dist))
