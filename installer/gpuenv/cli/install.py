import argparse
import os
import sys
from pathlib import Path

from gpuenv.cli.common import (
    add_dry_run,
    add_env,
    add_index,
    add_json,
    add_no_launch,
    folder_url,
    path_to_change,
    print_json,
    warn,
)
from gpuenv.cli.packages import add_package_arguments, depth_of, package_request
from gpuenv.cli.plans import activation_command, plan_json, print_plan, show_dry_run
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.verify import print_stages, report_failed_stage, stages_json
from gpuenv.environment.interpreters import requested_interpreter
from gpuenv.environment.prefix import check_installable, read_prefix
from gpuenv.environment.requirements import read_wanted
from gpuenv.errors import Refusal
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.profile import read_profiles
from gpuenv.host.system import System
from gpuenv.model.intent import Intent
from gpuenv.model.request import Request
from gpuenv.model.vendors import CPU, VENDORS
from gpuenv.packs.manifest import read_pack
from gpuenv.packs.planning import plan_from_pack
from gpuenv.plan.model import Plan
from gpuenv.workflows.changing import carry_out, verify_change
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.planning import plan_install, refuse_if_blocked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_package_arguments(parser, f"what to run, such as vllm or jax (default: {FRAMEWORK.name})")
    add_env(parser)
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
    parser.add_argument("--python", metavar="X", help="the Python of a new environment: a version or a path")
    parser.add_argument("--conda", action="store_true", help="create a conda environment, not a venv")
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
        "--nearest", action="store_true", help="where a pin of torch cannot run here, take the nearest that can"
    )
    parser.add_argument("--from-pack", metavar="DIR", help="reproduce the environment in this pack, with no network")
    parser.add_argument("--reset", action="store_true", help="forget the flags and packages of earlier installs")
    add_no_launch(parser)
    add_dry_run(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    request, path, system = _request(options), path_to_change(options), System()
    check_installable(read_prefix(path))
    situation = gather(path, request, system, reset=options.reset or options.from_pack is not None)
    if options.from_pack is None:
        plan = plan_install(situation, depth_of(options))
    else:
        plan = _plan_from_pack(situation, options.from_pack)
    if options.dry_run or options.resolve:
        return show_dry_run(plan, options.json)
    print_plan(plan, sys.stderr if options.json else sys.stdout, in_full=False)
    refuse_if_blocked(plan, situation, launching=not options.no_launch)
    warn(*plan.notes.warnings)
    with showing_progress() as progress:
        change = carry_out(plan, situation, system, progress, "install")
        if not change.changed:
            progress.step("Nothing to change")
        stages = verify_change(plan, change, "never" if options.no_launch else "auto", progress)
    warn(*change.warnings)
    if options.json:
        print_json({**plan_json(plan), "changed": change.changed, **stages_json(stages)})
    else:
        print_stages(stages)
    if report_failed_stage(stages):
        return 1
    if not options.json:
        print(f"Ready. Activate it with: {activation_command(plan)}")
    return 0


def _request(options: argparse.Namespace) -> Request:
    intent = Intent(
        backend=options.backend,
        arch=",".join(options.arch) if options.arch else None,
        driver=options.driver,
        machines=tuple(host for file in options.host or () for host in read_profiles(Path(file))),
        release=options.release,
        no_framework=options.no_framework,
        devel=options.devel,
        index_url=folder_url("--index-url", options.index_url),
        pypi_only=options.pypi_only,
        wanted=read_wanted(options.names, options.editable, options.requirement),
    )
    python = requested_interpreter(options.python) if options.python is not None else None
    return package_request(
        options, Request(intent, python, options.conda, upgrade=options.upgrade, nearest=options.nearest)
    )


def _plan_from_pack(situation: Situation, place: str) -> Plan:
    if flags := situation.intent.as_flags():
        raise Refusal(
            f"{flags[0].split()[0]} cannot be combined with --from-pack", "The pack decides that; leave the flag out."
        )
    folder = Path(os.path.abspath(os.path.expanduser(place)))
    return plan_from_pack(situation, read_pack(folder), folder)
