import argparse
from collections.abc import Sequence

from gpuenv.cli.choosing import aimed, flags_naming_it, not_an_environment
from gpuenv.cli.common import add_env, confirmed, path_to_change, path_to_read
from gpuenv.cli.terminal import show
from gpuenv.doctor.examination import inspect
from gpuenv.environment.prefix import read_prefix
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.wording import size_in_words
from gpuenv.workflows.gathering import gather
from gpuenv.workflows.upkeep import Waste, find_waste, free


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--yes", "-y", action="store_true", help="free it without asking")


def run(options: argparse.Namespace) -> int:
    path, system = path_to_change(options) if options.yes else path_to_read(options), System()
    if flags_naming_it(options) and not read_prefix(path).kind:
        raise not_an_environment(path, options)
    inspection = inspect(gather(path, Goal(), system), system)
    if not (waste := find_waste(inspection)):
        show("Nothing to free.")
        return 0
    for item in waste:
        show(f"{size_in_words(item.size):>8}  {item.title}", indent=10)
    if not options.yes and not confirmed("Free it?"):
        show("Nothing was freed.")
        return 0
    free(waste, inspection)
    _summarise(waste, flags_naming_it(options))
    return 0


def _summarise(waste: Sequence[Waste], flags: Sequence[str]) -> None:
    if freed := sum(item.size for item in waste if not item.packages):
        show(f"Freed {size_in_words(freed)}. What uv's cache also holds goes with `uv cache prune`.")
    if kept := sum(item.size for item in waste if item.packages):
        text = f"`gpuenv undo` brings the packages back. The next `gpuenv clean` frees their {size_in_words(kept)}."
        show(aimed(text, flags))
