"""A plan as text and as JSON."""

import argparse
import difflib
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO
from urllib.parse import urlsplit

from packaging.requirements import Requirement

from gpuenv.activation.windows_shells import activation_commands
from gpuenv.cli.common import print_json, warn
from gpuenv.cli.terminal import show
from gpuenv.environment.distributions import name_of, read_distributions
from gpuenv.environment.graph import Graph
from gpuenv.environment.prefix import read_prefix
from gpuenv.model.activation import Activation
from gpuenv.model.lock import Lock, Locked
from gpuenv.model.notes import Relaxation
from gpuenv.model.project import ProjectEdit
from gpuenv.plan.model import Plan
from gpuenv.platform import PLATFORM
from gpuenv.platform.layouts import WINDOWS
from gpuenv.privacy import expanded, without_credentials, without_login
from gpuenv.rules.pins import bracketed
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
        "as_of": plan.solution.context.day if plan.solution else None,
        "relaxed": [relaxation._asdict() for relaxation in notes.relaxed],
        "gpu_use": [outlook._asdict() for outlook in notes.outlooks],
        "reasons": [*notes.reasons, *(f"passed over {text}" for text in notes.passed_over)],
        "warnings": notes.warnings,
    }


def _roots(plan: Plan) -> list[str]:
    pinned = set(map(name_of, plan.packages.requirements))
    roots = plan.workload.roots if plan.solution else ()
    return [
        without_credentials(str(requested)) for requested in roots if requested.name not in pinned or requested.extras
    ]


def _packages_json(plan: Plan) -> list[dict[str, object]]:
    assert plan.lock
    requirers = _requirers(plan, plan.lock)
    return [
        {
            "name": package.name,
            "version": package.version,
            "index": _index_of(package, plan.workload.sources.extra_indexes),
            "size": None if package.stays else package.size,
            "installed": package.stays,
            "from_source": package.from_source,
            "required_by": sorted(requirers[package.name]),
        }
        for package in plan.lock.packages.values()
    ]


def _requirers(plan: Plan, lock: Lock) -> dict[str, Sequence[str]]:
    """A lock that was only made to be installed does not tell, and the installed packages do."""
    if any(package.required_by for package in lock.packages.values()):
        return {name: package.required_by for name, package in lock.packages.items()}
    installed = read_distributions(plan.prefix.site)
    applied = {
        n: installed[n] for n, p in lock.packages.items() if n in installed and p.version in ("", installed[n].version)
    }
    roots = [
        *plan.packages.requirements,
        *(root.name + bracketed(root.extras) for root in plan.workload.roots if root.name),
    ]
    graph = Graph(applied, plan.prefix.python or "", map(Requirement, roots))
    return {name: [edge.requirer for edge in graph.requirers(name)] for name in lock.packages}


def _index_of(package: Locked, further: Sequence[str]) -> str | None:
    server = urlsplit(package.url).netloc
    on_that_server = (url for url in further if server and urlsplit(without_login(expanded(url))).netloc == server)
    index = package.origin or package.index or next(on_that_server, None)
    return index and without_credentials(index)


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
    sections = _sections(plan) if in_full else {}
    if not variables and (pinned := sections.pop("Variables", None)):
        sections[f"Activation sets {counted(len(pinned), 'variable')}"] = ["-v lists them"]
    lines = [_heading(plan), *(f"  {line}" for line in _choices(plan))]
    for title, items in sections.items():
        lines += [title, *(f"  {item}" for item in items)] if items else []
    show(without_credentials("\n".join(lines)), stream)
    print_project_edits(plan, stream)


def _heading(plan: Plan) -> str:
    prefix = plan.prefix
    kind = {"conda": "conda environment", "system": "Python in"}.get(prefix.kind or "", "venv")
    return (
        f"Plan for the {'' if read_prefix(prefix.path).kind else 'new '}{kind} {prefix.path} (Python {prefix.python})"
    )


def _choices(plan: Plan) -> Iterator[str]:
    if remembered := plan.remembered.as_flags():
        yield f"remembered: {' '.join(remembered)}"
    yield from plan.notes.reasons
    yield from relaxed_table(plan.notes.relaxed)
    yield from map(str, plan.notes.outlooks)
    if plan.lock and plan.lock.incoming:
        yield _download_line(plan.lock)
    elif plan.packages.size_mb:
        more = " and the packages" if plan.has_users_packages else ""
        yield f"disk: about {size_in_words(plan.packages.size_mb * 10**6)}{more}"


def relaxed_table(relaxed: Sequence[Relaxation]) -> list[str]:
    """What was asked, what takes its place, and why."""
    rows = [("asked", "taken", "why"), *((pin.asked, pin.got or "-", pin.why) for pin in relaxed)]
    widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
    return [f"{asked:{widths[0]}}  {got:{widths[1]}}  {why}" for asked, got, why in rows] if relaxed else []


def print_outlooks(plan: Plan) -> None:
    """What the named packages' files say. It is no report of a run."""
    for outlook in plan.notes.outlooks:
        show(str(outlook))


def print_project_edits(plan: Plan, stream: TextIO) -> None:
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
    sections: dict[str, Sequence[str]] = {
        "Passed over": plan.notes.passed_over,
        **{f"From {origin}": requirements for origin, requirements in _by_origin(plan).items()},
        f"From {', '.join(plan.channels) or 'conda-forge'}": plan.conda_specs,
        "Bundles": plan.bundles,
        "Removed first": plan.packages.replace,
        **_limit_sections((*plan.packages.constraints, *plan.workload.constraints)),
        "Resolved": [f"{p.name} {p.version}" for p in plan.lock.incoming] if plan.lock else (),
    }
    return sections | _activation_sections(plan.state.activation) if plan.pins else sections


def _limit_sections(limits: Sequence[str]) -> dict[str, Sequence[str]]:
    barred = [line.removesuffix("<0") for line in limits if line.endswith("<0")]
    return {
        "Constraints": [line for line in limits if not line.endswith("<0")],
        "Kept out": [", ".join(barred)] if barred else (),
    }


def _activation_sections(activation: Activation) -> dict[str, Sequence[str]]:
    variables = activation.pinned().items()
    return {
        "Variables": [f"{name}{' gains ' if name in activation.prepends else '='}{value}" for name, value in variables],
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
    if PLATFORM.LAYOUT.shells == WINDOWS.shells:
        return activation_commands(plan.prefix)
    if plan.prefix.kind == "system":
        return f"source {shlex.quote(str(plan.prefix.own / 'activate.sh'))}"
    if plan.prefix.kind == "conda":
        return f"conda activate {shlex.quote(name or str(path))}"
    script = path / "bin" / ("activate.fish" if os.environ.get("SHELL", "").endswith("fish") else "activate")
    return f"source {shlex.quote(os.path.relpath(script) if script.is_relative_to(os.getcwd()) else str(script))}"
