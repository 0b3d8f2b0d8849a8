"""What is conda's is changed only where the command line names it, or the user agrees."""

import argparse
import os
from collections.abc import Collection, Sequence

from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import confirmed, on_a_terminal
from gpuenv.environment.conda_names import existing_environment
from gpuenv.environment.distributions import matches
from gpuenv.environment.facts import Environment
from gpuenv.errors import GpuenvError
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.plan.model import Plan
from gpuenv.wording import some_of


def ask_before_changing_base(options: argparse.Namespace) -> None:
    """For an environment that a file chose. conda itself runs from base, so a fault there breaks every environment."""
    if options.yes or options.dry_run or options.resolve:
        return
    path = chosen(options)
    if path != existing_environment("base", os.environ) and not (path / "condabin").is_dir():
        return
    if not (on_a_terminal() and confirmed(f"The file names conda's base environment, {path}. Change it?")):
        raise GpuenvError(
            f"the file names conda's base environment, {path}",
            "Nothing was changed. Pass `-n NAME` for an environment of its own, or `-n base` or --yes to change base.",
        )


def named_packages(arguments: Sequence[str]) -> set[str]:
    """The names in the requirements that the user typed."""
    return {parse_requirement(text).name for text in arguments}


def ask_before_replacing_condas(plan: Plan, environment: Environment, named: Collection[str]) -> None:
    """Raise unless each of conda's packages that a wheel would replace matches `named`, or the user agrees."""
    moving = {*plan.packages.replace, *(package.name for package in (plan.lock.incoming if plan.lock else ()))}
    at_stake = [name for name in sorted(moving) if not matches(name, named) and environment.conda_owns(name)]
    if at_stake and not (on_a_terminal() and confirmed(f"Replace conda's {some_of(at_stake)}?")):
        raise GpuenvError(
            f"this would replace conda's {some_of(at_stake)}",
            "Nothing was changed. Pass --yes to agree, or have conda install a release that fits first.",
        )
