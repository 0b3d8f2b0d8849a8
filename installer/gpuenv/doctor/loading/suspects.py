"""Packages whose metadata or binaries say that they may not go with what they require.

Such a sign proves nothing, since ranges are often too narrow. It is a reason to load the package, which a lazy
dependent would not do.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuenv.catalog.entries import BinaryInterface
from gpuenv.environment.distributions import Distribution, allows, normalise
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.rules.ranges import within
from gpuenv.toolchain.elf import open_elf


def is_suspect(dist: Distribution, inspection: Inspection) -> bool:
    """Whether it lacks a requirement, or was compiled for an older interface of one."""
    needs = {normalise(need.name): need for need in dist.requirements(inspection.prefix.python or "")}
    installed = inspection.distributions
    if not all(name in installed and allows(need, installed[name].version) for name, need in needs.items()):
        return True
    used = (interface for interface in inspection.recipes.binary_interface.values() if interface.package in needs)
    return any(any(outgrown_binaries(interface, [dist.name], inspection)) for interface in used)


def outgrown_binaries(
    interface: BinaryInterface, names: Iterable[str], inspection: Inspection
) -> Iterator[tuple[str, Path]]:
    """The libraries of these distributions that know only the interface's old form, where the new one is installed."""
    provider = inspection.distributions.get(interface.package)
    if not provider or not within(provider.version, interface.versions):
        return
    for name in names:
        libraries = libraries_of(inspection.distributions[name]) if name != provider.name else ()
        yield from ((name, library) for library in libraries if _knows_only_the_old_form(library, interface))


def _knows_only_the_old_form(library: Path, interface: BinaryInterface) -> bool:
    with open_elf(library) as elf:
        if not elf:
            return False
        old, new = (elf.data.find(text.encode(), *elf.span(".rodata")) >= 0 for text in (interface.old, interface.new))
        return old and not new
