"""What ROCm needs of the machine: its kernel driver, WSL's parts, and an integrated GPU out of the way."""

from collections.abc import Iterator, Sequence

from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.activation import OTHER_MASKS, DeviceMask
from gpuenv.model.host import AmdDriver, Host
from gpuenv.model.notes import Notebook
from gpuenv.model.problem import Problem
from gpuenv.rules.wsl import RESTART_WSL, wsl_problem
from gpuenv.versions import at_least

HIP_MASK = "HIP_VISIBLE_DEVICES"
INSTALL_BRIDGE = "rocdxg-roct from the releases of ROCm/librocdxg"
BRIDGE_COMMAND = "`sudo dpkg -i rocdxg-roct_*_amd64.deb && sudo ldconfig`"


def driver_fault(host: Host) -> str | None:
    """Why the AMD GPU cannot be used, with the cure, for a plan's warning or a stage's detail."""
    driver = host.amd_driver
    if not driver or driver.state == "fine" or not host.gpus_for("rocm"):
        return None
    if driver.state == "outdated":
        return f"AMD's driver may be too old: {driver.detail}. {amd_cure(driver, host)}"
    return f"the AMD GPU cannot be used yet: {driver.detail}. {amd_cure(driver, host)}"


def amd_cure(driver: AmdDriver, host: Host) -> str:
    """The cure for a card that amdgpu drives and ROCm cannot open."""
    if advice := host.traits.driver_advice:
        return advice.format(vendor="AMD")
    if driver.state == "absent":
        return "See `sudo dmesg | grep -i kfd`; the kernel may be too old for this card"
    if host.container:
        return "Start the container with `--device /dev/kfd --device /dev/dri --group-add video --group-add render`"
    if driver.state == "no-access":
        return "Run `sudo usermod -aG render,video $USER`, then log in again"
    return "In a container, pass `--device /dev/kfd --device /dev/dri`; otherwise reload amdgpu or reboot"


def old_windows_driver(host: Host, recipes: Recipes) -> Problem | None:
    """A Windows driver that predates ROCm for WSL."""
    support = recipes.wsl["rocm"]
    for gpu in host.gpus_for("rocm") if host.wsl else ():
        if gpu.windows_driver and not at_least(gpu.windows_driver, support.windows_driver):
            evidence = (f"{gpu.name} has driver {gpu.windows_driver}; ROCm needs {support.windows_driver}",)
            remedy = f"In Windows, install {support.windows_driver_name} or newer, {RESTART_WSL}."
            return Problem("wsl-old-driver", "error", "the Windows driver is too old for ROCm", evidence, remedy)
    return None


def old_kernels(host: Host, recipes: Recipes) -> Iterator[Problem]:
    """GPUs that need a newer Linux."""
    for arch in dict.fromkeys(gpu.arch for gpu in host.gpus_for("rocm") if gpu.arch in recipes.amd_arch):
        first = recipes.amd_arch[arch].first_kernel
        if first and host.kernel and not host.has_windows_driver and not at_least(host.kernel, first):
            summary, evidence = f"{arch} needs Linux {first} or newer", (f"the kernel is {host.kernel}",)
            remedy = "Upgrade the kernel, unless your distribution has backported the fixes."
            yield Problem("known-bad", "warning", summary, evidence, remedy)


def needs_dxg_variable(version: str, recipes: Recipes) -> bool:
    """Whether this release must be told to look for WSL's GPU."""
    return not at_least(version, recipes.wsl["rocm"].variable_below)


def note_host_faults(host: Host, version: str, recipes: Recipes, notes: Notebook) -> None:
    """Under WSL, what would keep ROCm from the GPU stops the install before any download."""
    blockers = [found.with_remedy() for found in (wsl_problem(host.wsl), old_windows_driver(host, recipes)) if found]
    notes.blockers += blockers
    notes.warnings += filter(None, [driver_fault(host), *blockers])
    notes.warnings += (problem.with_remedy() for problem in old_kernels(host, recipes))
    if not host.wsl:
        notes.warnings += filter(None, [_unknown_order(host)])
        return
    support = recipes.wsl["rocm"]
    unlisted = dict.fromkeys(gpu.arch for gpu in host.gpus_for("rocm") if gpu.arch not in support.targets)
    notes.warnings += (f"AMD does not list {arch} as supported under WSL" for arch in unlisted)
    if not at_least(version, support.bridge_in_wheel_from):
        notes.warnings.append(
            f"ROCm {version} wheels lack the WSL bridge. As root, install {INSTALL_BRIDGE} ({BRIDGE_COMMAND})"
        )


def _unknown_order(host: Host) -> str | None:
    chosen = host.gpus_for("rocm")
    others = [gpu for gpu in host.gpus if gpu.usable and gpu.backend == "rocm" and gpu not in chosen]
    if not others or host.node_order or not host.has_windows_driver:
        return None
    return f"HIP did not tell the order of the GPUs. If programs pick {others[0].name}, set {HIP_MASK}=1"


def gpu_order(host: Host) -> list[str]:
    """The GPUs as the runtime numbers them."""
    return [archs.gfx_name(int(node)) for node in host.node_order if node.isdigit() and int(node)]


def is_integrated(arch: str, host: Host) -> bool:
    """Whether this machine has an integrated GPU of this target."""
    return any(gpu.integrated and gpu.arch == arch for gpu in host.gpus)


def device_mask(host: Host, targets: Sequence[str], notes: Notebook) -> DeviceMask | None:
    """Hide an integrated GPU that has no kernels, since it often comes first and crashes the program."""
    wanted, hidden = _to_show_and_hide(host, targets)
    if not wanted or not hidden:
        return None
    notes.reasons.append(f"programs are kept off the integrated {hidden[0]} while the GPUs keep their present order")
    return None if host.has_windows_driver else DeviceMask(wanted, host.node_order)


def fixed_mask(situation: Situation, targets: Sequence[str]) -> str:
    """The same as a plain value, for a driver that only HIP can ask for the order. The user's own mask stands."""
    state = situation.environment.state
    own = state.activation.values if state else {}
    if any(situation.environ.get(name) not in (None, own.get(name)) for name in OTHER_MASKS):
        return ""
    wanted, hidden = _to_show_and_hide(situation.target_hosts[0], targets)
    return wanted if hidden else ""


def _to_show_and_hide(host: Host, targets: Sequence[str]) -> tuple[str, list[str]]:
    names = gpu_order(host) if all(node.isdigit() for node in host.node_order) else []
    wanted = [str(index) for index, name in enumerate(names) if name in targets]
    return ",".join(wanted), [name for name in names if name not in targets and is_integrated(name, host)]
