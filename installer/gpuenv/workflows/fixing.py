"""From an environment's findings to the plan that cures them, and what is left afterwards."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace

from gpuenv.doctor.examination import examine, inspect
from gpuenv.doctor.loading.diagnosis import Complaint, Diagnosis, load
from gpuenv.facts.inspection import Inspection
from gpuenv.host.toolkits import detect_toolkits
from gpuenv.model.problem import Problem
from gpuenv.model.vendors import CPU
from gpuenv.plan.model import Plan
from gpuenv.progress import Progress
from gpuenv.solve.search import Depth
from gpuenv.workflows.changing import Change
from gpuenv.workflows.planning import plan_repair
from gpuenv.workflows.trials.curing import Trials


def faults_in(diagnosis: Diagnosis) -> list[Problem]:
    """The errors and warnings."""
    return [problem for problem in diagnosis.findings if problem.severity != "info"]


def replaces_the_framework(diagnosis: Diagnosis) -> bool:
    """Whether a rule calls for another build, beside which any trial would have to be repeated."""
    return any(problem.repair and problem.repair.build for problem in faults_in(diagnosis))


def plan_fix(inspection: Inspection, problems: Sequence[Problem], trials: Trials, depth: Depth) -> Plan | None:
    """The plan for the rules' repairs and the trials' pins. None if there is neither."""
    repairs = [problem.repair for problem in problems if problem.repair and problem not in trials.cured]
    repairs += [trials.repair] if trials.repair else []
    if not repairs:
        return None
    return plan_repair(inspection.situation, inspection.backend or CPU, functools.reduce(operator.or_, repairs), depth)


def diagnose_again(change: Change, complaint: Complaint, progress: Progress) -> Diagnosis:
    """What doctor finds now, with the toolkits looked for again."""
    after = change.after
    host = after.host._replace(toolkits=detect_toolkits(after.system, str(after.prefix.path)))
    inspection = inspect(replace(after.situation, host=host), after.system)
    return load(inspection, examine(inspection), complaint, progress)
