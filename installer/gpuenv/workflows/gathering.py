"""Read the facts that every workflow starts from."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv.catalog.loader import load_recipes
from gpuenv.doctor.examination import examine, inspect
from gpuenv.environment.embedded import embedded_python
from gpuenv.environment.facts import Environment, read_environment, with_import_path
from gpuenv.environment.interpreters import running_interpreter
from gpuenv.environment.pip_config import pip_settings
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state, relocated
from gpuenv.environment.state_file import moved_from
from gpuenv.errors import GpuenvError
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.detect import detect_host
from gpuenv.host.system import System
from gpuenv.model.activation import ACTIVE
from gpuenv.model.goal import Goal
from gpuenv.model.problem import Problem
from gpuenv.plan.intent import recall
from gpuenv.privacy import admitted
from gpuenv.rules.evidence import backend_from_variables


def gather(path: Path, goal: Goal, system: System, *, reset: bool = False, ignore_state: bool = False) -> Situation:
    """The machine, the environment and the recipes, with the request completed from what is remembered."""
    backend_from_variables(system.environ)  # A misspelt backend is refused once, here.
    goal = replace(goal, intent=goal.intent.admitted())
    _note_secrets_in_settings(path, system.environ)
    recipes, environment = load_recipes(), read_environment(path, ignore_state=ignore_state)
    # conda's own cloning rewrites its scripts.
    can_move = environment.prefix.kind == "venv" or embedded_python(path)
    origin = moved_from(environment.prefix, environment.state) if can_move else None
    if origin and environment.state:
        environment = replace(environment, state=relocated(environment.state, path))
    toolchain = environment.toolchain
    host = detect_host(
        system, lambda: recipes, path, toolchain.base if toolchain and toolchain.kind == "system" else None
    )
    recipes = recipes.on((goal.intent.machines or (host,))[0].platform)
    bare = Situation(goal, host, environment, recipes, system.environ, running_interpreter(), moved_from=origin)
    situation = with_environment(bare, environment)
    return situation if reset else recall(situation)


def _note_secrets_in_settings(path: Path, environ: Mapping[str, str]) -> None:
    """uv may repeat the addresses in pip's and its own settings, in a message or in a lock."""
    settings = (*pip_settings(path, environ).values(), *(v for n, v in environ.items() if n.startswith("UV_")))
    for address in re.findall(r"\w+://[^\s,]+", " ".join(settings)):
        admitted(address)


def with_environment(situation: Situation, environment: Environment) -> Situation:
    """The same machine and request, with this environment and its framework."""
    state, environ = environment.state, situation.environ
    if state and environ.get(ACTIVE) != state.activation.prefix:
        environ = state.activation.in_effect(environ, situation.host.node_order)
    environment = with_import_path(environment, environ)
    installed = FRAMEWORK.read(environment.site_of(FRAMEWORK.name), environment.visible)
    if installed:
        installed = replace(installed, conda_owned=environment.conda_owns(FRAMEWORK.name))

    return replace(situation, environment=environment, installed=installed, demands=FRAMEWORK.demands(environment))


def diagnose(path: Path, system: System) -> tuple[Inspection, list[Problem]]:
    """Works whatever condition gpuenv's own files are in."""
    try:
        read_state(read_prefix(path))
        usable_state = True
    except GpuenvError:
        usable_state = False  # A check reports why.
    inspection = inspect(gather(path, Goal(), system, ignore_state=not usable_state), system)
    return inspection, examine(inspection)
