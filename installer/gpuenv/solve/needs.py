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
    _refuse_compiling(situation)
    _refuse_project(situation)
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
        platform=situation.traits.name,
    )


def _machine(situation: Situation) -> str:
    systems = sorted({host.traits.title for host in situation.target_hosts})
    if len(systems) > 1:
        raise Refusal(f"the host profiles mix {' and '.join(systems)}", "Make one environment for each system.")
    machines = sorted({host.machine for host in situation.target_hosts})
    if len(machines) > 1:
        raise Refusal(f"the host profiles mix {' and '.join(machines)}", "Make one environment for each kind of CPU.")
    if (only := situation.traits.uv_platform) and not only.startswith(machines[0]):
        raise Refusal(f"gpuenv knows no builds for {systems[0]} on {machines[0]}", f"Use {situation.traits.way_out}.")
    return machines[0]


def _refuse_compiling(situation: Situation) -> None:
    traits = situation.traits
    flag = "--devel" if situation.intent.devel else "--build" if situation.goal.build else ""
    if flag and traits.no_compiler:
        raise Refusal(
            f"{flag} is for building GPU code from source, and on {traits.title} {traits.no_compiler}",
            f"Leave {flag} out, or use {traits.way_out}.",
        )


def _refuse_project(situation: Situation) -> None:
    """Its own tool would bring PyPI's build back at the next sync."""
    if (project := situation.goal.project) and not situation.traits.edits_projects:
        raise Refusal(
            f"gpuenv writes a {project.tool} project's pins for Linux only, not for {situation.traits.title}",
            "Use `gpuenv install -r pyproject.toml --env FOLDER`, which edits nothing, with a folder that "
            f"{project.tool} does not sync.",
        )


def _glibc(situation: Situation) -> str:
    if not situation.traits.has_glibc:
        return ""
    if situation.host.glibc is None and situation.host.traits.has_glibc:
        raise Refusal(
            "this system has no glibc (Alpine and other musl systems), which every GPU wheel needs",
            "Use a glibc distribution such as Debian, Ubuntu or Fedora.",
        )
    versions = (host.glibc for host in (situation.host, *situation.intent.machines) if host.glibc)
    return min(versions, key=numbers, default="")


def _drivers(situation: Situation, backend: Backend, targets: Targets, notes: Notebook) -> tuple[Driver, ...]:
    drivers = backend.drivers.to_plan_for(situation, targets.archs)
    if drivers is None and situation.intent.driver is not None:
        raise Refusal(f"--driver is NVIDIA's version, and the backend is {backend.name}", "Leave --driver out.")
    if not drivers and targets.driver:
        return (Driver(targets.driver),)
    if drivers == ():
        notes.reasons.append("no driver to plan for, so a current one is assumed; --driver names an older one")
    return drivers or ()
