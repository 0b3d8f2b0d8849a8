"""GPUs on the PCI bus, which sysfs lists with or without a driver."""

import os
from typing import NamedTuple

from gpuenv.host.system import System
from gpuenv.model.vendors import VENDOR_BY_PCI_ID, VendorName

DEVICES = "/sys/bus/pci/devices"
_DISPLAY, _ACCELERATOR = 0x03, 0x12


class PciGpu(NamedTuple):
    address: str
    vendor: VendorName
    device_id: int
    driver: str | None


def pci_gpus(system: System) -> list[PciGpu]:
    gpus = []
    for folder in system.find(DEVICES, "*"):
        vendor = VENDOR_BY_PCI_ID.get(_hex(system.read(f"{folder}/vendor")))
        # The class tells a GPU from its own audio function, and from an NVSwitch.
        if vendor and _hex(system.read(f"{folder}/class")) >> 16 in (_DISPLAY, _ACCELERATOR):
            link = f"{folder}/driver"
            driver = os.path.basename(system.resolve(link)) if system.exists(link) else None
            gpus.append(PciGpu(os.path.basename(folder), vendor, _hex(system.read(f"{folder}/device")), driver))
    return gpus


def _hex(text: str) -> int:
    try:
        return int(text, 16)
    except ValueError:
        return 0
