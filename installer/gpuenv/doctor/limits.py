"""Settings of the machine that are a choice, until a log shows that a program ran into them."""

import os
import re
import shutil
from collections.abc import Iterator

from gpuenv.facts.inspection import Inspection
from gpuenv.model.problem import Problem
from gpuenv.platform import PLATFORM
from gpuenv.wording import size_in_words

_SHARED_MEMORY = "/dev/shm"
_AMPLE_SHARED_MEMORY = 2 << 30
_AMPLE_LOCKED_MEMORY = 1 << 30
_AMPLE_FILES = 65535
_INTERFACE_VARIABLES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


def _shown(log: str, symptom: str, inspection: Inspection) -> tuple[str, ...]:
    """The symptom's messages that the log holds."""
    text = log.lower()
    return tuple(message for message in inspection.recipes.symptom[symptom].messages if message.lower() in text)


def shared_memory(log: str, inspection: Inspection) -> Iterator[Problem]:
    """NCCL and data loaders pass their buffers through it, and a container gets 64 MB."""
    place = inspection.system.locate(_SHARED_MEMORY)
    if not (clues := _shown(log, "shared-memory", inspection)) or not os.path.isdir(place):
        return
    size, _, free = shutil.disk_usage(place)
    if size and free < _AMPLE_SHARED_MEMORY:
        evidence = (f"{_SHARED_MEMORY} holds {size_in_words(size)}, of which {size_in_words(free)} are free",)
        remedy = f"Free some of it, or run `sudo mount -o remount,size=16G {_SHARED_MEMORY}`."
        if inspection.host.container:
            remedy = "Start the container with `--shm-size=16g` or `--ipc=host`, or mount a memory volume there."
        yield Problem("machine-limit", "error", f"{_SHARED_MEMORY} is too small", evidence, remedy, clues=clues)


def process_limits(log: str, inspection: Inspection) -> Iterator[Problem]:
    """InfiniBand locks its buffers in memory, and each tensor that workers share holds a file open."""
    for symptom, kind, ample, what, flag, container in (
        (
            "locked-memory",
            "MEMLOCK",
            _AMPLE_LOCKED_MEMORY,
            "bytes of locked memory",
            "-l unlimited",
            "memlock=-1",
        ),
        (
            "open-files",
            "NOFILE",
            _AMPLE_FILES,
            "open files",
            f"-n {_AMPLE_FILES}",
            f"nofile={_AMPLE_FILES}",
        ),
    ):
        limit = PLATFORM.process_limit(kind)
        if (clues := _shown(log, symptom, inspection)) and 0 <= limit < ample:
            summary, evidence = (
                f"the limit on {symptom.replace('-', ' ')} is too low",
                f"a process may have {limit} {what}",
            )
            remedy = f"Run `ulimit {flag}` first, or start the container with `--ulimit {container}`."
            yield Problem("machine-limit", "error", summary, (evidence,), remedy, clues=clues)


def network_interfaces(log: str, inspection: Inspection) -> Iterator[Problem]:
    """A variable that was copied from another cluster, and names an interface which this machine lacks."""
    if not (clues := _shown(log, "no-interface", inspection)):
        return
    present = sorted(os.path.basename(path) for path in inspection.system.find("/sys/class/net", "*"))
    for name in _INTERFACE_VARIABLES:
        value = inspection.variables.get(name, "")
        starts = tuple(filter(None, re.split(r"[=,]", value)))
        if starts and present and not value.startswith("^") and not any(each.startswith(starts) for each in present):
            evidence = (inspection.setting(name), f"this machine has {', '.join(present)}")
            summary, remedy = f"{name} names no network interface", "Set it to one of those, or unset it."
            yield Problem("machine-limit", "error", summary, evidence, remedy, clues=clues)


LOG_CHECKS = (shared_memory, process_limits, network_interfaces)
