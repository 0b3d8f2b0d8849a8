import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuenv.cli.choosing import not_an_environment
from gpuenv.cli.common import add_env, add_json, path_to_read, print_json
from gpuenv.cli.detect import gpus_in_words
from gpuenv.cli.terminal import show
from gpuenv.doctor.examination import inspect
from gpuenv.environment.bundles import read_bundles
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.solution_file import read_solution
from gpuenv.facts.inspection import Inspection
from gpuenv.host.system import System
from gpuenv.journal import history, log
from gpuenv.model.activation import CONSTRAINTS_FILE
from gpuenv.model.goal import Goal
from gpuenv.model.requested import RequirementSet
from gpuenv.privacy import without_credentials
from gpuenv.wording import counted, size_in_words, some_of
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.upkeep import disk_use


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path, system = path_to_read(options), System()
    if not read_prefix(path).kind:
        raise not_an_environment(path, options)
    facts = _facts(inspect(gather(path, Goal(), system), system))
    if options.json:
        print_json(facts)
        return 0
    for label, text in _rows(facts).items():
        show(f"{label:<12} {text}", indent=13)
    return 0


def _facts(inspection: Inspection) -> dict[str, Any]:
    prefix, intent, toolchain, installed = (
        inspection.prefix,
        inspection.situation.intent,
        inspection.toolchain,
        inspection.installed,
    )
    guard, entries = prefix.own / CONSTRAINTS_FILE, history.changes_in(prefix.path)
    lines = guard.read_text().splitlines() if guard.exists() else []
    return {
        "env": str(prefix.path),
        "kind": prefix.kind,
        "python": prefix.python,
        "managed": inspection.state is not None,
        "moved_from": inspection.situation.moved_from,
        "backend": inspection.backend,
        "archs": inspection.targets,
        "torch": installed.version if installed else None,
        "requirements": [without_credentials(str(requested)) for requested in intent.wanted.requirements],
        "relaxed": [relaxation._asdict() for relaxation in read_solution(prefix).relaxed],
        "remembered": replace(intent, wanted=RequirementSet()).as_flags(),
        "gpus": [f"{label} ({gpu.arch or 'unknown arch'})" for gpu, label in gpus_in_words(inspection.host.gpus)],
        "builds": [*([str(installed)] if installed else []), *map(str, inspection.gpu_packages), *read_bundles(prefix)],
        "toolchain": toolchain and {"kind": toolchain.kind, "version": toolchain.version, "path": toolchain.base},
        "guard": [line.partition(" ;")[0] for line in lines if not line.startswith("#")],
        "history": [log.read_journal(entry).command for entry in entries],
        "disk": {
            "environment": disk_use([prefix.site if prefix.kind == "system" and prefix.site else prefix.path]),
            "history": disk_use(entries),
        },
    }


def _rows(facts: Mapping[str, Any]) -> dict[str, str]:
    toolchain, disk = facts["toolchain"], facts["disk"]
    asked = " ".join([*facts["remembered"], some_of(facts["requirements"], most=8)]).strip()
    moved = f", moved from {facts['moved_from']}: it needs `gpuenv fix`" if facts["moved_from"] else ""
    return {
        "Environment": f"{facts['env']} ({facts['kind']}, Python {facts['python']}){moved}",
        "Asked for": asked or ("this machine's GPUs" if facts["managed"] else "nothing: gpuenv has not set it up"),
        **({"Gave way": "; ".join(map(_relaxation, facts["relaxed"]))} if facts["relaxed"] else {}),
        "Backend": " for ".join(filter(None, (facts["backend"] or "none", ", ".join(facts["archs"])))),
        "GPUs": "; ".join(facts["gpus"]) or "none on this machine",
        "Builds": ", ".join(facts["builds"]) or "none",
        "Compiler": f"{toolchain['version']} ({toolchain['kind']}), at {toolchain['path']}" if toolchain else "none",
        "Guard": f"{counted(len(facts['guard']), 'limit')} on pip and uv" if facts["guard"] else "none",
        "History": f"{', '.join(facts['history'])}; `gpuenv undo` reverses the last" if facts["history"] else "none",
        "Disk": f"{size_in_words(disk['environment'])}, of which history is {size_in_words(disk['history'])}",
    }


def _relaxation(facts: Mapping[str, str]) -> str:
    return f"{facts['asked']} to {facts['got']} ({facts['why']})"
