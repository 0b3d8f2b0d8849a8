"""The GPU vendors, and the names that belong to each."""

from typing import Literal, NamedTuple

BackendName = Literal["cuda", "rocm", "xpu", "cpu"]
VendorName = Literal["nvidia", "amd", "intel"]
CPU: BackendName = "cpu"


class Vendor(NamedTuple):
    name: VendorName
    title: str
    pci_id: int
    backend: BackendName
    runtime_title: str
    arch_pattern: str
    tag_prefix: str
    """How the build tags of its wheels start."""
    integrated_everywhere: bool = False
    """Its integrated GPUs come with most laptops' processors, so one tells little of what the owner computes on."""


VENDORS = (
    Vendor("nvidia", "NVIDIA", 0x10DE, "cuda", "CUDA", r"sm_[1-9][0-9]{1,2}[af]?", "cu"),
    Vendor("amd", "AMD", 0x1002, "rocm", "ROCm", r"gfx[1-9][0-9]?[0-9a-f]{2}", "rocm"),
    Vendor("intel", "Intel", 0x8086, "xpu", "XPU", r"dg2|bmg|pvc|[a-z]{2}l-[hmsu]", "xpu", integrated_everywhere=True),
)
"""In order of preference, for a machine with a card of each."""
BACKEND_OF = {vendor.name: vendor.backend for vendor in VENDORS}
VENDOR_TITLES = {vendor.name: vendor.title for vendor in VENDORS}
VENDOR_BY_PCI_ID = {vendor.pci_id: vendor.name for vendor in VENDORS}
RUNTIME_TITLES = {CPU: "CPU", **{vendor.backend: vendor.runtime_title for vendor in VENDORS}}
