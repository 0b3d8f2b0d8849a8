import argparse
import sys
from collections.abc import Sequence
from typing import NamedTuple

from gpuenv.cli.choosing import aimed, flags_naming_it, not_an_environment
from gpuenv.cli.common import (
    add_dry_run,
    add_env,
    add_index,
    add_json,
    add_no_launch,
    confirmed,
    folder_url,
    path_to_change,
    print_json,
    warn,
)
from gpuenv.cli.doctor import aimed_findings, finding_json, print_findings, tally
from gpuenv.cli.plans import activation_command, plan_json, print_plan
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.cli.verify import aimed_stages, print_stages, stages_json
from gpuenv.environment.prefix import check_installable, read_prefix
from gpuenv.environment.system_pythons import refuse_if_externally_managed
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.model.intent import Intent
from gpuenv.model.problem import Problem, has_errors
from gpuenv.plan.model import Plan
from gpuenv.verify.model import LaunchMode, StageResult, all_passed
from gpuenv.workflows.changing import carry_out, remaining_problems, verify_change
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.planning import plan_fix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    parser.add_argument("--yes", "-y", action="store_true", help="apply the plan without asking")
    add_index(parser)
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
        raise not_an_environment(path, options)
    check_installable(read_prefix(path))
    intent = Intent(index_url=folder_url("--index-url", options.index_url), pypi_only=options.pypi_only)
    situation, flags = gather(path, Goal(intent), system), flags_naming_it(options)
    problems, plan = plan_fix(situation, system, "offline" if options.dry_run else "resolved")
    problems = aimed_findings(problems, flags)
    print_findings(problems, stream)
    if plan and not options.dry_run:
        refuse_if_externally_managed(plan.prefix, system.environ)
    if plan:
        print_plan(plan, stream, in_full=True, variables=options.verbose)
        warn(*plan.notes.warnings)
    outcome = _Outcome(problems)
    if plan and not options.dry_run and (options.yes or confirmed("Apply this plan?")):
        outcome = _repair(plan, situation, system, "never" if options.no_launch else "auto")
        outcome = outcome._replace(
            remaining=aimed_findings(outcome.remaining, flags), stages=aimed_stages(outcome.stages, flags)
        )
        show("", stream)
        print_findings(outcome.remaining, stream)
    if options.json:
        listed = {
            "findings": list(map(finding_json, problems)),
            "remaining": list(map(finding_json, outcome.remaining)),
        }
        result = {"changed": outcome.changed, **stages_json(outcome.stages), "ok": outcome.ok}
        print_json({**(plan_json(plan) if plan else {}), **listed, **result})
    else:
        _summarise(problems, plan, outcome, flags)
    return 0 if outcome.ok or options.dry_run else 1


def _repair(plan: Plan, situation: Situation, system: System, mode: LaunchMode) -> _Outcome:
    with showing_progress() as progress:
        change = carry_out(plan, situation, system, progress, "fix")
        stages = verify_change(plan, change, mode, progress)
    warn(*change.warnings)
    return _Outcome(remaining_problems(change), change.changed, stages)


def _summarise(problems: Sequence[Problem], plan: Plan | None, outcome: _Outcome, flags: Sequence[str]) -> None:
    print_stages(outcome.stages)
    if not problems:
        show(f"Nothing to fix. {tally(problems)}.")
        return
    done = "Repaired" if outcome.ok else "Changed, but not cured"
    show(f"{done if outcome.changed else 'Nothing was changed'}. {tally(outcome.remaining)} left.")
    if plan and plan.pins and outcome.stages:
        show(f"This holds for a shell that is activated afresh: {activation_command(plan)}")
    if outcome.changed:
        show(aimed("`gpuenv undo` reverses the change.", flags))
