"""The backend, and the GPUs that the environment is for."""

from collections.abc import Iterable
from dataclasses import replace

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.goal import Targets
from gpuenv.model.host import Gpu, Host
from gpuenv.model.notes import Notebook
from gpuenv.model.vendors import CPU, VENDOR_TITLES, VENDORS, BackendName
from gpuenv.rules.evidence import BackendChoice, backend_from_evidence
from gpuenv.solve.arch_flag import ArchList, parse_archs


def choose_targets(situation: Situation) -> Targets:
    """Those that were named, else the GPUs of the target machines."""
    notes, named = Notebook(), _named(situation)
    if not (choice := _choose_backend(situation, named)):
        raise _no_target(situation, None)
    notes.reasons.append(f"backend {choice.backend}: {choice.reason}")
    targets = Targets(choice.backend)
    if named:
        notes.reasons.append(f"targets {', '.join(named.names)}: named with --arch")
        targets = Targets(choice.backend, named.names, named.ptx)
    elif choice.backend != CPU:
        targets = _found_targets(situation, choice, notes)
    _note_caveats(targets.archs, situation.recipes, notes, insisted=bool(named))
    return replace(targets, notes=notes.closed())


def diagnosed_targets(situation: Situation, backend: BackendName) -> Targets:
    """For a backend that is known already. There may be none, and none is refused for being known to be bad."""
    notes, choice = Notebook(), BackendChoice(backend, "as diagnosed")
    notes.reasons.append(f"backend {backend}: {choice.reason}")
    if targets := _recorded(situation, backend):
        notes.reasons.append(f"targets {', '.join(targets.archs)}: recorded at install")
    elif backend != CPU and any(gpu.arch for gpu in _gpus(situation, backend)):
        targets = _found_targets(situation, choice, notes)
    targets = targets or Targets(backend)
    _note_caveats(targets.archs, situation.recipes, notes, insisted=True)
    return replace(targets, notes=notes.closed())


def _recorded(situation: Situation, backend: BackendName) -> Targets | None:
    """Targets that were detected follow the hardware, while there is any."""
    state, has_gpus = situation.environment.state, any(gpu.usable for gpu in situation.host.gpus)
    if state and state.backend == backend and state.archs and state.detected and not has_gpus:
        return Targets(backend, state.archs, state.ptx, detected=True, driver=state.driver)
    named = _named(situation)
    return Targets(backend, named.names, named.ptx) if named else None


def _named(situation: Situation) -> ArchList | None:
    return None if situation.intent.arch is None else parse_archs(situation.intent.arch, situation.recipes)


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
    flag = situation.intent.backend
    if flag and named and flag != archs.backend_of(named.names[0]):
        raise Refusal(f"--{flag} contradicts --arch {named.names[0]}", f"Drop --{flag}, or name another target.")
    if flag:
        return BackendChoice(flag, f"--{flag} was given{' earlier' if situation.goal.remembered.backend else ''}")
    if named:
        return BackendChoice(archs.backend_of(named.names[0]), f"--arch names {named.names[0]}")
    if situation.intent.machines:
        return _backend_of_profiles(situation)
    return backend_from_evidence(situation.environ, situation.installed, situation.host.gpus, situation.host.toolkits)


def _backend_of_profiles(situation: Situation) -> BackendChoice | None:
    with_gpus = (host for host in situation.intent.machines if host.gpus)
    found = (backend_from_evidence(situation.environ, situation.installed, host.gpus, ()) for host in with_gpus)
    choices = list(filter(None, found))
    _refuse_several({choice.backend for choice in choices})
    return choices[0] if choices else None


def _refuse_several(backends: set[BackendName]) -> None:
    vendors = [vendor for vendor in VENDORS if vendor.backend in backends]
    if len(vendors) > 1:
        titles, flags = " and ".join(v.title for v in vendors), " or ".join(f"--{v.backend}" for v in vendors)
        raise Refusal(
            f"the host profiles mix {titles} machines, and an environment has one backend",
            f"Make one environment for each vendor: pass {flags}, each with its own --env.",
        )


def _gpus(situation: Situation, backend: BackendName) -> list[Gpu]:
    return [gpu for host in situation.target_hosts for gpu in host.gpus_for(backend)]


def _found_targets(situation: Situation, choice: BackendChoice, notes: Notebook) -> Targets:
    backend, gpus = backend_named(choice.backend), _gpus(situation, choice.backend)
    if not gpus:
        raise _no_target(situation, choice)
    _refuse_unknown_cards(gpus, backend.example)
    if left_out := sum(not host.gpus_for(backend.name) for host in situation.target_hosts):
        notes.warnings.append(f"{left_out} of the profiles have no usable GPU for {backend.name}")
    if not situation.intent.machines:
        _note_other_gpus(situation.host, gpus, notes)
    found = archs.oldest_first(gpu.arch for gpu in gpus if gpu.arch)
    sources = dict.fromkeys(gpu.sources.get("arch", "the profile") for gpu in gpus)
    notes.reasons.append(f"targets {', '.join(found)}: from {', '.join(sources)}")
    return Targets(backend.name, found, detected=not situation.intent.machines)


def _refuse_unknown_cards(gpus: list[Gpu], example: str) -> None:
    if unknown := [gpu for gpu in gpus if gpu.arch is None]:
        raise Refusal(
            f"cannot tell the architecture of {unknown[0].name}",
            f"Name it with --arch (such as {example}), or add the card in a recipe (docs/recipes.md).",
        )


def _note_other_gpus(host: Host, chosen: list[Gpu], notes: Notebook) -> None:
    for gpu in host.gpus:
        if not gpu.usable:
            notes.warnings.append(_why_unusable(gpu, host))
        elif gpu not in chosen and gpu.vendor == chosen[0].vendor:
            notes.reasons.append(f"left out {gpu}: it is integrated, and there is a discrete card")


def _why_unusable(gpu: Gpu, host: Host) -> str:
    vendor = VENDOR_TITLES[gpu.vendor]
    if advice := host.traits.driver_advice:
        return f"{gpu} has no working driver ({gpu.sources.get('usable')}). {advice.format(vendor=vendor)}"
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
