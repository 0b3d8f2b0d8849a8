"""The display adapters that Windows lists, whether gpuenv runs there or under WSL."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpuenv.catalog.gpu_entries import GpuArch, GpuTables
from gpuenv.catalog.identify import arch_from_name, arch_from_pci_id
from gpuenv.model.host import Gpu
from gpuenv.model.vendors import VENDOR_BY_PCI_ID

_BY_ID = "the PCI device id"


class Adapter(NamedTuple):
    instance: str
    """As Windows writes it, with the ids of its vendor and its device."""
    name: str = ""
    driver: str = ""
    """Its driver's version."""
    fault: str = ""
    """Why it has no working driver of its vendor's."""


def gpu_of(adapter: Adapter, source: str, recipes: GpuTables) -> Gpu | None:
    """None for a virtual adapter, and for an Intel one that torch has no code for."""
    ids = re.search(r"VEN_([0-9A-F]{4})&DEV_([0-9A-F]{4})", adapter.instance.upper())
    if not ids or not (vendor := VENDOR_BY_PCI_ID.get(int(ids[1], 16))):
        return None
    name, table = adapter.name.strip() or f"GPU {ids[2]}", recipes.archs_of(vendor)
    arch, told_by = _identify(table, int(ids[2], 16), name)
    if vendor == "intel" and told_by != _BY_ID:
        return None
    return Gpu(
        vendor=vendor,
        name=name,
        arch=arch,
        integrated=_is_integrated(table, arch, name),
        usable=not adapter.fault,
        kernel_driver=None if adapter.fault else "Windows",
        pci_id=ids[2].lower(),
        windows_driver=adapter.driver or None,
        sources={"arch": told_by, "name": source, "integrated": "recipes", "usable": adapter.fault or source},
    )


def _identify(table: Mapping[str, GpuArch], device_id: int, name: str) -> tuple[str | None, str]:
    """An adapter's target, and what told it."""
    if arch := arch_from_pci_id(table, device_id):
        return arch, _BY_ID
    if arch := arch_from_name(table, name):
        return arch, "the name"
    return None, "nothing"


def _is_integrated(table: Mapping[str, GpuArch], arch: str | None, name: str) -> bool:
    if arch:
        return table[arch].integrated
    # AMD's integrated GPUs that have no model number all carry this name.
    return bool(re.search(r"Radeon(\(TM\))? Graphics$", name))
