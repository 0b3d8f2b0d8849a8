"""After `install` and `add`: import what was named, and offer a cure for what fails."""

import argparse
import sys
from dataclasses import replace

from gpuenv.cli.choosing import aimed, flags_naming_it
from gpuenv.cli.common import confirmed, warn
from gpuenv.cli.doctor import aimed_findings, print_findings
from gpuenv.cli.plans import print_plan
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.cli.trials import pins_in_words, run_trials, with_cures
from gpuenv.doctor.examination import examine, inspect
from gpuenv.doctor.loading.diagnosis import Complaint, Diagnosis, load
from gpuenv.doctor.loading.probes import suspects_among
from gpuenv.doctor.loading.stage import NAME, has_no_other_stage, imports_stage
from gpuenv.environment.distributions import location_of
from gpuenv.errors import GpuenvError
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.goal import Goal
from gpuenv.verify.model import LaunchMode, StageResult
from gpuenv.workflows.changing import Change, carry_out, verify_change
from gpuenv.workflows.fixing import plan_fix
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.trials.curing import Trials


def ready_stages(change: Change, options: argparse.Namespace, verifies: bool = True) -> list[StageResult]:
    """Verification's, and one for the named packages. Where a cure is found and agreed to, they are those after it."""
    names = _named(change) | suspects_among(change.applied.incoming, change.after)
    stages = _stages(names, change, options, verifies)
    loading = {NAME, *(found.name for found in change.after.gpu_packages if found.dist.name in names)}
    if not any(stage.status == "failed" and stage.name in loading for stage in stages):
        return stages
    trials = _look_for_a_cure(names, change.after, options)
    if not trials.pins or not (cured := _offer(trials, change.after, options)):
        return stages
    return _stages(names, cured, options, True)


def _stages(names: set[str], change: Change, options: argparse.Namespace, verifies: bool) -> list[StageResult]:
    """Imports that are due in any case run beside verification, which leaves a core idle for long."""
    after = change.after
    mode: LaunchMode = "never" if options.no_launch else "auto"
    with showing_progress() as progress:
        if verifies and has_no_other_stage(names, after):
            others = names - set(FRAMEWORK.family if change.plan.state.build else ())
            stages = verify_change(
                change.plan, change, mode, progress, lambda: imports_stage(others, (), after, progress)
            )
        else:
            stages = verify_change(change.plan, change, mode, progress) if verifies else []
            stages += imports_stage(names, stages, after, progress)
    if any(stage.name == NAME for stage in stages):
        change.bytecode.lend()  # Its children write nothing into the environment, and only fill the cache.
    return stages


def _named(change: Change) -> set[str]:
    """A folder or a URL tells its name only once it is installed."""
    installed, names = change.after.distributions, {requested.name for requested in change.plan.workload.roots}
    names |= {name for name in change.applied.incoming if name in installed and location_of(installed[name])}
    names |= {found.dist.name for found in change.after.gpu_packages if found.name in names}
    return names & installed.keys()


def _look_for_a_cure(names: set[str], after: Inspection, options: argparse.Namespace) -> Trials:
    with showing_progress() as progress:
        diagnosis = load(after, examine(after), Complaint(), progress)
    diagnosis = _about(names, diagnosis)
    trials = run_trials(after, diagnosis)
    seen = [problem for problem in diagnosis.findings if problem.seen]
    tried = [*trials.cured, *trials.given_up]
    told = [with_cures([problem], trials)[0] if problem in tried else problem for problem in seen]
    print_findings(aimed_findings(told, flags_naming_it(options)), sys.stderr)
    return trials


def _about(names: set[str], diagnosis: Diagnosis) -> Diagnosis:
    """What else is broken in the environment is for `fix`."""
    gists = {failure.signature for failure in diagnosis.failures if not names.isdisjoint(failure.chain)}
    uncured = {problem: failure for problem, failure in diagnosis.uncured.items() if failure.signature in gists}
    findings = [problem for problem in diagnosis.findings if not problem.seen or not gists.isdisjoint(problem.seen)]
    return replace(diagnosis, findings=findings, uncured=uncured)


def _offer(trials: Trials, after: Inspection, options: argparse.Namespace) -> Change | None:
    """The cure is a change of its own, so the first one stands whatever becomes of it."""
    if not options.yes and not confirmed(f"Install {pins_in_words(trials)}?"):
        show(aimed("`gpuenv fix` makes that change.", flags_naming_it(options)), sys.stderr)
        return None
    try:
        situation = gather(after.prefix.path, Goal(), after.system)
        plan = plan_fix(inspect(situation, after.system), [], trials, "resolved")
        assert plan
        print_plan(plan, sys.stderr, in_full=False)
        with showing_progress() as progress:
            return carry_out(plan, situation, after.system, progress, "fix")
    except GpuenvError as error:
        warn(f"the cure could not be installed: {error.message}")
        return None
