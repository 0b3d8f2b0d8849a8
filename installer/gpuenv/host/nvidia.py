"""NVIDIA GPUs and their driver: the kernel's view, joined with what the user-space driver says."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.catalog.identify import arch_from_name, arch_from_pci_id
from gpuenv.host.nvidia_userland import Answer
from gpuenv.host.pci import PciGpu
from gpuenv.host.system import System
from gpuenv.model import archs
from gpuenv.model.host import Gpu, NvidiaDriver
from gpuenv.versions import first_dotted

_PROC = "/proc/driver/nvidia"
# Where GKE, NVIDIA's operator and Apptainer mount the driver's libraries.
_DRIVER_FOLDERS = (
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
    "/.singularity.d/libs",
)
_WORST_FIRST = ("hanging", "mismatched", "fine", "broken", "absent")


class _Sighting:
    """One GPU's facts so far. The first source to state a fact keeps it."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.sources: dict[str, str] = {}

    def learn(self, source: str, **values: str | None) -> None:
        for key, value in values.items():
            if value and key not in self.values:
                self.values[key], self.sources[key] = value, source


def may_have_nvidia(system: System, cards: list[PciGpu]) -> bool:
    """False only where nothing at all hints at a driver, so that other machines are spared the probe."""
    traces = (_PROC, "/sys/module/nvidia", "/dev/nvidiactl", "/etc/nv_tegra_release")
    libraries = [
        f"{folder}/lib{name}.so.1"
        for folder in system.environ.get("LD_LIBRARY_PATH", "").split(":")
        for name in ("nvidia-ml", "cuda")
    ]
    return (
        any(card.vendor == "nvidia" for card in cards)
        or any(map(system.exists, (*traces, *libraries)))
        or bool(system.which("nvidia-smi"))
    )


def l4t_release(system: System) -> str | None:
    """The release of a Jetson's Linux, such as 36.4.3."""
    found = re.search(r"R(\d+)\b.*?REVISION: ?([\d.]+)", system.read("/etc/nv_tegra_release"))
    return f"{found[1]}.{found[2]}" if found else None


def detect_nvidia(
    system: System, cards: list[PciGpu], answers: list[Answer], adapters: list[Gpu], recipes: GpuTables
) -> tuple[list[Gpu], NvidiaDriver | None]:
    """The GPUs and their driver. `adapters` are the NVIDIA cards that Windows lists, under WSL."""
    seen: defaultdict[str, _Sighting] = defaultdict(_Sighting)
    for answer in answers:
        _learn_from_userland(seen, answer)
    for card in cards:
        seen[card.address].learn("PCI sysfs", address=card.address, pci_id=f"{card.device_id:04x}", driver=card.driver)
    _learn_from_procfs(seen, system)
    if not seen and system.exists("/etc/nv_tegra_release"):
        model = system.read("/proc/device-tree/model").strip("\0\n ") or "NVIDIA Jetson"
        seen["tegra"].learn("the device tree", name=model, driver="nvidia")
    gpus = _granted([_describe(seen[key], recipes) for key in sorted(seen)], answers) or adapters
    return gpus, _driver(system, gpus, answers, adapters)


def nvidia_of_windows(
    answers: list[Answer], adapters: list[Gpu], recipes: GpuTables
) -> tuple[list[Gpu], NvidiaDriver | None]:
    """The GPUs that the driver tells of, and the adapters that it leaves out. Its files outlast a card."""
    seen: defaultdict[str, _Sighting] = defaultdict(_Sighting)
    for answer in answers:
        _learn_from_userland(seen, answer)
    unmatched = sorted(adapters, key=lambda adapter: not adapter.usable)
    gpus = [_with_its_adapter(_describe(seen[key], recipes), unmatched) for key in sorted(seen)] + unmatched
    if not any(gpu.usable for gpu in gpus):
        return gpus, NvidiaDriver("absent", detail="no card is using it", source="SetupAPI") if gpus else None
    verdict = _verdict(answers) if answers else Answer("", "broken", "nvml.dll and nvcuda.dll are missing")
    version, source = _told_version(answers, adapters)
    state = "broken" if verdict.state == "absent" else verdict.state
    detail = f"{verdict.source} fails with error {verdict.status}" if verdict.status else verdict.detail
    cuda = _first(answer.cuda for answer in answers)
    return gpus, NvidiaDriver(state, version, None, cuda, detail, source, verdict.status)


def _with_its_adapter(gpu: Gpu, unmatched: list[Gpu]) -> Gpu:
    """That adapter is taken out of the list."""
    adapter = next((other for other in unmatched if gpu.pci_id == other.pci_id or gpu.name == other.name), None)
    if not adapter:
        return gpu._replace(kernel_driver="Windows")
    unmatched.remove(adapter)
    return gpu._replace(kernel_driver="Windows", pci_id=adapter.pci_id, windows_driver=adapter.windows_driver)


def _learn_from_userland(seen: defaultdict[str, _Sighting], answer: Answer) -> None:
    for index, gpu in enumerate(answer.gpus):
        address = _address(gpu.get("address", ""))
        device_id = gpu.get("pci_id", "").lower().removeprefix("0x")[:4]
        seen[address or str(index)].learn(
            answer.source,
            name=gpu.get("name"),
            capability=gpu.get("capability"),
            address=address,
            memory_mb=gpu.get("memory_mb"),
            pci_id=device_id if re.fullmatch("[0-9a-f]{4}", device_id) else None,
            driver="nvidia",
        )


def _learn_from_procfs(seen: defaultdict[str, _Sighting], system: System) -> None:
    for path in system.find(f"{_PROC}/gpus", "*/information"):
        address, model = _address(path.split("/")[-2]), re.search(r"(?m)^Model:[ \t]*(.+)", system.read(path))
        name = model[1].strip() if model and model[1].strip() != "Unknown" else None
        seen[address or path].learn(_PROC, name=name, address=address, driver="nvidia")


def _granted(gpus: list[Gpu], answers: list[Answer]) -> list[Gpu]:
    """Where the driver works, the cards that it omits belong to another job or container."""
    if not answers or answers[0].state != "fine":
        return gpus
    listed = {_address(gpu.get("address", "")) for gpu in answers[0].gpus}
    if not listed or None in listed:
        return gpus
    return [gpu for gpu in gpus if not gpu.usable or gpu.address in listed]


def _address(text: str) -> str | None:
    found = re.fullmatch(r"([0-9a-f]+):([0-9a-f]{2}:[0-9a-f]{2}\.\d)", text.lower())
    return f"{int(found[1], 16):04x}:{found[2]}" if found else None


def _describe(sighting: _Sighting, recipes: GpuTables) -> Gpu:
    values, sources = sighting.values, sighting.sources
    arch: str | None = "sm_" + values.get("capability", "").replace(".", "")
    if archs.CANONICAL.fullmatch(arch or ""):
        source = sources["capability"]
    elif arch := arch_from_pci_id(recipes.nvidia_arch, int(values.get("pci_id", "0"), 16)):
        source = "the PCI device id"
    elif arch := arch_from_name(recipes.nvidia_arch, values.get("name", "")):
        source = "the name"
    else:
        source = "nothing: neither the device id nor the name is in the recipes"
    entry = recipes.nvidia_arch.get(arch or "")
    return Gpu(
        vendor="nvidia",
        name=values.get("name") or f"NVIDIA {entry.generation if entry else 'GPU'} {values.get('pci_id', '')}".strip(),
        arch=arch,
        integrated=bool(entry and entry.integrated),
        usable=values.get("driver") == "nvidia",
        kernel_driver=values.get("driver"),
        address=values.get("address"),
        pci_id=values.get("pci_id"),
        memory_mb=int(values["memory_mb"]) if "memory_mb" in values else None,
        sources={
            "arch": source,
            "name": sources.get("name", "recipes"),
            "integrated": "recipes",
            "usable": sources.get("driver", "PCI sysfs"),
        },
    )


def _version(system: System, answers: list[Answer], adapters: list[Gpu]) -> tuple[str | None, str]:
    for path in ("/sys/module/nvidia/version", f"{_PROC}/version"):
        if version := first_dotted(system.read(path).partition("\n")[0]):
            return version, path
    return _told_version(answers, adapters)


def _told_version(answers: list[Answer], adapters: list[Gpu]) -> tuple[str | None, str]:
    for answer in answers:
        if answer.driver:
            return answer.driver, answer.source
    for adapter in adapters:
        # Windows' 32.0.15.7602 is NVIDIA's 576.02.
        if adapter.usable and (found := re.search(r"(\d)\.(\d{1,4})$", adapter.windows_driver or "")):
            digits = found[1] + found[2].zfill(4)
            return f"{digits[:3]}.{digits[3:]}", "the Windows adapter query"
    return None, ""


def _driver(system: System, gpus: list[Gpu], answers: list[Answer], adapters: list[Gpu]) -> NvidiaDriver | None:
    version, source = _version(system, answers, adapters)
    verdict = _verdict(answers)
    if not gpus and not version and verdict.state not in ("hanging", "mismatched"):
        return None
    driver = NvidiaDriver(
        state=verdict.state,
        version=version,
        library_version=_first(answer.library_version for answer in answers),
        cuda=_first(answer.cuda for answer in answers),
        detail=verdict.detail,
        source=", ".join(dict.fromkeys(filter(None, [source, verdict.source]))) or "PCI sysfs",
        status=verdict.status,
        has_device=any(map(system.exists, ("/dev/nvidiactl", "/etc/nv_tegra_release"))),
        mounted_at=_first(folder for folder in _DRIVER_FOLDERS if system.exists(f"{folder}/libcuda.so.1")),
    )
    return _as_the_kernel_sees_it(driver, gpus)


def _verdict(answers: list[Answer]) -> Answer:
    """The answer that tells the driver's state."""
    if not answers:
        return Answer("", "broken", "libcuda.so.1 and libnvidia-ml.so.1 are missing")
    worst = min(answers, key=lambda answer: _WORST_FIRST.index(answer.state))
    if worst.state == "fine" and answers[0].gpus and answers[0].state == "broken":
        return answers[0]  # The others list only the GPUs that are left.
    return worst


def _as_the_kernel_sees_it(driver: NvidiaDriver, gpus: list[Gpu]) -> NvidiaDriver:
    """A driver is absent only if its kernel module is. Libraries that say so beside a loaded module are broken."""
    if gpus and not driver.version and not any(gpu.usable for gpu in gpus):
        return driver._replace(state="absent", detail="NVIDIA's kernel module is not loaded")
    if driver.state == "absent":
        return driver._replace(state="broken")
    return driver


def _first(values: Iterable[str | None]) -> str | None:
    return next(filter(None, values), None)
