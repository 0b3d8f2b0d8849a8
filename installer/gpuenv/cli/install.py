import argparse
import os
import sys
from functools import partial
from pathlib import Path

from gpuenv.cli.availability import refuse_if_unavailable
from gpuenv.cli.choosing import flags_naming_it
from gpuenv.cli.common import (
    add_dry_run,
    add_env,
    add_index,
    add_json,
    add_no_launch,
    confirmed,
    on_a_terminal,
    path_to_change,
    print_json,
    warn,
)
from gpuenv.cli.conda_consent import ask_before_replacing_condas, named_packages
from gpuenv.cli.packages import add_package_arguments
from gpuenv.cli.plans import activation_command, plan_json, print_outlooks, print_plan, show_dry_run
from gpuenv.cli.readiness import ready_stages
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.requests import OwnLock, goal_of_flags, install_goal, mention_of_files, own_lock
from gpuenv.cli.terminal import show
from gpuenv.cli.verify import aimed_stages, print_stages, report_failed_stage, stages_json
from gpuenv.cli.ways_out import planned
from gpuenv.environment.conda_names import existing_environment
from gpuenv.environment.prefix import check_installable, read_prefix
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.system import System
from gpuenv.inputs.conda_file import is_conda_file
from gpuenv.journal.obstacles import refuse_if_too_deep
from gpuenv.model.goal import Goal
from gpuenv.model.vendors import CPU, VENDORS
from gpuenv.packs.from_lock import plan_from_lock
from gpuenv.packs.manifest import read_pack
from gpuenv.packs.planning import plan_from_pack
from gpuenv.plan.model import Plan
from gpuenv.wording import some_of
from gpuenv.workflows.explaining import installed_as, not_installed
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.planning import plan_install, refuse_if_blocked
from gpuenv.workflows.refitting import carry_out_or_refit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_package_arguments(parser, f"what to run, such as vllm or jax (default: {FRAMEWORK.name})")
    add_env(parser, or_python=False)
    backend = parser.add_mutually_exclusive_group()
    for name, text in {**{vendor.backend: f"{vendor.title} GPUs" for vendor in VENDORS}, CPU: "no GPU"}.items():
        backend.add_argument(f"--{name}", dest="backend", action="store_const", const=name, help=f"install for {text}")
    parser.add_argument(
        "--arch",
        action="append",
        metavar="LIST",
        help="targets, such as sm_86, 8.6 or gfx1100 (default: this machine's)",
    )
    parser.add_argument("--driver", metavar="VERSION", help="plan for this NVIDIA driver")
    parser.add_argument(
        "--host",
        action="append",
        metavar="FILE",
        help="plan for the machines in this `detect --json` output; repeatable",
    )
    parser.add_argument("--project", metavar="DIR", help="install what the repository in this folder needs")
    parser.set_defaults(found_in=None)
    parser.add_argument("--extra", action="append", default=[], metavar="NAME", help="a project's extra; repeatable")
    parser.add_argument(
        "--group", action="append", default=[], metavar="NAME", help="a project's dependency group; repeatable"
    )
    parser.add_argument("--yes", "-y", action="store_true", help="agree to every question")
    parser.add_argument("--python", metavar="X", help="the Python of a new environment: a version or a path")
    parser.add_argument("--conda", action="store_true", help="create a conda environment, not a venv")
    parser.add_argument(
        "--conda-torch", dest="conda_framework", action="store_true", help="take torch from conda-forge"
    )
    release = parser.add_mutually_exclusive_group()
    release.add_argument(
        "--torch", dest="release", metavar="VERSION", help="this release of torch (default: the newest that fits)"
    )
    release.add_argument("--no-torch", dest="no_framework", action="store_true", help="install the toolchain alone")
    parser.add_argument(
        "--devel", action="store_true", help="add ROCm's devel SDK, which typical torch extensions need"
    )
    add_index(parser)
    parser.add_argument(
        "--upgrade", "-U", action="store_true", help="move the packages to their newest releases that fit"
    )
    parser.add_argument(
        "--upgrade-package",
        "-P",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="move this package to its newest release, and only what it must; repeatable",
    )
    parser.add_argument(
        "--nearest", action="store_true", help="where a pin cannot run here, take the nearest release that can"
    )
    parser.add_argument(
        "--as-of", metavar="DATE", help="prefer the releases of this day, or `now` (default: the repository's date)"
    )
    parser.add_argument("--from-pack", metavar="DIR", help="reproduce the environment in this pack, with no network")
    parser.add_argument("--reset", action="store_true", help="forget the flags and packages of earlier installs")
    add_no_launch(parser)
    add_dry_run(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    _refuse_the_unavailable(options)
    lock = own_lock(options)
    goal = goal_of_flags(options) if lock else install_goal(options)
    path, system = path_to_change(options), System()
    check_installable(read_prefix(path))
    refuse_if_too_deep(path)
    if goal.conda:
        refuse_if_unavailable("conda")
    if not lock and _names_nothing(options, goal):
        return _install_nothing(options, path)
    situation = gather(path, goal, system, reset=bool(options.reset or lock or options.from_pack is not None))
    _hint(options, situation)
    plan = _plan(situation, lock, options)
    if options.dry_run or options.resolve:
        return show_dry_run(plan, options)
    _show_and_ask(plan, situation, options)
    return _install(plan, situation, system, options)


def _refuse_the_unavailable(options: argparse.Namespace) -> None:
    if options.conda or options.conda_framework or any(map(is_conda_file, options.requirement)):
        refuse_if_unavailable("conda")
    if options.from_pack is not None:
        refuse_if_unavailable("packs")


def _plan(situation: Situation, lock: OwnLock | None, options: argparse.Namespace) -> Plan:
    if lock:
        return plan_from_lock(situation, *lock)
    if options.from_pack is not None:
        return _plan_from_pack(situation, options.from_pack)
    for name in situation.goal.upgrade_packages:
        is_wanted = any(requested.name == name for requested in situation.requirements)
        if (
            not is_wanted
            and not situation.goal.project
            and not installed_as(name, situation.environment, situation.recipes)
        ):
            raise not_installed(name, situation.environment)
    return planned(situation, options)


def _show_and_ask(plan: Plan, situation: Situation, options: argparse.Namespace) -> None:
    print_plan(plan, sys.stderr if options.json else sys.stdout, in_full=options.verbose, variables=options.verbose)
    refuse_if_blocked(plan, situation, launching=not options.no_launch)
    warn(*plan.notes.warnings)
    if options.yes:
        return
    stack = (*FRAMEWORK.family, *situation.recipes.names("gpu-stack"))
    ask_before_replacing_condas(plan, situation.environment, {*named_packages(options.names), *stack})
    if not _agreed(plan, situation):
        raise GpuenvError("the plan was not agreed to", "Nothing was changed.")


def _install(plan: Plan, situation: Situation, system: System, options: argparse.Namespace) -> int:
    with showing_progress() as progress:
        planner = partial(plan_install, depth="resolved", progress=progress)
        change = carry_out_or_refit(plan, situation, system, progress, "install", planner)
        if not change.changed:
            progress.step("Nothing to change")
    stages = aimed_stages(ready_stages(change, options), flags_naming_it(options))
    warn(*(text for text in change.plan.notes.warnings if text not in plan.notes.warnings), *change.warnings)
    if options.json:
        print_json({**plan_json(change.plan), "changed": change.changed, **stages_json(stages)})
    else:
        print_stages(stages)
    if report_failed_stage(stages, flags_naming_it(options)):
        return 1
    if not options.json:
        print_outlooks(change.plan)
        show(f"Ready. Activate it with: {activation_command(change.plan, options.name)}")
    return 0


def _names_nothing(options: argparse.Namespace, goal: Goal) -> bool:
    """Only an install with no file at all means the framework."""
    intent = goal.intent
    asks_otherwise = intent.wanted or intent.channels or intent.release or intent.no_framework or intent.conda_framework
    return bool(options.requirement) and not asks_otherwise


def _install_nothing(options: argparse.Namespace, path: Path) -> int:
    said = f"No package is listed in {some_of(options.requirement)}, so there is nothing to install."
    if options.json:
        print_json({"ok": True, "env": str(path), "requirements": [], "changed": False, "warnings": [said]})
    show(said, sys.stderr if options.json else sys.stdout)
    return 0


def _hint(options: argparse.Namespace, situation: Situation) -> None:
    is_bare = not (situation.intent.wanted or options.from_pack or options.requirement or options.project)
    if is_bare and (mention := mention_of_files()):
        show(mention, sys.stderr)
    if (
        options.env
        and not situation.environment.prefix.kind
        and "/" not in options.env
        and existing_environment(options.env, os.environ)
    ):
        warn(f"--env {options.env} names a new folder; for conda's environment of that name, pass `-n {options.env}`")


def _agreed(plan: Plan, situation: Situation) -> bool:
    """A project's file is never edited unasked. Replacing packages is asked about only where someone can answer."""
    if edited := [str(edit.path) for edit in plan.project_edits if edit.after != edit.before and not edit.is_lock]:
        return confirmed(f"Make this edit to {' and '.join(edited)}?")
    moving = {*plan.packages.replace, *(package.name for package in (plan.lock.incoming if plan.lock else ()))}
    is_at_stake = FRAMEWORK.name in moving & situation.environment.distributions.keys()
    return not is_at_stake or not on_a_terminal() or confirmed(f"Replace the installed {FRAMEWORK.name}?")


def _plan_from_pack(situation: Situation, place: str) -> Plan:
    if flags := situation.intent.as_flags():
        raise Refusal(
            f"{flags[0].split()[0]} cannot be combined with --from-pack", "The pack decides that; leave the flag out."
        )
    folder = Path(os.path.abspath(os.path.expanduser(place)))
    return plan_from_pack(situation, read_pack(folder), folder)
