"""Write what pins an environment: the activation, the state, the guard and conda's pin."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from gpuenv.activation.files import activation_files
from gpuenv.activation.guard_files import uv_launcher
from gpuenv.activation.shells import SHELLS
from gpuenv.activation.venv_scripts import set_aside
from gpuenv.apply.conda_variables import hand_over
from gpuenv.backends import backend_named
from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.environment.facts import Environment
from gpuenv.environment.state import read_state
from gpuenv.environment.state_file import STATE_FILE
from gpuenv.journal.transaction import Transaction
from gpuenv.model.activation import CONSTRAINTS_FILE, GUARD_VARIABLES
from gpuenv.model.prefix import OWN_FOLDER, Prefix
from gpuenv.model.state import State
from gpuenv.plan.guard import guard_lines, is_guarded
from gpuenv.plan.model import Plan
from gpuenv.platform import PLATFORM
from gpuenv.records import encode


def write_guard(changes: Transaction, environment: Environment, recipes: Recipes) -> None:
    """From what is installed now."""
    if is_guarded(environment.state):
        header = "# Written by gpuenv. Empty this file to lift the guard until the next install.\n"
        lines = "".join(f"{line}\n" for line in guard_lines(environment, recipes))
        changes.write(environment.prefix.own / CONSTRAINTS_FILE, header + lines)


def write_settings(changes: Transaction, plan: Plan, prefix: Prefix) -> None:
    """The activation, the state and conda's pin."""
    if prefix.kind == "conda":
        _pin_runtime(changes, plan, prefix)
    write_activation(changes, plan.state, prefix)


def write_activation(changes: Transaction, state: State, prefix: Prefix) -> None:
    """Its files, and the state that describes them."""
    hand_over(prefix, read_state(prefix))
    activation = state.activation.with_own_guard()
    restored = [path for shell in SHELLS if (path := set_aside(prefix.path, shell))]
    for path, text in activation_files(activation, prefix).items():
        changes.write(path, text, 0o777 if path == uv_launcher(prefix) else None)
    changes.remove(restored)
    changes.write(prefix.own / STATE_FILE, encode(replace(state, activation=activation.storable())))


def link_command(changes: Transaction, prefix: Prefix, environ: Mapping[str, str]) -> None:
    """Where gpuenv is not on the user's PATH, activation brings it."""
    called, link = Path(os.path.abspath(sys.argv[0])), prefix.path / "bin/gpuenv"
    own = (
        called if called.name == link.name else Path(sys.executable).with_name(link.name)
    )  # The first outlives updates.
    if (
        PLATFORM.HAS_LINKS
        and own.exists()
        and not link.exists()
        and not shutil.which("gpuenv", path=environ.get("PATH"))
    ):
        changes.link(link, str(own))


def _pin_runtime(changes: Transaction, plan: Plan, prefix: Prefix) -> None:
    path, package = prefix.path / "conda-meta/pinned", backend_named(plan.state.backend).conda_pin
    before = path.read_text(errors="surrogateescape").splitlines() if path.exists() else []
    # micromamba rejects comments in this file, so gpuenv's own line is known from the state alone.
    earlier = conda_pin_of(read_state(prefix))
    lines = [line for line in before if line != earlier]
    if package and plan.runtime and _may_pin(package, plan.runtime, lines, prefix):
        lines.append(f"{package} {plan.runtime}.*")
    if sorted(lines) != sorted(before):
        changes.write(path, "".join(f"{line}\n" for line in lines))


def conda_pin_of(state: State | None) -> str | None:
    """The line that gpuenv wrote into conda's pins for this state."""
    if not state or not state.toolchain:
        return None
    return f"{backend_named(state.backend).conda_pin} {state.toolchain.version}.*"


def _may_pin(package: str, runtime: str, lines: list[str], prefix: Prefix) -> bool:
    """A second pin, or one against what is installed, would leave conda with no solution."""
    installed = read_conda_packages(prefix.path).get(package)
    return not any(line.startswith(package) for line in lines) and not (installed and installed.version != runtime)


def keep_this_shell_working(path: Path, environ: Mapping[str, str]) -> None:
    """Leave an empty guard for a shell whose variables name the one that has just gone, or pip and uv would fail."""
    guard = path / OWN_FOLDER / CONSTRAINTS_FILE
    if not guard.exists() and any(
        quote(str(guard), errors="surrogateescape") in environ.get(name, "") for name in GUARD_VARIABLES
    ):
        guard.parent.mkdir(parents=True, exist_ok=True)
        guard.touch()
