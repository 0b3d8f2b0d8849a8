"""Intel GPUs, by PCI id. The many display devices that torch has no code for are no GPUs here."""

from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.catalog.identify import arch_from_pci_id
from gpuenv.host.pci import PciGpu
from gpuenv.model.host import Gpu

KERNEL_DRIVERS = ("i915", "xe")


def detect_intel(cards: list[PciGpu], recipes: GpuTables) -> list[Gpu]:
    """Names follow branding, so only the id counts."""
    known = ((card, arch) for card in cards if (arch := arch_from_pci_id(recipes.intel_arch, card.device_id)))
    return [
        Gpu(
            vendor="intel",
            name=f"Intel {recipes.intel_arch[arch].cards}",
            arch=arch,
            integrated=recipes.intel_arch[arch].integrated,
            usable=card.driver in KERNEL_DRIVERS,
            kernel_driver=card.driver,
            address=card.address,
            pci_id=f"{card.device_id:04x}",
            sources={"arch": "the PCI device id", "name": "recipes", "integrated": "recipes", "usable": "PCI sysfs"},
        )
        for card, arch in known
    ]
