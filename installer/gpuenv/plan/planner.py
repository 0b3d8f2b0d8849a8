"""Make a plan: targets, then a stack, its toolchain, its packages and its activation."""

from collections.abc import Collection
from typing import NamedTuple

from gpuenv.backends.protocol import Backend, Order
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.builds import Runtime, Stack
from gpuenv.model.needs import Needs
from gpuenv.model.notes import Notebook, Notes
from gpuenv.model.prefix import Interpreter
from gpuenv.model.state import State
from gpuenv.model.toolchain import Provision
from gpuenv.model.vendors import CPU
from gpuenv.plan.arch_flag import ArchList
from gpuenv.plan.guard import is_guarded
from gpuenv.plan.intent import storable
from gpuenv.plan.model import Packages, Plan
from gpuenv.plan.needs import gather_needs
from gpuenv.plan.packages import plan_packages
from gpuenv.plan.placement import check_folder_name, planned_prefix, python_to_plan_for
from gpuenv.plan.stacks import Choice, choose_stack
from gpuenv.plan.targets import Targets, choose_targets
from gpuenv.plan.variables import Pinned, plan_activation, with_opened_libraries
from gpuenv.rules.wsl import wsl_problem


class Setting(NamedTuple):
    """What is settled before any stack is chosen."""

    situation: Situation
    targets: Targets
    python: Interpreter
    needs: Needs
    notes: Notes


def make_plan(situation: Situation) -> Plan:
    """For `install` with no packages named, and with a Repair in the request for `fix`."""
    setting, notes = settle(situation), Notebook()
    stack, other_python = _choose(situation, setting.targets, setting.needs, notes)
    if other_python:
        setting = setting._replace(python=Interpreter(other_python))
    return plan_around(setting, stack, notes.closed())


def settle(situation: Situation) -> Setting:
    """The backend, the targets, and what a stack must fit."""
    notes = Notebook()
    _refuse_wsl_1(situation)
    notes.reasons += situation.request.readings
    targets = choose_targets(situation, notes)
    backend = targets.backend
    if situation.intent.devel and not backend.has_devel:
        raise Refusal(f"--devel is a part of ROCm, and the backend is {backend.name}", "Leave --devel out.")
    python = python_to_plan_for(situation)
    needs = gather_needs(situation, backend, targets.archs, python.version, notes)
    return Setting(situation, targets, python, needs, notes.closed())


def plan_around(
    setting: Setting, stack: Stack, why: Notes, companions: Collection[str] | None = None, libraries: bool = False
) -> Plan:
    """The toolchain, the packages and the activation that go with this stack."""
    situation, notes = setting.situation, Notebook()
    notes.include(setting.notes)
    notes.include(why)
    compile_archs = _compile_archs(situation, setting.targets, stack.runtime, notes)
    prefix = planned_prefix(situation, setting.python)
    order = Order(situation, stack, compile_archs, setting.needs, prefix, companions, libraries)
    return _plan_for(order, setting.targets, setting.python, notes)


def _refuse_wsl_1(situation: Situation) -> None:
    problem, intent = wsl_problem(situation.host.wsl), situation.intent
    if problem and problem.id == "wsl-1" and intent.backend != CPU and not intent.machines:
        raise Refusal(problem.summary, f"{problem.remedy} Or pass --cpu.")


def _choose(situation: Situation, targets: Targets, needs: Needs, notes: Notebook) -> Choice:
    try:
        return choose_stack(situation, targets.backend, needs, notes)
    except Refusal as refusal:
        rivals = [gpu for gpu in situation.host.gpus if gpu.usable and gpu.backend != targets.backend.name]
        if targets.detected and rivals:
            refusal.hint += f" To use {rivals[0]} instead, pass --{rivals[0].backend}."
        raise


def _compile_archs(situation: Situation, targets: Targets, runtime: Runtime, notes: Notebook) -> tuple[str, ...]:
    codes = {gpu: targets.backend.compile_target(runtime, gpu, situation.recipes) or gpu for gpu in targets.archs}
    notes.warnings += (f"{gpu} runs code built for {code} here" for gpu, code in codes.items() if gpu != code)
    return archs.oldest_first(codes.values())


def _plan_for(order: Order, targets: Targets, python: Interpreter, notes: Notebook) -> Plan:
    situation, stack, backend = order.situation, order.stack, targets.backend
    provision = _provide(order, backend, notes)
    toolchain = provision.toolchain
    mask = backend.device_mask(situation.target_hosts[0], targets.archs, notes)
    check_folder_name(order.prefix, backend, toolchain, notes)
    packages = plan_packages(order, provision, notes)
    if not situation.intent.machines and not situation.request.repair and situation.host.gpus_for(backend.name):
        backend.note_host_faults(situation.host, stack.runtime.version, situation.recipes, notes)
    fills = {**(toolchain.paths if toolchain else {}), **backend.toolchains.fills(order, toolchain)}
    pinned = Pinned(backend, ArchList(order.targets, targets.ptx), fills, mask, _guarded(situation, packages))
    intent, drivers = storable(situation.intent), order.needs.drivers
    activation = plan_activation(situation, order.prefix, pinned)
    if stack.build and stack.build.only_on:
        notes.warnings.append(
            "NVIDIA's index for JetPack is known from users' reports; gpuenv has not been run with it"
        )
        activation = with_opened_libraries(activation, order.prefix, {stack.build.package: stack.build.opens})
    state = State(
        backend=backend.name,
        archs=targets.archs,
        compile_archs=order.targets,
        detected=targets.detected,
        build=stack.build.label if stack.build else None,
        toolchain=toolchain,
        activation=activation,
        ptx=targets.ptx,
        index_url=intent.index_url,
        driver=drivers[0].version if drivers and targets.detected and not intent.driver else None,
        intent=intent,
    )
    return Plan(
        order.prefix,
        state,
        order.needs.glibc,
        packages,
        notes.closed(),
        new_python=None if situation.environment.prefix.python else python,
        runtime=toolchain.version if toolchain else stack.runtime.version,
        remembered=situation.request.remembered,
        moved_from=situation.moved_from,
    )


def _guarded(situation: Situation, packages: Packages) -> bool:
    """A repair adds the guard only together with a new build or compiler."""
    repair = situation.request.repair
    if not repair or repair.build or repair.toolchain:
        return True
    return bool(packages.constraints) or is_guarded(situation.environment.state)


def _provide(order: Order, backend: Backend, notes: Notebook) -> Provision:
    if not order.targets:
        return Provision()
    own, repair = Notebook(), order.situation.request.repair
    provision = backend.toolchains.provide(order, own)
    if repair and not repair.toolchain and not order.situation.environment.toolchain:
        # A repair pins a compiler that is there anyway, but downloads one only where that is the cure.
        toolchain = provision.toolchain
        if not toolchain or toolchain.from_conda_forge or provision.pypi or (provision.vendor and not repair.build):
            return Provision()
    notes.include(own.closed())
    return provision
