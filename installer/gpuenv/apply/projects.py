"""Finish a project: write its files, and have its own tool's work done."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuenv.apply.sources import build_variables, show_environment_to_builds
from gpuenv.clients.uv import Uv
from gpuenv.clients.workspace import selection_flags
from gpuenv.environment.distributions import Distribution, read_distributions
from gpuenv.journal.transaction import Transaction
from gpuenv.plan.model import Plan
from gpuenv.progress import Progress


def write_project(changes: Transaction, plan: Plan) -> None:
    for edit in plan.project_edits:
        changes.edit_outside(edit.path, edit.before, edit.after)


def sync_project(
    changes: Transaction, plan: Plan, environ: Mapping[str, str], progress: Progress
) -> dict[str, Distribution]:
    """What is left of a uv project once its wheels are in: itself, and all that is built. Returns what came in.

    uv installs these itself, so that they carry the records by which its next sync knows them.
    """
    assert plan.project and plan.prefix.site
    uv = Uv.in_project(plan.prefix.path, build_variables(plan.state, environ), progress, plan.project.folder)
    command = ["sync", "--frozen", "--inexact", f"--python={plan.prefix.interpreter}"]
    command += selection_flags(plan.project.selection)
    if uv.run(*command, "--check").ok:
        return {}
    progress.step(f"Installing {plan.project.folder.name} and what it builds")
    with tempfile.TemporaryDirectory(prefix="gpuenv-build-") as folder, changes.watch(plan.prefix.path, shared=True):
        show_environment_to_builds(uv, Path(folder), [plan.prefix.site])
        outcome = uv.run(*command)
        if not outcome.ok:
            raise uv.explain(outcome, f"cannot install {plan.project.folder}")
    installed = read_distributions(plan.prefix.site)
    return {name: installed[name] for name in re.findall(r"(?m)^ [+~] ([\w.-]+)", outcome.stderr) if name in installed}
