"""Plan an install. Where that is refused, offer only a way out that has been seen to resolve."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace

from gpuenv.cli.common import confirmed, on_a_terminal
from gpuenv.cli.packages import depth_of
from gpuenv.cli.plans import relaxed_table
from gpuenv.cli.reporting import planning_progress
from gpuenv.cli.terminal import show
from gpuenv.errors import Conflict, GpuenvError
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.plan.model import Plan
from gpuenv.platform import PLATFORM
from gpuenv.privacy import without_credentials
from gpuenv.workflows.planning import plan_install


def planned(situation: Situation, options: argparse.Namespace) -> Plan:
    """On a terminal, it asks whether the pins that cannot stay may give way."""
    try:
        return _plan(situation, options)
    except Conflict as conflict:
        refusal = conflict
    if plan := _with_pins_relaxed(situation, refusal, options):
        table = "\n  ".join(["These pins cannot stay:", *relaxed_table(plan.notes.relaxed)])
        if on_a_terminal() and not (options.dry_run or options.resolve or options.json or options.yes):
            show(table, sys.stderr)
            if confirmed("Take those releases? Your files stay as they are."):
                return plan
        refusal.culprits = tuple(dict.fromkeys((*refusal.culprits, *(pin.name for pin in plan.notes.relaxed))))
        raise _offering(refusal, ["--nearest"], f"{table}\nTo take those releases", options)
    # What uv refuses does not depend on the GPU.
    for arch in () if refusal.output else _gpus_that_do_alone(situation, options):
        raise _offering(refusal, ["--arch", arch], f"For {arch} alone", options)
    raise refusal


def _plan(situation: Situation, options: argparse.Namespace) -> Plan:
    try:
        return plan_install(situation, depth_of(options), progress=planning_progress())
    except Conflict:
        if not situation.intent.nearest or not (rest := _without_the_repository_itself(situation, options)):
            raise
    plan = plan_install(rest, depth_of(options), progress=planning_progress())
    warning = "the repository's own package is not installed, since it holds those pins; run its code from its folder"
    return replace(plan, notes=plan.notes._replace(warnings=(*plan.notes.warnings, warning)))


def _without_the_repository_itself(situation: Situation, options: argparse.Namespace) -> Situation | None:
    """Where --project has added it to the list that it read."""
    wanted = situation.intent.wanted
    if not options.found_in or not wanted.project_file:
        return None
    rest = tuple(found for found in wanted.requirements if found.location != options.found_in.as_uri())
    return None if rest == wanted.requirements else situation.intending(wanted=replace(wanted, requirements=rest))


def _with_pins_relaxed(situation: Situation, refusal: Conflict, options: argparse.Namespace) -> Plan | None:
    pinned = {requested.name for requested in situation.requirements if requested.specifier}
    if situation.intent.nearest or not (situation.goal.python_origin or pinned & {*refusal.culprits}):
        return None
    with contextlib.suppress(GpuenvError):
        if (plan := _plan(situation.intending(nearest=True), options)).notes.relaxed:
            return plan
    return None


def _gpus_that_do_alone(situation: Situation, options: argparse.Namespace) -> Iterator[str]:
    """For a machine with several kinds of GPU, of which only some can be served."""
    gpus = [gpu for host in situation.target_hosts for gpu in host.gpus if gpu.usable]
    kinds = archs.oldest_first({gpu.arch for gpu in gpus if gpu.arch and gpu.backend == gpus[0].backend})
    for arch in reversed(kinds) if len(kinds) > 1 and situation.requested and not situation.intent.arch else ():
        with contextlib.suppress(GpuenvError):
            alone = situation.intending(arch=arch)
            plan_install(alone)
            _plan(alone, options)
            yield arch


def _offering(refusal: Conflict, flags: list[str], lead: str, options: argparse.Namespace) -> Conflict:
    command = without_credentials(PLATFORM.join_command(["gpuenv", *options.words, *flags]))
    refusal.hint = f"{lead}, run `{command}`\n{refusal.hint}"
    refusal.next_command = None if options.dry_run and not options.resolve else command
    return refusal
