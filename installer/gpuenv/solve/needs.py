"""Gather what a stack must fit, from the intent and the target machines."""

from gpuenv.backends.coverage import line_faults
from gpuenv.backends.protocol import Backend
from gpuenv.errors import Refusal
from gpuenv.facts.packages import gpu_packages
from gpuenv.facts.situation import Situation
from gpuenv.model.goal import Targets
from gpuenv.model.needs import Driver, Needs
from gpuenv.model.notes import Notebook
from gpuenv.versions import numbers


def gather_needs(situation: Situation, backend: Backend, targets: Targets, python: str, notes: Notebook) -> Needs:
    """The oldest driver and glibc of all the machines."""
    intent, machine, glibc = situation.intent, _machine(situation), _glibc(situation)
    drivers = _drivers(situation, backend, targets, notes)
    present = gpu_packages(situation.environment, situation.recipes, backend.name)
    return Needs(
        archs=targets.archs,
        machine=machine,
        glibc=glibc,
        python=python,
        drivers=drivers,
        wsl=any(host.wsl for host in situation.target_hosts),
        devel=intent.devel,
        demands=situation.demands,
        lines={found.name: found.line for found in present if found.line},
        pypi_only=intent.pypi_only,
        line_faults=line_faults(backend, drivers, situation.recipes),
    )


def _machine(situation: Situation) -> str:
    machines = sorted({host.machine for host in situation.target_hosts})
    if len(machines) > 1:
        raise Refusal(f"the host profiles mix {' and '.join(machines)}", "Make one environment for each kind of CPU.")
    return machines[0]


def _glibc(situation: Situation) -> str:
    if situation.host.glibc is None:
        raise Refusal(
            "this system has no glibc (Alpine and other musl systems), which every GPU wheel needs",
            "Use a glibc distribution such as Debian, Ubuntu or Fedora.",
        )
    return min((host.glibc for host in (situation.host, *situation.intent.machines) if host.glibc), key=numbers)


def _drivers(situation: Situation, backend: Backend, targets: Targets, notes: Notebook) -> tuple[Driver, ...]:
    drivers = backend.drivers.to_plan_for(situation, targets.archs)
    if drivers is None and situation.intent.driver is not None:
        raise Refusal(f"--driver is NVIDIA's version, and the backend is {backend.name}", "Leave --driver out.")
    if not drivers and targets.driver:
        return (Driver(targets.driver),)
    if drivers == ():
        notes.reasons.append("no driver to plan for, so a current one is assumed; --driver names an older one")
    return drivers or ()
