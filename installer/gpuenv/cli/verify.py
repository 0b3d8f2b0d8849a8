import argparse
import dataclasses
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from gpuenv.cli.choosing import aimed, flags_naming_it, not_an_environment
from gpuenv.cli.common import add_env, add_json, path_to_read, print_json
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.doctor.examination import inspect
from gpuenv.doctor.loading.stage import imports_stage, to_be_loaded
from gpuenv.environment.prefix import read_prefix
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.verify.model import LaunchMode, StageResult, all_passed
from gpuenv.verify.stages import state_to_verify, verify
from gpuenv.workflows.gathering import gather


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    launch = parser.add_mutually_exclusive_group()
    launch.add_argument("--no-launch", action="store_true", help="skip what needs a GPU")
    launch.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU to launch on")
    add_json(parser)


def run(options: argparse.Namespace) -> int:
    path, system = path_to_read(options), System()
    if not read_prefix(path).python:
        raise not_an_environment(path, options)
    mode: LaunchMode = "required" if options.require_gpu else "auto"
    inspection = inspect(gather(path, Goal(), system), system)
    with showing_progress() as progress:
        stages = verify(inspection, state_to_verify(inspection), "never" if options.no_launch else mode, progress)
        stages += imports_stage(to_be_loaded(inspection), stages, inspection, progress)
    stages = aimed_stages(stages, flags_naming_it(options))
    if options.json:
        print_json(stages_json(stages))
    else:
        print_stages(stages)
    return 0 if all_passed(stages) else 1


def aimed_stages(stages: Sequence[StageResult], flags: Sequence[str]) -> list[StageResult]:
    """Their advice names the environment as the user did."""
    return [replace(stage, detail=aimed(stage.detail, flags)) for stage in stages]


def stages_json(stages: Sequence[StageResult]) -> dict[str, object]:
    return {"ok": all_passed(stages), "stages": [dataclasses.asdict(stage) for stage in stages]}


def print_stages(stages: Sequence[StageResult]) -> None:
    width = max([8, *(len(stage.name) for stage in stages)])
    for stage in stages:
        show(f"  {stage.name:<{width}} {stage.status:<8} {textwrap.indent(stage.detail, ' ' * (width + 12)).lstrip()}")


def report_failed_stage(stages: Sequence[StageResult], flags: Sequence[str]) -> int:
    """After a change. Returns the exit status."""
    failed = [stage.name for stage in stages if stage.status == "failed"]
    if failed:
        said = f"error: the {failed[0]} stage failed. The environment stays installed; `gpuenv verify` tries again."
        show(aimed(said, flags), sys.stderr)
    return int(bool(failed))
