"""The arguments that name packages, which `install` and `add` share."""

import argparse
from dataclasses import replace
from pathlib import Path

from gpuenv.cli.choosing import flags_naming_it
from gpuenv.environment.interpreters import running_interpreter
from gpuenv.environment.prefix import read_prefix
from gpuenv.host.detect import platform_of
from gpuenv.host.system import System
from gpuenv.inputs.requirements import Purpose
from gpuenv.model.goal import Goal
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.platform import PLATFORM
from gpuenv.solve.search import Depth


def add_package_arguments(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument("names", nargs="*", metavar="PACKAGE", help=what)
    parser.add_argument(
        "-r",
        "--requirement",
        action="append",
        default=[],
        metavar="FILE",
        help="a requirements file, pyproject.toml, pylock.toml or, for install, environment.yml; repeatable",
    )
    parser.add_argument(
        "-e",
        "--editable",
        action="append",
        default=[],
        metavar="PATH",
        help="a project to install in place; repeatable",
    )
    parser.add_argument(
        "--resolve", action="store_true", help="a dry run that reads the indexes and lists every package"
    )
    parser.add_argument(
        "--build", action="store_true", help="compile flash-attn and the like, though a prebuilt wheel fits"
    )
    parser.add_argument("--force", action="store_true", help="keep packages that the audit rejects")


def with_package_flags(options: argparse.Namespace, goal: Goal) -> Goal:
    """The same request, with the flags above."""
    files = [
        word
        for flag, values in (("-r", options.requirement), ("-e", options.editable))
        for value in values
        for word in (flag, value)
    ]
    typed = (*options.names, *files, *flags_naming_it(options))
    return replace(goal, typed=typed, build=options.build, force=options.force)


def purpose_for(path: Path, goal: Goal) -> Purpose:
    """The Python and the machine that a lock is read for."""
    python = read_prefix(path).python or (goal.python or running_interpreter()).version
    machines = goal.intent.machines
    machine, glibc = (
        (machines[0].machine, machines[0].glibc) if machines else (PLATFORM.identity()[1], System().glibc())
    )
    platform = machines[0].platform if machines else platform_of(System())
    return Purpose(WheelTarget(python, machine, glibc or "", platform), goal.selection)


def depth_of(options: argparse.Namespace) -> Depth:
    if options.resolve:
        return "listed"
    return "offline" if options.dry_run else "resolved"
