"""Failed imports that are no fault: they want something that a sound environment may lack."""

import os
import re

from gpuenv.catalog.entries import Excuse
from gpuenv.doctor.loading.failures import Failure
from gpuenv.doctor.loading.probes import asked_for, has_working_gpu
from gpuenv.doctor.loading.tracebacks import Missing
from gpuenv.environment.distributions import matches, normalise
from gpuenv.facts.inspection import Inspection

_ABOUT_A_GPU = re.compile(r"(?i)\b(gpus?|driver|accelerator|devices?)\b")
_KILLED = -9
"""The status with which Linux ends a program for want of memory."""


def excuse_for(failure: Failure, refused: str, inspection: Inspection) -> str | None:
    """What the import wants that a sound environment may well lack. None where the failure is a fault."""
    missing, said = failure.trace.missing, "\n".join(failure.trace.errors or failure.lines).lower()
    if missing:
        return _excuse_for_missing(failure, missing, inspection)
    if failure.status == _KILLED:
        return "more memory than is free"
    if wants := _excuse_in(said, inspection):
        return wants
    return refused if refused and not failure.lacking and "importerror" not in said else None


def _excuse_in(said: str, inspection: Inspection) -> str | None:
    for excuse in inspection.recipes.excuse.values():
        if any(message.lower() in said for message in excuse.messages):
            return excuse.wants
    if not has_working_gpu(inspection) and _ABOUT_A_GPU.search(re.sub(r"\S*[/\\]\S*", "", said)):
        return "a GPU"
    return None


def _excuse_for_missing(failure: Failure, missing: Missing, inspection: Inspection) -> str | None:
    if failure.driver_wanted or not (failure.absent_module or missing.kind in ("library", "symbol")):
        return None
    for excuse in inspection.recipes.excuse.values():
        if matches(missing.name, excuse.missing) and _is_meant(excuse, failure, inspection):
            return excuse.wants
    if failure.absent_module and _is_plugin_for(missing.name, failure, inspection):
        return f"{missing.name}, whose plugin it is"
    return None


def _is_meant(excuse: Excuse, failure: Failure, inspection: Inspection) -> bool:
    if not excuse.packages:
        return not failure.absent_module
    is_beside = not excuse.beside or any(matches(name, excuse.beside) for name in inspection.distributions)
    return is_beside and matches(failure.raiser or "", excuse.packages)


def _is_plugin_for(module: str, failure: Failure, inspection: Inspection) -> bool:
    """Whether an unasked package registers itself with this module, and does not require it."""
    dist, host = inspection.distributions[failure.chain[0]], module.partition(".")[0]
    file, needs = dist.info / "entry_points.txt", dist.requirements(inspection.prefix.python or "")
    if dist.name in asked_for(inspection) or normalise(host) in (normalise(need.name) for need in needs):
        return False
    return os.path.isfile(file) and f"[{host}".lower() in file.read_text(errors="replace").lower()
