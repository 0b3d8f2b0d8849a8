"""A plan as text and as JSON."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import TextIO

from gpuenv.cli.common import print_json, warn
from gpuenv.environment.prefix import read_prefix
from gpuenv.plan.model import Plan
from gpuenv.privacy import without_credentials


def plan_json(plan: Plan) -> dict[str, object]:
    """docs/commands.md lists the keys."""
    state, packages, notes = plan.state, plan.packages, plan.notes
    toolchain = state.toolchain
    return {
        "env": str(plan.prefix.path),
        "kind": plan.prefix.kind,
        "python": plan.prefix.python,
        "backend": state.backend,
        "archs": state.archs,
        "compile_archs": state.compile_archs,
        "torch": state.build,
        "index": packages.index and without_credentials(packages.index),
        "requirements": [*packages.requirements, *map(without_credentials, packages.wanted)],
        "replace": packages.replace,
        "constraints": packages.constraints,
        "conda_packages": plan.conda_specs,
        "bundles": plan.bundles,
        "toolchain": toolchain and {"kind": toolchain.kind, "version": toolchain.version, "path": toolchain.base},
        "variables": state.activation.pinned(),
        "cleared": state.activation.clears,
        "dropped": state.activation.drops,
        "remembered": plan.remembered.as_flags(),
        "reasons": [*notes.reasons, *(f"passed over {text}" for text in notes.passed_over)],
        "warnings": notes.warnings,
    }


def print_plan(plan: Plan, stream: TextIO, in_full: bool) -> None:
    """The choices; `in_full`, also what they lead to. Warnings go to standard error."""
    prefix = plan.prefix
    kind = "conda environment" if prefix.kind == "conda" else "venv"
    lines = [
        f"Plan for the {'' if read_prefix(prefix.path).kind else 'new '}{kind} {prefix.path} (Python {prefix.python})"
    ]
    if remembered := plan.remembered.as_flags():
        lines.append(f"  remembered: {' '.join(remembered)}")
    lines += (f"  {reason}" for reason in plan.notes.reasons)
    for title, items in _sections(plan).items():
        if items and in_full:
            lines += [title, *(f"  {item}" for item in items)]
    print(without_credentials("\n".join(lines)), file=stream, flush=True)


def _sections(plan: Plan) -> dict[str, Sequence[str]]:
    packages, activation = plan.packages, plan.state.activation
    sections: dict[str, Sequence[str]] = {
        "Passed over": plan.notes.passed_over,
        f"From {packages.index}": packages.vendor,
        "From the pack" if plan.pack else "From PyPI": (
            *packages.pypi,
            *packages.wanted,
            *(f"-r {f}" for f in packages.files),
        ),
        "From conda-forge": plan.conda_specs,
        "Bundles": plan.bundles,
        "Removed first": packages.replace,
        "Constraints": packages.constraints,
    }
    if not plan.pins:
        return sections
    return sections | {
        "Variables": [
            f"{n}{' gains ' if n in activation.prepends else '='}{v}" for n, v in activation.pinned().items()
        ],
        "Cleared at activation": [name for name in activation.clears if name in activation.stale],
        "Dropped at activation": [
            f"{name}: {entry}" for name, entries in activation.drops.items() for entry in entries
        ],
    }


def show_dry_run(plan: Plan, as_json: bool) -> int:
    """All that a dry run prints."""
    if as_json:
        print_json(plan_json(plan))
    else:
        print_plan(plan, sys.stdout, in_full=True)
    warn(*plan.notes.warnings)
    return 0


def activation_command(plan: Plan) -> str:
    """For the user's shell."""
    path = plan.prefix.path
    if plan.prefix.kind == "conda":
        return f"conda activate {shlex.quote(str(path))}"
    script = path / "bin" / ("activate.fish" if os.environ.get("SHELL", "").endswith("fish") else "activate")
    return f"source {shlex.quote(os.path.relpath(script) if script.is_relative_to(os.getcwd()) else str(script))}"
