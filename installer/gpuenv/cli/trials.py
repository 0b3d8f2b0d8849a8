"""Run trials for a command, and tell their result."""

import re
from collections.abc import Sequence
from dataclasses import replace

from gpuenv.cli.common import warn
from gpuenv.cli.reporting import showing_progress
from gpuenv.doctor.loading.diagnosis import Diagnosis
from gpuenv.errors import GpuenvError
from gpuenv.facts.inspection import Inspection
from gpuenv.model.problem import BY_FIX, Problem
from gpuenv.workflows.trials.bench import LIMIT
from gpuenv.workflows.trials.curing import Trials, cure_by_trial


def run_trials(inspection: Inspection, diagnosis: Diagnosis, command: Sequence[str] = ()) -> Trials:
    """An index that cannot be reached ends the trials, and not the repairs that need none."""
    try:
        with showing_progress() as progress:
            return cure_by_trial(inspection, diagnosis, command, progress)
    except GpuenvError as error:
        warn(f"other releases could not be tried: {error}")
        return Trials()


def trials_json(trials: Trials) -> dict[str, object]:
    tried = [{"pins": dict(one.pins), "outcome": one.outcome, "detail": one.detail} for one in trials.tried]
    return {"trials": tried, "trial_limit": LIMIT, "cure": trials.pins}


def pins_in_words(trials: Trials) -> str:
    return ", ".join(f"{name}=={version}" for name, version in trials.pins.items())


def with_cures(problems: Sequence[Problem], trials: Trials) -> list[Problem]:
    """The findings as `fix` itself tells them: with what the trials showed, and no advice to run it."""
    return [_with_cure(problem, trials) for problem in problems]


def _with_cure(problem: Problem, trials: Trials) -> Problem:
    if problem in trials.cured:
        remedy = f"The cure is to install {pins_in_words(trials)}, which passed a trial beside the environment."
        return replace(problem, remedy=remedy, repair=trials.repair)
    why = next((why for tried, why in trials.given_up.items() if tried.summary == problem.summary), None)
    return replace(problem, remedy=why or without_advice_to_fix(problem.remedy))


def without_advice_to_fix(text: str) -> str:
    """`fix` does not tell the user to run `fix`."""
    text = re.sub(f"{BY_FIX} with the same (command|--error)", BY_FIX, text).replace(f"{BY_FIX} to ", "The cure is to ")
    text = text.replace(f"{BY_FIX} for ", "The cure is ").replace(f". {BY_FIX}", "")
    return text.replace(BY_FIX, "The cure is to write it again")
