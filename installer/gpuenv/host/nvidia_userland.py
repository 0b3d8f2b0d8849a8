"""What NVIDIA's user-space driver says: NVML, libcuda and nvidia-smi."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from gpuenv import processes
from gpuenv.host.system import System
from gpuenv.host.wsl import WSL_LIBRARIES
from gpuenv.model.host import DriverState
from gpuenv.versions import first_dotted

DEADLINE_S = 8.0
STUB_STATUS = 34  # CUDA_ERROR_STUB_LIBRARY
_PROBE = Path(__file__).with_name("nvidia_probe.py")
_MISMATCH = "the kernel module and the driver libraries are different versions"
_STATUSES: dict[tuple[str, int], tuple[DriverState, str]] = {
    ("NVML", 4): ("broken", "this user may not open /dev/nvidia*"),
    ("NVML", 9): ("absent", "the kernel module does not answer"),
    ("NVML", 15): ("broken", "a GPU has fallen off the bus"),
    ("NVML", 17): ("broken", "the operating system blocks access to the GPU"),
    ("NVML", 18): ("mismatched", _MISMATCH),
    ("libcuda", STUB_STATUS): ("broken", "a toolkit's link stub is loaded in place of libcuda.so.1"),
    ("libcuda", 100): ("absent", "the driver finds no GPU"),
    ("libcuda", 803): ("mismatched", _MISMATCH),
}


class Answer(NamedTuple):
    """One source's view. A GPU may have `name`, `capability`, `address` and `pci_id`."""

    source: str
    state: DriverState
    detail: str = ""
    driver: str | None = None
    library_version: str | None = None
    cuda: str | None = None
    gpus: tuple[dict[str, str], ...] = ()
    status: int | None = None

    @property
    def complete(self) -> bool:
        return bool(self.gpus) and all("capability" in gpu for gpu in self.gpus)


def started_probe(system: System, nvml: Sequence[str], cuda: Sequence[str]) -> processes.Child:
    """The child that asks the driver's libraries, each from the first of its paths that loads."""
    return system.start_probe(_PROBE, os.pathsep.join(nvml), os.pathsep.join(cuda), timeout=DEADLINE_S)


def started_on_linux(system: System, wanted: bool) -> AbstractContextManager[processes.Child | None]:
    if not wanted:
        return contextlib.nullcontext()
    return started_probe(system, linux_paths(system, "libnvidia-ml.so.1"), linux_paths(system, "libcuda.so.1"))


def linux_paths(system: System, soname: str) -> tuple[str, str]:
    """The loader need not search WSL's folder."""
    return soname, f"{system.locate(WSL_LIBRARIES)}/{soname}"


def ask_userland(system: System, child: processes.Child) -> list[Answer]:
    """The driver's answers, in order of trust. Asking stops at the first complete answer, and at the first hang."""
    probe = child.wait()
    answers = from_probe(probe)
    if probe.timed_out or any(answer.complete for answer in answers):
        return answers
    if smi := system.which("nvidia-smi", also=[WSL_LIBRARIES]):
        answers.append(_ask_smi(system, smi, time.monotonic() + DEADLINE_S))
    return answers


def from_probe(probe: processes.Outcome) -> list[Answer]:
    import ast  # Machines with no NVIDIA driver never need it.

    reports = [ast.literal_eval(line) for line in probe.stdout.splitlines() if line.startswith("{'library'")]
    answers = [_from_library(report) for report in reports if "status" in report]
    busy = "libcuda" if reports else "NVML"
    if probe.timed_out:
        answers.append(_hang(busy))
    elif probe.status and probe.status < 0:
        answers.append(Answer(busy, "broken", f"{busy} was called and {probe.complaint()}"))
    return answers


def _hang(source: str) -> Answer:
    return Answer(source, "hanging", f"{source} gave no answer within {DEADLINE_S:.0f} s")


def _from_library(report: dict[str, object]) -> Answer:
    source, cuda, gpus = str(report["library"]), report.get("cuda"), report.get("gpus")
    status = int(str(report["status"] or report.get("lost", 0)))
    state, detail = _STATUSES.get((source, status), ("broken", f"{source} fails with error {status}"))
    return Answer(
        source,
        state if status else "fine",
        detail if status else "",
        driver=first_dotted(str(report.get("driver", ""))),
        library_version=(re.findall(r"\.so\.(\d{3,}\.[\d.]+)", str(report.get("file"))) or [None])[0],
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if isinstance(cuda, int) and cuda else None,
        gpus=tuple(gpus) if isinstance(gpus, list) else (),
        status=status or None,
    )


def _ask_smi(system: System, smi: str, deadline: float) -> Answer:
    fields = ["name", "pci.bus_id", "pci.device_id", "driver_version", "compute_cap"]
    # One unknown field fails the whole query, and old versions do not know compute_cap.
    for asked in (fields, fields[:-1]):
        query = f"--query-gpu={','.join(asked)}"
        outcome = system.run(smi, query, "--format=csv,noheader", timeout=deadline - time.monotonic())
        if "not a valid field" not in outcome.stdout:
            break
    if outcome.timed_out:
        return _hang("nvidia-smi")
    if outcome.ok and (gpus := _smi_gpus(outcome.stdout, len(asked))):
        return Answer("nvidia-smi", "fine", driver=first_dotted(gpus[0].get("driver", "")), gpus=gpus)
    return _smi_failure(outcome.complaint())


def _smi_gpus(table: str, columns: int) -> tuple[dict[str, str], ...]:
    """A name may hold commas, and a value that is unknown stands in brackets."""
    keys, gpus = ("name", "address", "pci_id", "driver", "capability"), []
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.rsplit(",", columns - 1)]
        if len(cells) == columns:
            gpus.append({key: cell for key, cell in zip(keys, cells, strict=False) if cell and cell[0] != "["})
    return tuple(gpus)


def _smi_failure(said: str) -> Answer:
    if "version mismatch" in said:
        return Answer("nvidia-smi", "mismatched", _MISMATCH, library_version=first_dotted(said))
    no_gpu = "couldn't communicate" in said or "No devices" in said
    return Answer("nvidia-smi", "absent" if no_gpu else "broken", f"nvidia-smi says: {said.splitlines()[0]}")
