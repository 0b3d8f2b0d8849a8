"""Evidence, remedies and problems that several checks word alike."""

import os
import shlex
from collections.abc import Iterable

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution, matches, source_folder
from gpuenv.facts.inspection import Inspection
from gpuenv.model.host import Host, Toolkit
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import VENDOR_TITLES, BackendName, VendorName
from gpuenv.platform import PLATFORM

PROVIDE_COMPILER = Repair(toolchain=True)
COMPILER_REMEDY = f"{BY_FIX} to set up a compiler that fits. No system toolkit is changed."
DROP_REMEDY = f"{BY_FIX} to drop just that entry at activation."
PIN = Repair(pins=True)


def versions_of(distributions: Iterable[Distribution]) -> tuple[str, ...]:
    """A line of evidence for each distribution, with its version."""
    return tuple(f"{dist.name} {dist.version} is installed" for dist in distributions)


def is_published(dist: Distribution) -> bool:
    """Whether its wheel was made for any machine. One for Windows does not tell, and few are built at home."""
    wheel = dist.info / "WHEEL"
    return wheel.exists() and any(tag in wheel.read_bytes() for tag in (b"manylinux", b"win_amd64"))


def has_source(dist: Distribution, recipes: Recipes) -> bool:
    """Whether it is known that it can be built: a published wheel may well have no source on any index."""
    if recipes.traits.no_compiler:
        return False
    _, package = recipes.packages_by_name.get(dist.name, ("", None))
    if package:
        return bool(source_folder(dist)) or any(variant.compiled for variant in package.variants)
    return bool(source_folder(dist)) or not (is_published(dist) or matches(dist.name, recipes.names("wheels-only")))


def rebuild_command(dist: Distribution) -> str:
    """The step that builds a package again from its source."""
    what = ["--no-binary", dist.name, f"{dist.name}=={dist.version.partition('+')[0]}"]
    if source := source_folder(dist):
        what = ["--editable", str(source[0])] if source[1] else [str(source[0])]
    return f"run `pip install --no-build-isolation --no-deps --no-cache-dir --force-reinstall {shlex.join(what)}`"


def compiler_problem(inspection: Inspection, name: str, summary: str, *evidence: str) -> Problem:
    """A compiler that merely lies on the machine, with nothing here to run it, is only information."""
    severity: Severity = "warning" if inspection.installed else "info"
    if inspection.builds_gpu_code:
        severity = "error"
    home = inspection.toolkit_home
    pointer = [inspection.setting(home.variable)] if home and home.variable else []
    return Problem(name, severity, summary, (*evidence, *pointer), COMPILER_REMEDY, PROVIDE_COMPILER)


def builds_take(toolkit: Toolkit) -> str:
    """A line of evidence that names the compiler which builds take."""
    return f"builds take {toolkit.compiler}, version {toolkit.version}"


def general_cure(host: Host, vendor: VendorName) -> str:
    """The sentence that cures any fault of a driver, on a system where one does."""
    advice = host.traits.driver_advice
    return f"{advice.format(vendor=VENDOR_TITLES[vendor])}." if advice else ""


def driver_severity(inspection: Inspection, backend: BackendName) -> Severity:
    """A GPU that the environment does not use is worth a mention, no more."""
    if backend == inspection.backend:
        return "error"
    if not any(gpu.backend == backend and gpu.kernel_driver != "vfio-pci" for gpu in inspection.host.gpus):
        return "info"
    if inspection.backend is None:
        return "error"
    # An integrated GPU was chosen only because the discrete card cannot be used.
    stand_in = inspection.gpus and all(gpu.integrated for gpu in inspection.gpus) and not inspection.state
    return "warning" if stand_in else "info"


def no_access(inspection: Inspection, backend: BackendName, node: str) -> Problem:
    """A device node that this user may not open, and the way into its group."""
    status = os.stat(inspection.system.locate(node))
    group, has_just_joined = PLATFORM.group_of(status)
    evidence = (f"{node} has mode {status.st_mode & 0o777:o} and group {group or status.st_gid}",)
    if has_just_joined:
        remedy = f"You are in the group {group}, but this session began before you joined it. Log in again."
    elif group and _is_open_to_its_group(status):
        remedy = f"Run `sudo usermod -aG {group} $USER`, then log in again."
    else:
        remedy = (
            f"Give it a group with `sudo chgrp render {node} && sudo chmod g+rw {node}` "
            "(lastingly, in a udev rule), run `sudo usermod -aG render,video $USER`, then log in again."
        )
    if inspection.host.container:
        remedy += f" In a container, add `--group-add {status.st_gid}`."
    summary = f"this user may not open {node}"
    return Problem("device-no-access", driver_severity(inspection, backend), summary, evidence, remedy)


def _is_open_to_its_group(status: os.stat_result) -> bool:
    """Root's group does not count, since nobody should join it."""
    return bool(status.st_gid and status.st_mode & 0o060)
