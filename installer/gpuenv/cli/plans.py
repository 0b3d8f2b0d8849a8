"""A plan as text and as JSON."""

import argparse
import difflib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import TextIO
from urllib.parse import urlsplit

from gpuenv.cli.common import print_json, warn
from gpuenv.cli.terminal import show
from gpuenv.environment.distributions import name_of
from gpuenv.environment.prefix import read_prefix
from gpuenv.model.lock import Lock
from gpuenv.model.project import ProjectEdit
from gpuenv.plan.model import Plan
from gpuenv.privacy import without_credentials, without_login
from gpuenv.wording import counted, size_in_words


def plan_json(plan: Plan) -> dict[str, object]:
    """docs/commands.md lists the keys."""
    state, packages, notes = plan.state, plan.packages, plan.notes
    toolchain, workload = state.toolchain, plan.workload
    return {
        "ok": True,
        "env": str(plan.prefix.path),
        "kind": plan.prefix.kind,
        "python": plan.prefix.python,
        "backend": state.backend,
        "archs": state.archs,
        "compile_archs": state.compile_archs,
        "torch": state.build,
        "index": packages.index and without_credentials(packages.index),
        "requirements": [*packages.requirements, *_roots(plan)],
        "replace": packages.replace,
        "constraints": [*packages.constraints, *map(without_credentials, workload.constraints)],
        "excluded": workload.excludes,
        **({"packages": _packages_json(plan), "download_size": _download_size(plan.lock)} if plan.lock else {}),
        "conda_packages": plan.conda_specs,
        "bundles": plan.bundles,
        **({"project_file": without_credentials(plan.project_edits[0].after)} if plan.project_edits else {}),
        "toolchain": toolchain and {"kind": toolchain.kind, "version": toolchain.version, "path": toolchain.base},
        "variables": state.activation.pinned(),
        "cleared": state.activation.clears,
        "dropped": state.activation.drops,
        "remembered": plan.remembered.as_flags(),
        "relaxed": [relaxation._asdict() for relaxation in notes.relaxed],
        "reasons": [*notes.reasons, *(f"passed over {text}" for text in notes.passed_over)],
        "warnings": notes.warnings,
    }


def _roots(plan: Plan) -> list[str]:
    pinned = set(map(name_of, plan.packages.requirements))
    roots = plan.workload.roots
    return [
        without_credentials(str(requested)) for requested in roots if requested.name not in pinned or requested.extras
    ]


def _packages_json(plan: Plan) -> list[dict[str, object]]:
    assert plan.lock
    further = plan.workload.sources.extra_indexes
    listed: list[dict[str, object]] = []
    for package in plan.lock.packages.values():
        server = urlsplit(package.url).netloc
        index = (
            package.origin
            or package.index
            or next((url for url in further if server and urlsplit(without_login(url)).netloc == server), None)
        )
        facts = {"index": index and without_credentials(index), "size": None if package.stays else package.size}
        listed.append(
            {
                "name": package.name,
                "version": package.version,
                **facts,
                "installed": package.stays,
                "from_source": package.from_source,
            }
        )
    return listed


def _download_size(lock: Lock) -> int:
    return sum(package.size or 0 for package in lock.incoming)


def _download_line(lock: Lock) -> str:
    unknown = sum(package.size is None for package in lock.incoming)
    if unknown == len(lock.incoming):
        return f"download: {counted(unknown, 'package')} whose index gives no size"
    rest = f", and {unknown} whose index gives no size" if unknown else ""
    return (
        f"download: {counted(len(lock.incoming) - unknown, 'package')} of "
        f"{size_in_words(_download_size(lock))}{rest}, less what is cached"
    )


def print_plan(plan: Plan, stream: TextIO, in_full: bool, variables: bool = False) -> None:
    """The choices; `in_full`, also what they lead to. Warnings go to standard error."""
    prefix = plan.prefix
    kind = {"conda": "conda environment", "system": "Python in"}.get(prefix.kind or "", "venv")
    lines = [
        f"Plan for the {'' if read_prefix(prefix.path).kind else 'new '}{kind} {prefix.path} (Python {prefix.python})"
    ]
    if remembered := plan.remembered.as_flags():
        lines.append(f"  remembered: {' '.join(remembered)}")
    lines += (f"  {reason}" for reason in plan.notes.reasons)
    if plan.lock and plan.lock.incoming:
        lines.append(f"  {_download_line(plan.lock)}")
    elif plan.packages.size_mb:
        lines.append(
            "  disk: about "
            f"{size_in_words(plan.packages.size_mb * 10**6)}{' and the packages' if plan.has_users_packages else ''}"
        )
    sections = _sections(plan) if in_full else {}
    if not variables and (pinned := sections.pop("Variables", None)):
        sections[f"Activation sets {counted(len(pinned), 'variable')}"] = ["-v lists them"]
    for title, items in sections.items():
        lines += [title, *(f"  {item}" for item in items)] if items else []
    show(without_credentials("\n".join(lines)), stream)
    for edit in (edit for edit in plan.project_edits if edit.after != edit.before):
        print(without_credentials(_difference(edit)), file=stream, flush=True)


def _difference(edit: ProjectEdit) -> str:
    if edit.is_lock:
        return f"{edit.path} is {'written' if edit.before is None else 'updated'}"
    before, after = (edit.before or "").splitlines(), edit.after.splitlines()
    return "\n".join(difflib.unified_diff(before, after, str(edit.path), str(edit.path), n=1, lineterm=""))


def _by_origin(plan: Plan) -> dict[str, list[str]]:
    packages, usual = plan.packages, "the pack" if plan.pack else "PyPI"
    indexes = {name: choice.index for choice in plan.workload.variants for name in choice.bound}
    origins = {str(packages.index): list(packages.vendor), usual: list(packages.pypi)}
    for text in _roots(plan):
        origin = next((index for name, index in indexes.items() if re.match(rf"{name}(?![\w.-])", text)), usual)
        origins.setdefault(origin, []).append(text)
    return origins


def _sections(plan: Plan) -> dict[str, Sequence[str]]:
    packages, activation = plan.packages, plan.state.activation
    limits = (*packages.constraints, *plan.workload.constraints)
    channels = plan.state.intent.channels if plan.state.intent else ()
    barred = [line.removesuffix("<0") for line in limits if line.endswith("<0")]
    sections: dict[str, Sequence[str]] = {
        "Passed over": plan.notes.passed_over,
        **{f"From {origin}": requirements for origin, requirements in _by_origin(plan).items()},
        f"From {', '.join(channels) or 'conda-forge'}": plan.conda_specs,
        "Bundles": plan.bundles,
        "Removed first": packages.replace,
        "Constraints": [line for line in limits if not line.endswith("<0")],
        "Kept out": [", ".join(barred)] if barred else (),
        "Resolved": [f"{p.name} {p.version}" for p in plan.lock.incoming] if plan.lock else (),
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


def show_dry_run(plan: Plan, options: argparse.Namespace) -> int:
    """All that a dry run prints."""
    if options.json:
        print_json(plan_json(plan))
    else:
        print_plan(plan, sys.stdout, in_full=True, variables=options.verbose)
    warn(*plan.notes.warnings)
    return 0


def activation_command(plan: Plan, name: str | None = None) -> str:
    """For the user's shell."""
    path = plan.prefix.path
    if plan.prefix.kind == "system":
        return f"source {shlex.quote(str(plan.prefix.own / 'activate.sh'))}"
    if plan.prefix.kind == "conda":
        return f"conda activate {shlex.quote(name or str(path))}"
    script = path / "bin" / ("activate.fish" if os.environ.get("SHELL", "").endswith("fish") else "activate")
    return f"source {shlex.quote(os.path.relpath(script) if script.is_relative_to(os.getcwd()) else str(script))}"
