import argparse
import json
import os
import time
from pathlib import Path

import gpuenv
from gpuenv.cli.choosing import chosen
from gpuenv.cli.common import add_env, add_no_launch
from gpuenv.cli.doctor import doctor_json, loading_json, private
from gpuenv.cli.reporting import showing_progress
from gpuenv.cli.terminal import show
from gpuenv.cli.verify import stages_json
from gpuenv.doctor.loading.diagnosis import Complaint, load
from gpuenv.environment.distributions import matches
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.profile import profile_of
from gpuenv.host.system import System
from gpuenv.journal import history
from gpuenv.json_texts import map_texts
from gpuenv.verify.stages import verify
from gpuenv.workflows.gathering import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    add_no_launch(parser)
    parser.add_argument(
        "--output", "-o", metavar="FILE", default="gpuenv-report.json", help="default: gpuenv-report.json"
    )


def run(options: argparse.Namespace) -> int:
    path, started = chosen(options), time.monotonic()
    inspection, problems = diagnose(path, System())
    with showing_progress() as progress:
        diagnosis = load(inspection, problems, Complaint(), progress)
    diagnosed, stages = time.monotonic(), []
    if inspection.state and not history.is_half_applied(path):
        with showing_progress() as progress:
            stages = verify(inspection, inspection.state, "never" if options.no_launch else "auto", progress)
    recipes = inspection.recipes
    telling = (*FRAMEWORK.family, *recipes.names("gpu-stack"), *recipes.packages_by_name, "numpy")
    content = {
        **profile_of(inspection.host, os.environ),  # At the top, so that --host reads this file as it is.
        "gpuenv": gpuenv.__version__,
        "versions": {name: dist.version for name, dist in inspection.distributions.items() if matches(name, telling)},
        "doctor": {
            **doctor_json(inspection, diagnosis.findings, None),
            **loading_json(diagnosis),
            "seconds": round(diagnosed - started, 2),
        },
        **stages_json(stages),
    }
    text = json.dumps(map_texts(content, lambda value: private(value.replace(str(path), "ENV"))), indent=2)
    if options.output == "-":
        print(text)
        return 0
    Path(options.output).write_text(f"{text}\n")
    show(f"Wrote {options.output}. It holds no user name, host name or credentials; read it before you share it.")
    return 0
