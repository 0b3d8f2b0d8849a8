"""Finish a project: write its files, and have its own tool's work done."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.apply.sources import build_variables, show_environment_to_builds
from gpuenv.clients.uv import Uv
from gpuenv.clients.workspace import selection_flags
from gpuenv.environment.distributions import Distribution, read_distributions
from gpuenv.journal.transaction import Transaction
from gpuenv.plan.model import Plan
from gpuenv.progress import Progress


def write_project(changes: Transaction, plan: Plan) -> None:
    for edit in () if _awaits_its_lock(plan) else plan.project_edits:
        changes.edit_outside(edit.path, edit.before, edit.after)


def _awaits_its_lock(plan: Plan) -> bool:
    """This plan only brings the framework, without which uv cannot read some setup scripts."""
    return bool(plan.is_synced_by_uv and plan.lock and plan.lock.unread)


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
    if _awaits_its_lock(plan) or uv.run(*command, "--check").ok:
        return {}
    progress.step(f"Installing {plan.project.folder.name} and what it builds")
    incoming: dict[str, Distribution] = {}
    watching = changes.watch(plan.prefix.path, shared=True, listed=lambda: _files_of(incoming, plan.prefix.path))
    with tempfile.TemporaryDirectory(prefix="gpuenv-build-") as folder, watching:
        show_environment_to_builds(uv, Path(folder), [plan.prefix.site])
        outcome = uv.run(*command)
        if not outcome.ok:
            raise uv.explain(outcome, f"cannot install {plan.project.folder}")
        named = re.findall(r"(?m)^ [+~] ([\w.-]+)", outcome.stderr)
        incoming |= {name: dist for name, dist in read_distributions(plan.prefix.site).items() if name in named}
    return incoming


def _files_of(installed: Mapping[str, Distribution], prefix: Path) -> Iterator[str]:
    """Relative to the environment."""
    for file in (file for dist in installed.values() for file in dist.files() if prefix in file.parents):
        yield file.relative_to(prefix).as_posix()
