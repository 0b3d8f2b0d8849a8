"""Whether CUDA starts. Only cuInit says so: NVML and nvidia-smi can work while it fails."""

import ast
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpuenv.backends.cuda.drivers import driver_advice, nvidia_cure, was_given_no_gpu
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import DROP_REMEDY, driver_severity, general_cure, no_access
from gpuenv.host.nvidia_userland import STUB_STATUS
from gpuenv.host.system import driver_patience
from gpuenv.host.wsl import WSL_LIBRARIES
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.host import Host, NvidiaDriver
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import CPU

_CHILD = Path(__file__).with_name("init_child.py")
_NOTE_AFTER_S = 3
_CAUSES = {
    100: (
        "the driver shows it no GPU",
        "If MIG is on, create an instance (`sudo nvidia-smi mig -cgi PROFILE -C`); in a container, pass a GPU.",
    ),
    802: (
        "the system is not yet initialised",
        "Install the fabric manager of the driver's own version, and run `sudo systemctl start nvidia-fabricmanager`.",
    ),
    803: ("this libcuda does not go with the kernel module", "Reboot if the driver was upgraded."),
    804: (
        "this GPU does not support forward compatibility",
        "Upgrade the host's driver, or use an image for an older CUDA.",
    ),
    999: (
        "nvidia_uvm is stuck, as after a suspend, or /dev/nvidia-uvm is missing",
        "Run `sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm`, or reboot. A container needs /dev/nvidia-uvm.",
    ),
}


class Start(NamedTuple):
    status: int | None = None
    """What cuInit returned, or None where it was not reached."""
    library: str = ""
    error: str = ""
    timed_out: bool = False


def start_cuda(inspection: Inspection) -> Start:
    """Under the environment's variables, and for as long as a launch may take."""
    system = inspection.system.with_variables(inspection.variables)
    note = threading.Timer(
        _NOTE_AFTER_S,
        print,
        [f"Waiting up to {driver_patience(system.environ):.0f} s for the NVIDIA driver to start"],
        {"file": sys.stderr},
    )
    driver = inspection.recipes.libraries["cuda"].driver
    paths = (driver, f"{system.locate(WSL_LIBRARIES)}/{driver}")
    note.start()
    try:
        with system.start_probe(_CHILD, *paths, timeout=driver_patience(system.environ)) as child:
            outcome = child.wait()
    finally:
        note.cancel()
    return (
        Start(*ast.literal_eval(outcome.stdout.splitlines()[-1])) if outcome.ok else Start(timed_out=outcome.timed_out)
    )


def driver_stack(inspection: Inspection) -> Iterator[Problem]:
    """A driver that is there and does not work. Most cures need root, and are only advice."""
    host, driver, system = inspection.host, inspection.host.nvidia_driver, inspection.system
    if not driver or _is_another_checks_business(driver, host):
        return
    if system.exists("/dev/nvidiactl") and not system.can_open("/dev/nvidiactl"):
        yield no_access(inspection, "cuda", "/dev/nvidiactl")
        return
    start = start_cuda(inspection) if inspection.backend != CPU else Start()
    if start.status == 0 and driver.state == "hanging":
        remedy = "Run `sudo nvidia-smi -pm 1`, or start nvidia-persistenced, to spare each program that wait."
        remedy = general_cure(host, "nvidia") or remedy
        yield Problem(
            "driver-slow", "info", "the NVIDIA driver starts slowly", (driver.detail, "cuInit then succeeded"), remedy
        )
    elif start.status != 0 or driver.state == "mismatched":
        yield from _fault(inspection, driver, start)


def _is_another_checks_business(driver: NvidiaDriver, host: Host) -> bool:
    """An absent driver, a WSL that passes no GPU and a stub library each have a finding of their own."""
    return driver.state == "absent" or bool(host.wsl and not host.wsl.dxg) or driver.status == STUB_STATUS


def _fault(inspection: Inspection, driver: NvidiaDriver, start: Start) -> Iterator[Problem]:
    severity, absent = driver_severity(inspection, "cuda"), "cannot open shared object" in start.error
    if start.error and (folder := driver.mounted_at):
        summary, evidence = "the driver's libraries are off the loader's path", (f"{folder} holds libcuda.so.1",)
        remedy = f"{BY_FIX} to put that folder on {LIBRARY_PATH} at activation, or set it in the container."
        yield Problem(
            "nvidia-driver-broken",
            severity,
            summary,
            evidence,
            remedy,
            Repair(library_folders=(folder,)),
            clues=("libcuda.so",),
        )
    elif start.status and start.status != STUB_STATUS and (driver.state == "fine" or "compat" in start.library):
        yield _refused_to_start(inspection, start.status, start.library, severity)
    elif driver.state != "fine":
        yield _unhealthy(inspection, driver, severity)
    elif start.timed_out:
        yield _unhealthy(inspection, driver._replace(state="hanging", detail="cuInit gave no answer"), severity)
    elif start.error and (cure := general_cure(inspection.host, "nvidia")):
        yield Problem("cuda-init-failed", severity, "the driver's CUDA library does not load", (start.error,), cure)
    elif absent:
        remedy = (
            "In a container, add compute to NVIDIA_DRIVER_CAPABILITIES. Otherwise install the driver's CUDA package."
        )
        yield Problem(
            "cuda-init-failed",
            severity,
            "nvidia-smi works, and libcuda is missing",
            (start.error,),
            remedy,
            clues=("libcuda.so",),
        )


def _refused_to_start(inspection: Inspection, status: int, library: str, severity: Severity) -> Problem:
    cause, remedy = _CAUSES.get(status, ("the driver refuses", "See `sudo dmesg | grep -i nvrm`."))
    if cure := general_cure(inspection.host, "nvidia"):
        cause, remedy = "the driver refuses", cure
    repair, folder = None, os.path.dirname(library)
    if status in (803, 804) and "compat" in folder:
        entry = next(
            (e for e in inspection.entries(LIBRARY_PATH) if os.path.realpath(e) == os.path.realpath(folder)), None
        )
        repair = Repair(drops=((LIBRARY_PATH, entry),)) if entry else None
        remedy = (
            DROP_REMEDY
            if entry
            else f"Take {folder} out of /etc/ld.so.conf.d, or remove cuda-compat; then run `sudo ldconfig`."
        )
    evidence = (f"cuInit gives {status}: {cause}", f"the library is {library}")
    return Problem(
        "cuda-init-failed",
        severity,
        f"CUDA does not start (error {status})",
        evidence,
        remedy,
        repair,
        clues=(f"error {status}",),
    )


def _unhealthy(inspection: Inspection, driver: NvidiaDriver, severity: Severity) -> Problem:
    if was_given_no_gpu(inspection.host):
        state = inspection.state
        remedy = (
            "That is as it should be while an image is built. To use the GPU, start the container with `--gpus all`."
        )
        evidence: tuple[str, ...] = ("the host's card shows in sysfs, and /dev/nvidiactl is missing",)
        return Problem(
            "device-missing",
            "info" if state and not state.detected else severity,
            "this container was given no GPU",
            evidence,
            remedy,
        )
    versions = {"the kernel module": driver.version, "the libraries": driver.library_version}
    evidence = (driver.detail, *(f"{part}: {version}" for part, version in versions.items() if version))
    return Problem(
        f"nvidia-driver-{driver.state}",
        severity,
        f"the NVIDIA driver is {driver.state}",
        evidence,
        _remedy(inspection, driver),
    )


def _remedy(inspection: Inspection, driver: NvidiaDriver) -> str:
    host = inspection.host
    cure = f"{nvidia_cure(driver, host)}."
    if driver.state == "broken" and not host.has_windows_driver:
        return (
            f"{cure} Outside a container: {driver_advice(inspection)}" if host.container else driver_advice(inspection)
        )
    if driver.state == "mismatched" and host.container:
        return f"{cure} If the driver was upgraded since the machine started, reboot it."
    return cure
