"""The recipes that describe GPUs, which are all that detection needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuenv.catalog.sections import Catalog, Section
from gpuenv.model import archs
from gpuenv.model.vendors import VENDORS, VendorName


@dataclass(frozen=True, kw_only=True)
class Entry:
    source: str = ""
    reviewed: str = ""


@dataclass(frozen=True, kw_only=True)
class GpuArch(Entry):
    generation: str
    cards: str = ""
    pci: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    integrated: bool = False
    display_only: bool = False
    known_bad: str = ""
    caveat: str = ""
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class NvidiaArch(GpuArch):
    first_driver: str = ""
    suffixes: str = ""
    own_code: bool = False
    shares_code_from: str = ""


@dataclass(frozen=True, kw_only=True)
class AmdArch(GpuArch):
    gc: tuple[str, ...] = ()
    elf_machine: int = 0
    first_kernel: str = ""


class GpuTables(Catalog):
    nvidia_arch = Section(NvidiaArch)
    amd_arch = Section(AmdArch)

    def archs_of(self, vendor: VendorName) -> Mapping[str, GpuArch]:
        """One vendor's targets."""
        table: Mapping[str, GpuArch] = getattr(self, f"{vendor}_arch")
        return table

    def arch(self, name: str) -> GpuArch | None:
        """The entry for a target of any vendor."""
        found = (self.archs_of(vendor.name).get(archs.plain(name)) for vendor in VENDORS)
        return next(filter(None, found), None)
