"""The backend, and the GPUs that the environment is for."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.host import Gpu, Host
from gpuenv.model.notes import Notebook
from gpuenv.model.vendors import CPU, VENDOR_TITLES, VENDORS, BackendName
from gpuenv.plan.arch_flag import ArchList, parse_archs
from gpuenv.rules.evidence import BackendChoice, backend_from_evidence


@dataclass(frozen=True)
class Targets:
    backend: Backend
    archs: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    detected: bool = False
    """They are this machine's own GPUs."""


def choose_targets(situation: Situation, notes: Notebook) -> Targets:
    """Those that were named, else the GPUs of the target machines."""
    request, arch = situation.request, situation.intent.arch
    named = parse_archs(arch, situation.recipes) if arch is not None else None
    choice = _choose_backend(situation, named)
    if choice is None:
        raise _no_target(situation, None)
    notes.reasons.append(f"backend {choice.backend}: {choice.reason}")
    backend = backend_named(choice.backend)
    if named:
        origin = "recorded at install" if request.repair else "named with --arch"
        notes.reasons.append(f"targets {', '.join(named.names)}: {origin}")
        targets = Targets(backend, named.names, named.ptx)
    elif backend.name == CPU or (request.repair and not any(gpu.arch for gpu in _gpus(situation, backend.name))):
        return Targets(backend)
    else:
        targets = _found_targets(situation, choice, notes)
    _note_caveats(targets.archs, situation.recipes, notes, insisted=bool(named or request.repair))
    return targets


def _note_caveats(targets: Iterable[str], recipes: Recipes, notes: Notebook, insisted: bool) -> None:
    for arch in targets:
        entry = recipes.arch(arch)
        if entry and entry.known_bad and not insisted:
            raise Refusal(
                f"{arch} is known to be bad: {entry.known_bad}",
                f"Pass `--arch {arch}` to install for it anyway, or use --cpu.",
            )
        if entry and (caveat := entry.known_bad or entry.caveat):
            notes.warnings.append(f"{arch}: {caveat}")


def _choose_backend(situation: Situation, named: ArchList | None) -> BackendChoice | None:
    request, flag = situation.request, situation.intent.backend
    if flag and named and flag != archs.backend_of(named.names[0]):
        raise Refusal(f"--{flag} contradicts --arch {named.names[0]}", f"Drop --{flag}, or name another target.")
    if flag and request.repair:
        return BackendChoice(flag, "as diagnosed")
    if flag:
        return BackendChoice(flag, f"--{flag} was given{' earlier' if request.remembered.backend else ''}")
    if named:
        return BackendChoice(archs.backend_of(named.names[0]), f"--arch names {named.names[0]}")
    environ, installed, machines = situation.environ, situation.installed, situation.intent.machines
    if not machines:
        return backend_from_evidence(environ, installed, situation.host.gpus, situation.host.toolkits)
    choices = [
        choice
        for host in machines
        if host.gpus and (choice := backend_from_evidence(environ, installed, host.gpus, ()))
    ]
    if (
        len(vendors := [vendor for vendor in VENDORS if any(choice.backend == vendor.backend for choice in choices)])
        > 1
    ):
        raise Refusal(
            f"the host profiles mix {' and '.join(v.title for v in vendors)} machines, and an "
            "environment has one backend",
            "Make one environment for each vendor: pass "
            f"{' or '.join(f'--{v.backend}' for v in vendors)}, each with its own --env.",
        )
    return choices[0] if choices else None


def _gpus(situation: Situation, backend: BackendName) -> list[Gpu]:
    return [gpu for host in situation.target_hosts for gpu in host.gpus_for(backend)]


def _found_targets(situation: Situation, choice: BackendChoice, notes: Notebook) -> Targets:
    backend, gpus = backend_named(choice.backend), _gpus(situation, choice.backend)
    if not gpus:
        raise _no_target(situation, choice)
    if unknown := [gpu for gpu in gpus if gpu.arch is None]:
        raise Refusal(
            f"cannot tell the architecture of {unknown[0].name}",
            f"Name it with --arch (such as {backend.example}), or add the card in a recipe (docs/recipes.md).",
        )
    if left_out := sum(not host.gpus_for(backend.name) for host in situation.target_hosts):
        notes.warnings.append(f"{left_out} of the profiles have no usable GPU for {backend.name}")
    if not situation.intent.machines:
        _note_other_gpus(situation.host, gpus, notes)
    found = archs.oldest_first(gpu.arch for gpu in gpus if gpu.arch)
    sources = dict.fromkeys(gpu.sources.get("arch", "the profile") for gpu in gpus)
    notes.reasons.append(f"targets {', '.join(found)}: from {', '.join(sources)}")
    return Targets(backend, found, detected=not situation.intent.machines)


def _note_other_gpus(host: Host, chosen: list[Gpu], notes: Notebook) -> None:
    for gpu in host.gpus:
        if not gpu.usable:
            notes.warnings.append(_why_unusable(gpu, host))
        elif gpu not in chosen and gpu.vendor == chosen[0].vendor:
            notes.reasons.append(f"left out {gpu}: it is integrated, and there is a discrete card")


def _why_unusable(gpu: Gpu, host: Host) -> str:
    vendor = VENDOR_TITLES[gpu.vendor]
    if host.wsl:
        return f"{gpu} has no {vendor} driver in Windows; install it there, never inside WSL"
    state = f"is bound to the {gpu.kernel_driver} driver" if gpu.kernel_driver else "has no kernel driver"
    if gpu.kernel_driver == "vfio-pci":
        return f"{gpu} {state}, which keeps it for a virtual machine; give it back to {vendor}'s driver to use it here"
    return f"{gpu} {state}; install {vendor}'s kernel driver and reboot"


def _no_target(situation: Situation, choice: BackendChoice | None) -> Refusal:
    lines = [_why_unusable(gpu, host) for host in situation.target_hosts for gpu in host.gpus if not gpu.usable]
    host = situation.target_hosts[0]
    if host.wsl and host.wsl.adapter_problem:
        lines.append(f"Windows could not be asked about its GPUs: {host.wsl.adapter_problem}")
    lines += filter(None, (backend.driver_fault(host) for backend in GPU_BACKENDS))
    where = "in the host profiles" if situation.intent.machines else "on this machine"
    summary, examples = f"no usable GPU {where}", " or ".join(backend.example for backend in GPU_BACKENDS[:2])
    if choice:
        summary = f"the backend is {choice.backend} ({choice.reason}), but no usable GPU for it is {where}"
        examples = backend_named(choice.backend).example
    return Refusal(
        "\n".join([summary, *dict.fromkeys(lines)]),
        f"Name the target with --arch (such as {examples}), plan for another machine with --host FILE, or pass --cpu.",
    )
