import argparse
import os
from pathlib import Path

from gpuenv.cli.common import add_dry_run, add_env, add_json, folder_url, path_to_change, print_json, warn
from gpuenv.cli.plans import plan_json, show_dry_run
from gpuenv.cli.reporting import showing_progress
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import require_state
from gpuenv.errors import Refusal
from gpuenv.host.system import System
from gpuenv.model.request import Request
from gpuenv.plan.additions import make_addition_plan
from gpuenv.textfiles import read_user_text
from gpuenv.workflows.changing import carry_out
from gpuenv.workflows.gathering import gather


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument(
        "-r", "--requirement", action="append", default=[], metavar="FILE", help="a requirements file; repeatable"
    )
    parser.add_argument(
        "--bundle-url", metavar="URL", help="the folder that holds a release's manifest, checksums and archives"
    )
    parser.add_argument(
        "names", nargs="*", metavar="PACKAGE", help="a requirement, a path, a URL, or the bundle llama.cpp"
    )

    add_dry_run(parser)
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    if not options.names and not options.requirement:
        raise Refusal("nothing to add", "Name a package, a requirements file with -r, or the bundle llama.cpp.")
    url, files = folder_url("--bundle-url", options.bundle_url), list(map(Path, options.requirement))
    path, system = path_to_change(options), System()
    require_state(read_prefix(path))
    for file in files:
        read_user_text(file, limit_mb=16)
    situation = gather(path, Request(), system)
    plan = make_addition_plan(situation, options.names, files, url)
    if options.dry_run:
        return show_dry_run(plan, options.json)
    with showing_progress() as progress:
        change = carry_out(plan, situation, system, progress, "add")
    warn(*change.warnings)
    if options.json:
        print_json({**plan_json(plan), "changed": change.changed, "added": change.applied.incoming, "ok": True})
        return 0
    if added := change.applied.incoming:
        print(f"Added {', '.join(f'{name} {version}' for name, version in added.items())}.")
    elif not plan.bundles:
        print("Everything asked for is installed already.")
    for name, bundle in change.applied.bundles.items():
        print(
            f"{name} ({bundle.asset}) is on the environment's PATH: {', '.join(map(os.path.basename, bundle.programs))}"
        )
    return 0
