import argparse
import sys
from collections.abc import Sequence
from typing import NamedTuple

from gpuenv.cli.common import (
    add_dry_run,
    add_env,
    add_json,
    add_no_launch,
    folder_url,
    path_to_change,
    print_json,
    warn,
)
from gpuenv.cli.doctor import finding_json, print_findings, tally
from gpuenv.cli.plans import activation_command, plan_json, print_plan
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.verify import print_stages, stages_json
from gpuenv.environment.prefix import check_installable, read_prefix
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.model.intent import Intent
from gpuenv.model.problem import Problem, has_errors
from gpuenv.model.request import Request
from gpuenv.plan.model import Plan
from gpuenv.verify.model import LaunchMode, StageResult, all_passed
from gpuenv.workflows.changing import carry_out, remaining_problems, verify_change
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.planning import plan_fix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--yes", "-y", action="store_true", help="apply the plan without asking")
    parser.add_argument("--index-url", metavar="URL", help="replace the vendor's package index")
    add_no_launch(parser)
    add_dry_run(parser)
    add_json(parser)


class _Outcome(NamedTuple):
    remaining: Sequence[Problem]
    changed: bool = False
    stages: Sequence[StageResult] = ()

    @property
    def ok(self) -> bool:
        return not has_errors(self.remaining) and all_passed(self.stages)


def run(options: argparse.Namespace) -> int:
    path, system, stream = path_to_change(options), System(), sys.stderr if options.json else sys.stdout
    if not read_prefix(path).kind:
        raise Refusal(f"{path} is not an environment", "Name one with --env, or make one with `gpuenv install`.")
    check_installable(read_prefix(path))
    situation = gather(path, Request(Intent(index_url=folder_url("--index-url", options.index_url))), system)
    problems, plan = plan_fix(situation, system)
    print_findings(problems, stream)
    if plan:
        print_plan(plan, stream, in_full=True)
        warn(*plan.notes.warnings)
    outcome = _Outcome(problems)
    if plan and not options.dry_run and (options.yes or _confirmed()):
        outcome = _repair(plan, situation, system, "never" if options.no_launch else "auto")
        print(file=stream)
        print_findings(outcome.remaining, stream)
    if options.json:
        listed = {
            "findings": list(map(finding_json, problems)),
            "remaining": list(map(finding_json, outcome.remaining)),
        }
        result = {"changed": outcome.changed, **stages_json(outcome.stages), "ok": outcome.ok}
        print_json({**(plan_json(plan) if plan else {}), **listed, **result})
    else:
        _summarise(problems, plan, outcome)
    return 0 if outcome.ok or options.dry_run else 1


def _confirmed() -> bool:
    if not sys.stdin or not sys.stdin.isatty():
        warn("there is no terminal to ask on; pass --yes to apply this plan")
        return False
    print("Apply this plan? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _repair(plan: Plan, situation: Situation, system: System, mode: LaunchMode) -> _Outcome:
    with showing_progress() as progress:
        change = carry_out(plan, situation, system, progress, "fix")
        stages = verify_change(plan, change, mode, progress)
    warn(*change.warnings)
    return _Outcome(remaining_problems(change), change.changed, stages)


def _summarise(problems: Sequence[Problem], plan: Plan | None, outcome: _Outcome) -> None:
    print_stages(outcome.stages)
    if not problems:
        print(f"Nothing to fix. {tally(problems)}.")
        return
    done = "Repaired" if outcome.ok else "Changed, but not cured"
    print(f"{done if outcome.changed else 'Nothing was changed'}. {tally(outcome.remaining)} left.")
    if plan and plan.pins and outcome.stages:
        print(f"This holds for a shell that is activated afresh: {activation_command(plan)}")
    if outcome.changed:
        print("`gpuenv undo` reverses the change.")
