"""A solution becomes a plan: the activation that goes with it, and what the environment is to record."""

from dataclasses import replace

from gpuenv.model.activation import Activation
from gpuenv.model.intent import Intent
from gpuenv.model.notes import Notebook
from gpuenv.model.state import State
from gpuenv.plan.guard import is_guarded
from gpuenv.plan.intent import storable
from gpuenv.plan.model import Plan
from gpuenv.plan.variables import Pinned, plan_activation, with_opened_libraries
from gpuenv.solve.arch_flag import ArchList
from gpuenv.solve.packages import leaving_for_good
from gpuenv.solve.selection import names_release
from gpuenv.solve.solution import Solution


def plan_for(solution: Solution) -> Plan:
    context, situation, notes = solution.context, solution.context.situation, Notebook(solution.notes)
    pins = context.goal.toolchain != "untouched"
    state = _pinned_state(solution, notes) if pins else _state_as_it_is(solution)
    state = replace(state, activation=with_opened_libraries(state.activation, solution.prefix, _opened(solution)))
    return Plan(
        solution.prefix,
        state,
        context.needs.glibc,
        solution.packages,
        notes.closed(),
        new_python=None if situation.environment.prefix.python else context.python,
        runtime=solution.toolchain.version if solution.toolchain else solution.stack.runtime.version,
        remembered=context.goal.remembered,
        pins=pins,
        solution=solution,
        workload=solution.workload,
        lock=solution.lock,
        moved_from=situation.moved_from if pins else None,
    )


def _opened(solution: Solution) -> dict[str, tuple[str, ...]]:
    """By module, the libraries that the solution's GPU packages open by name. One that leaves opens none."""
    known = solution.context.situation.recipes.packages_by_name
    leaving = (known[name] for name in _leaving_for_good(solution) if name in known)
    opened: dict[str, tuple[str, ...]] = {package.module_of(name): () for name, package in leaving}
    for choice in solution.workload.variants:
        opened[choice.requirement.package.module_of(choice.requirement.name)] = choice.variant.opens
    return opened


def _leaving_for_good(solution: Solution) -> set[str]:
    return leaving_for_good(solution.context.situation, solution.packages)


def _state_as_it_is(solution: Solution) -> State:
    """That of an environment which gpuenv has not set up is only for this run."""
    situation, backend, prefix = solution.context.situation, solution.context.targets.backend, solution.prefix
    installed, state = situation.installed, situation.environment.state
    stays = installed and installed.backend == backend and installed.package not in _leaving_for_good(solution)
    build = installed.version if installed and stays else None
    if not state:
        return State(backend, (), (), False, build, None, Activation(str(prefix.path), prefix.kind or "venv"))
    return replace(state, build=build, intent=_lasting_intent(solution))


def _pinned_state(solution: Solution, notes: Notebook) -> State:
    targets, drivers, intent = solution.context.targets, solution.context.needs.drivers, _lasting_intent(solution)
    return State(
        backend=targets.backend,
        archs=targets.archs,
        compile_archs=solution.compile_archs,
        detected=targets.detected,
        build=solution.build,
        toolchain=solution.toolchain,
        activation=_activation(solution, notes),
        ptx=targets.ptx,
        index_url=intent.index_url,
        driver=drivers[0].version if drivers and targets.detected and not intent.driver else None,
        intent=intent,
    )


def _lasting_intent(solution: Solution) -> Intent:
    goal, earlier = solution.context.goal, solution.context.situation.environment.state
    intent = storable(goal.intent)
    if not goal.minimal:
        return intent
    release, _, tag = (solution.build or "").partition("+")
    if intent.release and release and goal.stack != "installed" and not names_release(intent.release, release, tag):
        intent = replace(intent, release=None)  # No build of it fits, so a later install must not insist on it.
    return replace(intent, no_framework=bool(earlier and earlier.intent and earlier.intent.no_framework))


def _activation(solution: Solution, notes: Notebook) -> Activation:
    context, toolchain, build = solution.context, solution.toolchain, solution.stack.build
    situation, backend = context.situation, context.backend
    mask = backend.device_mask(situation.target_hosts[0], context.targets.archs, notes)
    if not situation.intent.machines and not context.goal.minimal and situation.host.gpus_for(backend.name):
        backend.note_host_faults(situation.host, solution.stack.runtime.version, situation.recipes, notes)
    fills = {**(toolchain.paths if toolchain else {}), **backend.toolchains.fills(solution.spec, toolchain)}
    targets = ArchList(solution.compile_archs, context.targets.ptx)
    activation = plan_activation(situation, solution.prefix, Pinned(backend, targets, fills, mask, _guards(solution)))
    if not build or not build.only_on or build.installed:
        return activation
    notes.warnings.append("NVIDIA's index for JetPack is known from users' reports; gpuenv has not been run with it")
    return with_opened_libraries(activation, solution.prefix, {build.package: build.opens})


def _guards(solution: Solution) -> bool:
    """A minimal change adds the guard only together with a new build or compiler."""
    goal = solution.context.goal
    if not goal.minimal or goal.stack == "rebuilt" or goal.toolchain == "provided":
        return True
    return bool(solution.packages.constraints) or is_guarded(solution.context.situation.environment.state)
