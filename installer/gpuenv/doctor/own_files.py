"""What gpuenv itself left in the environment."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuenv.activation.files import activation_files
from gpuenv.environment.bundles import read_bundles
from gpuenv.environment.state import read_state
from gpuenv.errors import GpuenvError
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import PIN
from gpuenv.journal import history
from gpuenv.model.activation import ACTIVE, CONSTRAINTS_FILE
from gpuenv.model.host import Gpu
from gpuenv.model.problem import BY_FIX, Problem, Severity
from gpuenv.plan.guard import is_guarded
from gpuenv.rules.code import gpus_without_code


def records(inspection: Inspection) -> Iterator[Problem]:
    """An unfinished change, and a state that cannot be used."""
    prefix = inspection.prefix
    evidence = (f"{prefix.path / history.PENDING} exists",)
    if history.is_half_applied(prefix.path):
        summary = "the environment is half applied: a change by gpuenv is running or was interrupted"
        yield Problem("change-interrupted", "error", summary, evidence, "Wait for it, or run `gpuenv undo`.")
    elif history.is_pending(prefix.path):
        summary = "a change by gpuenv is downloading, or was interrupted before it touched anything"
        yield Problem(
            "change-interrupted", "info", summary, evidence, "If none is running, `gpuenv undo` frees its files."
        )
    summary = "gpuenv's record of this environment cannot be used"
    try:
        read_state(prefix)
    except GpuenvError as error:
        yield Problem("state-unreadable", "error", summary, (error.message,), error.hint)
    if origin := inspection.situation.moved_from:
        moved = f"{prefix.path} was moved or copied from {origin}, and its scripts still point there"
        # Without gpuenv's activation only the scripts are broken, and Python itself works.
        severity: Severity = "error" if inspection.state else "warning"
        yield Problem(
            "state-unreadable", severity, "the venv has moved", (moved,), f"{BY_FIX} to point them here.", PIN
        )


def hardware_change(inspection: Inspection) -> Iterator[Problem]:
    """GPUs that were detected, and are others now."""
    state = inspection.state
    if state and state.detected and not set(inspection.targets) <= set(state.archs):
        evidence = (
            f"it was set up for {', '.join(state.archs)}",
            *(f"this machine has {gpu}" for gpu in inspection.gpus),
        )
        remedy = f"{BY_FIX} to pin the new targets."
        yield Problem("gpu-changed", "error", "the GPUs have changed since the install", evidence, remedy, PIN)


def other_machine(inspection: Inspection) -> Iterator[Problem]:
    """Targets that were named, none of which this machine has."""
    state = inspection.state
    if not state or not state.archs or state.detected:
        return
    cards = _cards_of(inspection)
    if cards and all(gpu.arch and gpus_without_code(state.archs, [gpu.arch]) for gpu in cards):
        evidence = (f"its targets were named: {', '.join(state.archs)}; this machine has {cards[0]}",)
        remedy = "That is as it should be on a login node. To run here, run `gpuenv install --reset`."
        yield Problem(
            "gpu-changed", "warning", "the environment is for other GPUs than this machine's", evidence, remedy
        )


def _cards_of(inspection: Inspection) -> list[Gpu]:
    """The usable GPUs, without an integrated one that the environment does not use."""
    return [gpu for gpu in inspection.host.gpus if gpu.usable and (not gpu.integrated or gpu in inspection.gpus)]


def activation_scripts(inspection: Inspection) -> Iterator[Problem]:
    """Another release of gpuenv may word its own files differently, so only their presence counts."""
    if not inspection.state:
        return
    scripts = [
        p
        for p in activation_files(inspection.state.activation, inspection.prefix)
        if p.suffix not in (".pth", ".before-gpuenv")
    ]
    if is_guarded(inspection.state) and not (guard := inspection.prefix.own / CONSTRAINTS_FILE).exists():
        scripts.append(guard)
    if lost := [path for path in scripts if not _mentions_gpuenv(path)]:
        evidence = tuple(f"{path} is missing or no longer loads gpuenv's variables" for path in lost)
        yield Problem(
            "activation-damaged", "warning", "activation no longer sets gpuenv's variables", evidence, f"{BY_FIX}.", PIN
        )


def _mentions_gpuenv(path: Path) -> bool:
    return path.exists() and b"gpuenv" in path.read_bytes().lower()


def pending_drops(inspection: Inspection) -> Iterator[Problem]:
    """Library path entries that this shell still has."""
    environ = inspection.situation.environ
    if not inspection.state or environ.get(ACTIVE) == inspection.state.activation.prefix:
        return
    drops = inspection.state.activation.drops.items()
    if still := tuple(
        f"{e} is on {name}" for name, entries in drops for e in entries if e in environ.get(name, "").split(os.pathsep)
    ):
        summary = "only activation can take the shadowing libraries off the library path"
        yield Problem("activation-needed", "info", summary, still, "Activate the environment, or use `gpuenv run`.")


def bundles(inspection: Inspection) -> Iterator[Problem]:
    """A bundle that predates a change of targets."""
    for name, bundle in read_bundles(inspection.prefix).items():
        if inspection.state and not bundle.covers(inspection.state.compile_archs):
            summary = f"{name} has no code for this environment's GPUs"
            evidence = (f"{bundle.asset} covers {', '.join(bundle.targets)}",)
            yield Problem("bundle-wrong-gpu", "warning", summary, evidence, f"Run `gpuenv add {name}`.")


CHECKS = (records, hardware_change, other_machine, activation_scripts, pending_drops, bundles)
