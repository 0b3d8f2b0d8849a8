import argparse
import sys
from collections.abc import Mapping

from gpuenv.cli.choosing import aimed, flags_naming_it
from gpuenv.cli.common import add_dry_run, add_env, add_json, confirmed, path_to_change, print_json, warn
from gpuenv.cli.plans import plan_json, print_project_edits
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import require_state
from gpuenv.errors import GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.goal import Goal
from gpuenv.plan.model import Plan
from gpuenv.wording import counted
from gpuenv.workflows.changing import carry_out
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.planning import plan_removal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="PACKAGE", help="what to remove")
    add_env(parser)
    parser.add_argument("--yes", "-y", action="store_true", help="remove without asking")
    add_dry_run(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path, system, stream = path_to_change(options), System(), sys.stderr if options.json else sys.stdout
    require_state(read_prefix(path))
    names = [parse_requirement(text).name for text in options.names]
    situation = gather(path, Goal(), system)
    plan = plan_removal(situation, names, "offline" if options.dry_run else "resolved")
    leaving = _leaving(plan, situation)
    show(f"Plan for {path}\n  forget: {', '.join(names)}\n  remove: {_listed(leaving) or 'nothing'}", stream)
    print_project_edits(plan, stream)
    warn(*plan.notes.warnings)
    changed = not options.dry_run and _remove(plan, situation, system, options.yes)
    if options.json:
        print_json({**plan_json(plan), "changed": changed, "removed": leaving})
    elif changed:
        said = f"Removed {counted(len(leaving), 'package')}. `gpuenv undo` reverses the change."
        show(aimed(said, flags_naming_it(options)))
    return 0


def _leaving(plan: Plan, situation: Situation) -> dict[str, str]:
    installed, returning = situation.environment.distributions, plan.lock.packages if plan.lock else {}
    return {name: installed[name].version for name in sorted(plan.packages.replace) if name not in returning}


def _listed(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _remove(plan: Plan, situation: Situation, system: System, is_agreed: bool) -> bool:
    if not is_agreed and not confirmed("Go ahead?"):
        raise GpuenvError("the plan was not agreed to", "Nothing was changed.")
    with showing_progress() as progress:
        change = carry_out(plan, situation, system, progress, "remove")
    warn(*change.warnings)
    return change.changed
