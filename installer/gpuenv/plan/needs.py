"""Gather what a stack must fit, from the intent and the target machines."""

from gpuenv.backends.coverage import line_faults
from gpuenv.backends.protocol import Backend
from gpuenv.errors import Refusal
from gpuenv.facts.packages import gpu_packages
from gpuenv.facts.situation import Situation
from gpuenv.model.needs import Needs
from gpuenv.model.notes import Notebook
from gpuenv.versions import numbers


def gather_needs(
    situation: Situation, backend: Backend, targets: tuple[str, ...], python: str, notes: Notebook
) -> Needs:
    """The oldest driver and glibc of all the machines."""
    intent = situation.intent
    machines = sorted({host.machine for host in situation.target_hosts})
    if len(machines) > 1:
        raise Refusal(f"the host profiles mix {' and '.join(machines)}", "Make one environment for each kind of CPU.")
    if situation.host.glibc is None:
        raise Refusal(
            "this system has no glibc (Alpine and other musl systems), which every GPU wheel needs",
            "Use a glibc distribution such as Debian, Ubuntu or Fedora.",
        )
    drivers = backend.drivers.to_plan_for(situation, targets)
    if drivers is None and intent.driver is not None:
        raise Refusal(f"--driver is NVIDIA's version, and the backend is {backend.name}", "Leave --driver out.")
    if drivers == ():
        notes.reasons.append("no driver to plan for, so a current one is assumed; --driver names an older one")
    return Needs(
        archs=targets,
        machine=machines[0],
        glibc=min((host.glibc for host in (situation.host, *intent.machines) if host.glibc), key=numbers),
        python=python,
        drivers=drivers or (),
        wsl=any(host.wsl for host in situation.target_hosts),
        devel=intent.devel,
        demands=situation.demands,
        lines={
            found.name: found.line
            for found in gpu_packages(situation.environment, situation.recipes, backend.name)
            if found.line
        },
        pypi_only=intent.pypi_only,
        line_faults=line_faults(backend, drivers or (), situation.recipes),
    )
