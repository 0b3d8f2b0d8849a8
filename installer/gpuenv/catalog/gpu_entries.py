"""The recipes that describe GPUs, which are all that detection needs."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuenv.catalog.sections import Catalog, Section
from gpuenv.model import archs
from gpuenv.model.vendors import VENDORS, VendorName


class GpuArch(NamedTuple):
    generation: str
    source: str = ""
    reviewed: str = ""
    cards: str = ""
    models: Mapping[str, str] = {}
    kernel_driver: str = ""
    needs_large_bar: bool = False
    pci: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    integrated: bool = False
    display_only: bool = False
    known_bad: str = ""
    caveat: str = ""
    advice: str = ""
    first_driver: str = ""
    first_kernel: str = ""
    first_runtime: str = ""
    suffixes: str = ""
    own_code: bool = False
    shares_code_from: str = ""
    gc: tuple[str, ...] = ()
    elf_machine: int = 0


class GpuTables(Catalog):
    nvidia_arch = Section(GpuArch)
    amd_arch = Section(GpuArch)
    intel_arch = Section(GpuArch)

    def archs_of(self, vendor: VendorName) -> Mapping[str, GpuArch]:
        """One vendor's targets."""
        table: Mapping[str, GpuArch] = getattr(self, f"{vendor}_arch")
        return table

    def arch(self, name: str) -> GpuArch | None:
        """The entry for a target of any vendor."""
        found = (self.archs_of(vendor.name).get(archs.plain(name)) for vendor in VENDORS)
        return next(filter(None, found), None)
