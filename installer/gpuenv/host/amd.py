"""AMD GPUs and their kernel driver, from KFD and PCI sysfs. No ROCm tool is needed or trusted."""

import re

from gpuenv.catalog.gpu_entries import GpuArch, GpuTables
from gpuenv.catalog.identify import arch_from_name, arch_from_pci_id
from gpuenv.host.pci import DEVICES, PciGpu
from gpuenv.host.system import System
from gpuenv.model import archs
from gpuenv.model.host import AmdDriver, Gpu
from gpuenv.model.vendors import VENDOR_BY_PCI_ID

KFD_NODES = "/sys/class/kfd/kfd/topology/nodes"
Node = dict[str, int]


def detect_amd(system: System, cards: list[PciGpu], recipes: GpuTables) -> tuple[list[Gpu], AmdDriver | None]:
    nodes = _kfd_nodes(system)
    gpu_nodes = [n for n in nodes if VENDOR_BY_PCI_ID.get(n.get("vendor_id", 0)) == "amd" and n.get("simd_count")]
    # A partitioned Instinct has a node per partition, all in one PCI slot.
    by_slot = {_slot(node): node for node in gpu_nodes}
    gpus = [_describe(system, card, by_slot.pop(card.address.rpartition(".")[0], {}), recipes) for card in cards]
    for slot, node in by_slot.items():
        gpus.append(_describe(system, PciGpu(f"{slot}.0", "amd", node.get("device_id", 0), "amdgpu"), node, recipes))
    if not gpus:
        return [], None
    return gpus, _driver(system, gpu_nodes, _order(nodes))


def node_order(system: System) -> tuple[str, ...]:
    return _order(_kfd_nodes(system))


def _order(nodes: list[Node]) -> tuple[str, ...]:
    return tuple(str(node.get("gfx_target_version", 0)) if node else "?" for node in nodes)


def _kfd_nodes(system: System) -> list[Node]:
    numbered = [name for path in system.find(KFD_NODES, "*") if (name := path.rpartition("/")[2]).isdigit()]
    texts = (system.read(f"{KFD_NODES}/{name}/properties") for name in sorted(numbered, key=int))
    return [{key: int(value) for key, value in re.findall(r"(?m)^(\w+) (\d+)\s*$", text)} for text in texts]


def _slot(node: Node) -> str:
    location = node.get("location_id", 0)
    return f"{node.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}"


def _describe(system: System, card: PciGpu, node: Node, recipes: GpuTables) -> Gpu:
    folder = f"{DEVICES}/{card.address}"
    product = system.read(f"{folder}/product_name").strip()
    arch, source = _identify(system, card, node, product, recipes)
    entry = recipes.amd_arch.get(arch or "")
    return Gpu(
        vendor="amd",
        name=product or _name(entry, f"{card.device_id:04x}"),
        memory_mb=_memory_mb(system, folder),
        arch=arch,
        integrated=entry.integrated if entry else bool(node.get("cpu_cores_count")),
        usable=card.driver == "amdgpu",
        kernel_driver=card.driver,
        address=card.address,
        pci_id=f"{card.device_id:04x}",
        sources={
            "arch": source,
            "name": "PCI sysfs" if product else "recipes",
            "integrated": "recipes" if entry else "KFD topology",
            "usable": "PCI sysfs" if system.exists(folder) else "KFD topology",
        },
    )


def _identify(system: System, card: PciGpu, node: Node, product: str, recipes: GpuTables) -> tuple[str | None, str]:
    """A card's target, from the most trusted source that tells it, and that source."""
    version = node.get("gfx_target_version")
    answers = {
        "KFD topology": archs.gfx_name(version) if version else None,
        "the PCI device id": arch_from_pci_id(recipes.amd_arch, card.device_id),
        "the graphics block version": _arch_from_ip_discovery(system, f"{DEVICES}/{card.address}", recipes),
        "the name": arch_from_name(recipes.amd_arch, product),
    }
    for source, arch in answers.items():
        if arch and archs.CANONICAL.fullmatch(arch):
            return arch, source
    return None, "nothing: the device id is not in the recipes"


def _memory_mb(system: System, folder: str) -> int | None:
    memory = system.read(f"{folder}/mem_info_vram_total").strip()
    return int(memory) >> 20 if memory.isdecimal() else None


def _name(entry: GpuArch | None, device_id: str) -> str:
    """`cards` lists every product of a chip, and so names a card only where there is one product line."""
    if entry and device_id in entry.models:
        return f"AMD {entry.models[device_id]}"
    if entry and entry.cards and "," not in entry.cards.partition("(")[0]:
        return f"AMD {entry.cards}"
    return f"AMD {f'{entry.generation} ' if entry else ''}GPU {device_id}"


def _arch_from_ip_discovery(system: System, folder: str, recipes: GpuTables) -> str | None:
    for block in system.find(folder, "ip_discovery/die/*/GC/*"):
        version = ".".join(system.read(f"{block}/{part}").strip() for part in ("major", "minor", "revision"))
        return next((name for name, entry in recipes.amd_arch.items() if version in entry.gc), None)
    return None


def _driver(system: System, gpu_nodes: list[Node], order: tuple[str, ...]) -> AmdDriver:
    if not gpu_nodes and "?" in order:  # KFD hides the node of a GPU that the device cgroup denies.
        return AmdDriver("no-device", order, "the kernel does not let this process see the GPU's node", KFD_NODES)
    if not gpu_nodes:
        return AmdDriver("absent", order, "the compute driver (KFD) lists no GPU", KFD_NODES)
    render = [f"/dev/dri/renderD{node.get('drm_render_minor', 0)}" for node in gpu_nodes]
    # A container or scheduler may pass only some of the GPUs, so one render node is enough.
    for devices in (["/dev/kfd"], render):
        present = [device for device in devices if system.exists(device)]
        if not present:
            return AmdDriver("no-device", order, f"{devices[0]} is missing", devices[0])
        if not any(map(system.can_open, present)):
            return AmdDriver("no-access", order, f"this user may not open {present[0]}", present[0])
    return AmdDriver("fine", order, source=f"{KFD_NODES} and /dev/kfd")
