import argparse
import os
import sys
from dataclasses import replace
from functools import partial

from packaging.requirements import Requirement

from gpuenv.apply.executor import Applied
from gpuenv.catalog.loader import load_recipes
from gpuenv.cli.availability import refuse_if_unavailable
from gpuenv.cli.choosing import flags_naming_it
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
from gpuenv.cli.conda_consent import ask_before_replacing_condas, named_packages
from gpuenv.cli.packages import add_package_arguments, depth_of, purpose_for, with_package_flags
from gpuenv.cli.plans import plan_json, print_outlooks, print_plan, show_dry_run
from gpuenv.cli.readiness import ready_stages
from gpuenv.cli.reporting import planning_progress, showing_progress
from gpuenv.cli.terminal import show
from gpuenv.cli.verify import aimed_stages, print_stages, report_failed_stage, stages_json
from gpuenv.environment.distributions import follow
from gpuenv.environment.emptied import emptied_files
from gpuenv.environment.facts import Environment
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import require_state
from gpuenv.errors import GpuenvError, Refusal
from gpuenv.facts.situation import Situation
from gpuenv.host.system import System
from gpuenv.inputs.conda_file import is_conda_file
from gpuenv.inputs.requirements import read_wanted
from gpuenv.model.goal import Goal
from gpuenv.model.intent import Intent
from gpuenv.model.requested import RequirementSet
from gpuenv.plan.bundles import split_bundles
from gpuenv.plan.model import Plan
from gpuenv.privacy import admitted
from gpuenv.rules.pins import bracketed
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.planning import plan_addition
from gpuenv.workflows.projects import in_project, project_of
from gpuenv.workflows.refitting import carry_out_or_refit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_package_arguments(parser, "a requirement, a path, a URL, or the bundle llama.cpp")
    add_env(parser)
    parser.add_argument(
        "--bundle-url", metavar="URL", help="the folder that holds a release's manifest, checksums and archives"
    )
    parser.add_argument("--yes", "-y", action="store_true", help="agree to every question")
    add_no_launch(parser)
    add_dry_run(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    _check_arguments(options)
    url, path, system = folder_url("--bundle-url", options.bundle_url), path_to_change(options), System()
    require_state(read_prefix(path))
    names, bundles = split_bundles(options.names, load_recipes())
    if bundles:
        refuse_if_unavailable("bundles")
    wanted = read_wanted(names, options.editable, options.requirement, purpose_for(path, Goal()))
    wanted = replace(wanted, requirements=tuple(replace(requested, added=True) for requested in wanted.requirements))
    goal = with_package_flags(options, Goal(Intent(wanted=wanted)))
    if wanted and (project := project_of(path, system.environ)):
        goal = in_project(goal, project, path, system.environ)
    situation = gather(path, goal, system)
    plan = plan_addition(situation, depth_of(options), planning_progress())
    plan = replace(plan, bundles=bundles, bundle_url=url and admitted(url))
    if options.dry_run or options.resolve:
        return show_dry_run(plan, options)
    if not options.force:
        _refuse_if_damaged(plan, situation.environment, wanted)
    if not options.yes:
        ask_before_replacing_condas(plan, situation.environment, named_packages(names))
    return _add(plan, situation, system, options)


def _check_arguments(options: argparse.Namespace) -> None:
    if not options.names and not options.requirement and not options.editable:
        raise Refusal("nothing to add", "Name a package, a requirements file with -r, or the bundle llama.cpp.")
    if any(map(is_conda_file, options.requirement)):
        raise Refusal("an environment.yml describes a whole environment", "Give it to `gpuenv install -r`.")


def _refuse_if_damaged(plan: Plan, environment: Environment, wanted: RequirementSet) -> None:
    """A package that is installed counts as there only if its files are whole."""
    installed = environment.distributions
    roots = [
        Requirement(requested.name + bracketed(requested.extras)) for requested in wanted.requirements if requested.name
    ]
    staying, _ = follow(roots, installed, environment.prefix.python or "")
    if plan.lock:
        staying = (staying | plan.lock.packages.keys()) - {package.name for package in plan.lock.incoming}
    for name, files in emptied_files(installed.values(), staying).items():
        if not environment.conda_owns(name):
            raise GpuenvError(
                f"the installed {name} is damaged: {files[0]} is empty or cut short",
                "Nothing was changed. Run `gpuenv fix` first, or pass --force to go on with it.",
            )


def _add(plan: Plan, situation: Situation, system: System, options: argparse.Namespace) -> int:
    brings_gpu_code = any(not choice.kept for choice in plan.workload.variants)
    if brings_gpu_code or plan.project or len(plan.notes.reasons) > 1:
        print_plan(plan, sys.stderr, in_full=False)
    warn(*plan.notes.warnings)
    with showing_progress() as progress:
        planner = partial(plan_addition, depth="resolved", progress=progress)
        change = carry_out_or_refit(plan, situation, system, progress, "add", planner)
    plan = change.plan
    stages = aimed_stages(ready_stages(change, options, verifies=brings_gpu_code), flags_naming_it(options))
    warn(*change.warnings)
    if options.json:
        print_json(
            {**plan_json(plan), "changed": change.changed, "added": change.applied.incoming, **stages_json(stages)}
        )
    else:
        print_stages(stages)
        _summarise(change.applied)
        print_outlooks(plan)
    return report_failed_stage(stages, flags_naming_it(options))


def _summarise(applied: Applied) -> None:
    if applied.incoming:
        show(f"Added {', '.join(f'{name} {version}' for name, version in applied.incoming.items())}.")
    elif not applied.bundles:
        show("Everything asked for is installed already.")
    for name, bundle in applied.bundles.items():
        show(
            f"{name} ({bundle.asset}) is on the environment's PATH: {', '.join(map(os.path.basename, bundle.programs))}"
        )
