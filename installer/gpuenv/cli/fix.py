import argparse
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from gpuenv.cli.complaints import add_complaint, complaint_of
from gpuenv.cli.doctor import aimed_findings, finding_json, print_findings, tally
from gpuenv.cli.plans import activation_command, plan_json, print_plan
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.cli.trials import run_trials, trials_json, with_cures, without_advice_to_fix
from gpuenv.cli.verify import aimed_stages, print_stages, stages_json
from gpuenv.doctor.examination import examine, inspect
from gpuenv.doctor.loading.diagnosis import Complaint, Diagnosis, load
from gpuenv.environment.prefix import check_installable, read_prefix
from gpuenv.environment.system_pythons import refuse_if_externally_managed
from gpuenv.errors import Conflict
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.model.intent import Intent
from gpuenv.model.problem import Problem, has_errors
from gpuenv.plan.model import Plan
from gpuenv.solve.search import Depth
from gpuenv.verify.model import StageResult, all_passed
from gpuenv.workflows.changing import verify_change
from gpuenv.workflows.fixing import diagnose_again, faults_in, plan_fix, replaces_the_framework
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.refitting import carry_out_or_refit
from gpuenv.workflows.trials.curing import Trials, can_be_tried


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    parser.add_argument("--yes", "-y", action="store_true", help="apply the plan without asking")
    add_index(parser)
    add_no_launch(parser)
    add_dry_run(parser)
    add_json(parser)
    add_complaint(parser)


@dataclass
class _Round:
    """One diagnosis, and what was done about it."""

    problems: list[Problem]
    remaining: list[Problem]
    trials: Trials
    plan: Plan | None
    changed: bool = False
    stages: Sequence[StageResult] = ()
    has_more_to_try: bool = False
    """The change has left a failure that trials may now cure."""

    @property
    def ok(self) -> bool:
        return not has_errors(self.remaining) and all_passed(self.stages)

    def then(self, later: "_Round") -> "_Round":
        """Both rounds as one."""
        later.trials.tried[:0] = self.trials.tried
        done = later if later.changed else self
        return _Round(self.problems, later.remaining, later.trials, done.plan, True, done.stages)


def run(options: argparse.Namespace) -> int:
    complaint, path = complaint_of(options), path_to_change(options)
    if not read_prefix(path).kind:
        raise not_an_environment(path, options)
    check_installable(read_prefix(path))
    goal = Goal(Intent(index_url=folder_url("--index-url", options.index_url), pypi_only=options.pypi_only))
    fixer = _Fixer(options, complaint)
    done = fixer.round(gather(path, goal, fixer.system))
    if done.has_more_to_try:
        done = done.then(fixer.round(gather(path, goal, fixer.system)))
    if options.json:
        listed = {
            "findings": list(map(finding_json, done.problems)),
            "remaining": list(map(finding_json, done.remaining)),
        }
        result = {"changed": done.changed, **stages_json(done.stages), "ok": done.ok}
        print_json({**(plan_json(done.plan) if done.plan else {}), **listed, **trials_json(done.trials), **result})
    else:
        _summarise(done, options)
    return 0 if done.ok or options.dry_run else 1


class _Fixer:
    def __init__(self, options: argparse.Namespace, complaint: Complaint) -> None:
        self.system, self._options, self._complaint = System(), options, complaint
        self._stream, self._flags = sys.stderr if options.json else sys.stdout, flags_naming_it(options)

    def round(self, situation: Situation) -> _Round:
        """Diagnose, try, show the plan, and apply it if that is agreed."""
        options, inspection = self._options, inspect(situation, self.system)
        with showing_progress() as progress:
            diagnosis = load(inspection, examine(inspection), self._complaint, progress)
        trials, problems = self._trials(inspection, diagnosis), faults_in(diagnosis)
        plan, trials = self._plan(inspection, problems, trials)
        told = self._tell(problems, trials)
        done = _Round(told, told, trials, plan)
        if not plan:
            return done
        if not options.dry_run:
            refuse_if_externally_managed(plan.prefix, self.system.environ)
        print_plan(plan, self._stream, in_full=True, variables=options.verbose)
        warn(*plan.notes.warnings)
        if not options.dry_run and (options.yes or confirmed("Apply this plan?")):
            self._repair(done, plan, situation, diagnosis)
        return done

    def _plan(self, inspection: Inspection, problems: list[Problem], trials: Trials) -> tuple[Plan | None, Trials]:
        """Where a rule moves what the trials stood on, it goes first. The next round tries again."""
        depth: Depth = "offline" if self._options.dry_run else "resolved"
        try:
            return plan_fix(inspection, problems, trials, depth), trials
        except Conflict:
            if not trials.pins or not any(problem.repair and problem not in trials.cured for problem in problems):
                raise
        untried = Trials(tried=trials.tried)
        return plan_fix(inspection, problems, untried, depth), untried

    def _trials(self, inspection: Inspection, diagnosis: Diagnosis) -> Trials:
        failures = [failure for failure in diagnosis.uncured.values() if can_be_tried(failure, inspection)]
        if not failures or self._complaint.is_quick or replaces_the_framework(diagnosis):
            return Trials()
        if self._options.dry_run:
            warn("a dry run uses no network, so no other release was tried")
            return Trials()
        repeats = any(failure.is_command for failure in failures) and self._may_repeat
        return run_trials(inspection, diagnosis, self._complaint.command if repeats else ())

    @functools.cached_property
    def _may_repeat(self) -> bool:
        """The user's command may do anything, so it runs more than once only if they agree."""
        return bool(self._options.yes or confirmed("Run your command again, once for each release that is tried?"))

    def _tell(self, problems: Sequence[Problem], trials: Trials) -> list[Problem]:
        told = aimed_findings(with_cures(problems, trials), self._flags)
        print_findings(told, self._stream)
        return told

    def _repair(self, done: _Round, plan: Plan, situation: Situation, before: Diagnosis) -> None:
        def planner(doubting: Situation) -> Plan | None:
            return plan_fix(inspect(doubting, self.system), faults_in(before), done.trials, "resolved")

        self._complaint = self._what_to_repeat(before, done.trials)
        with showing_progress() as progress:
            change = carry_out_or_refit(plan, situation, self.system, progress, "fix", planner)
            done.plan = change.plan
            stages = verify_change(change.plan, change, "never" if self._options.no_launch else "auto", progress)
            after = diagnose_again(change, self._complaint, progress)
        warn(*change.warnings)
        stages = [replace(stage, detail=without_advice_to_fix(stage.detail)) for stage in stages]
        done.changed, done.stages = change.changed, aimed_stages(stages, self._flags)
        given_up = {problem.seen for problem in done.trials.given_up}
        untried = (failure for problem, failure in after.uncured.items() if problem.seen not in given_up)
        done.has_more_to_try = change.changed and any(can_be_tried(failure, change.after) for failure in untried)
        show("", self._stream)
        done.remaining = self._tell([*faults_in(after), *self._unrepeated(before, done.trials)], done.trials)

    def _what_to_repeat(self, before: Diagnosis, trials: Trials) -> Complaint:
        """The command, unless a trial has passed it or it may not run again. Its import is tried again anyway."""
        is_cured = any(before.uncured[found].is_command for found in trials.cured if found in before.uncured)
        if before.command and before.command.status and not is_cured and self._may_repeat:
            return self._complaint._replace(patience=before.command.patience)
        return self._complaint._replace(command=(), log=before.log, is_past=True)

    def _unrepeated(self, before: Diagnosis, trials: Trials) -> list[Problem]:
        """A command that failed, and that nothing has tried since, still counts as failing."""
        untried = (
            found for found, failure in before.uncured.items() if not failure.probe and found not in trials.cured
        )
        return [] if self._complaint.command else list(untried)


def _summarise(done: _Round, options: argparse.Namespace) -> None:
    print_stages(done.stages)
    if not done.problems:
        show(f"Nothing to fix. {tally(done.problems)}.{' Nothing was loaded.' if options.quick else ''}")
        return
    show(f"{_result(done)}. {tally(done.remaining)} left.")
    if done.plan and done.plan.pins and done.stages:
        show(f"This holds for a shell that is activated afresh: {activation_command(done.plan)}")
    if done.changed:
        show(aimed("`gpuenv undo` reverses the change.", flags_naming_it(options)))


def _result(done: _Round) -> str:
    if not done.changed:
        return "Nothing was changed"
    if has_errors(done.remaining):
        return "Changed, but not cured"
    return "Repaired" if done.ok else "The findings are cured, but verification fails"
