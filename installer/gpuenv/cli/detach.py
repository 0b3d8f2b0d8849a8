import argparse
import contextlib
import os

from gpuenv.activation.hook import HOOK_FILE
from gpuenv.apply.detaching import detach
from gpuenv.cli.choosing import not_an_environment
from gpuenv.cli.common import add_env, confirmed, path_to_change, warn
from gpuenv.cli.terminal import show
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from gpuenv.errors import GpuenvError
from gpuenv.inputs.projects import project_around
from gpuenv.model.activation import LIBRARY_PATH


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser, or_python=True)
    parser.add_argument("--yes", "-y", action="store_true", help="do it without asking")


def run(options: argparse.Namespace) -> int:
    prefix = read_prefix(path_to_change(options))
    if not prefix.kind:
        raise not_an_environment(prefix.path, options)
    if not prefix.own.exists() and not (prefix.site and (prefix.site / HOOK_FILE).exists()):
        show(f"gpuenv has nothing in {prefix.path}.")
        return 0
    state = None
    with contextlib.suppress(GpuenvError):  # A damaged state is no reason to keep it.
        state = read_state(prefix)
    show(f"This removes gpuenv's hook, its guard, its lines in the activation, and {prefix.own}. It cannot be undone.")
    if state and state.toolchain and state.toolchain.root:
        warn("what was compiled here may look for libraries in that folder, and then needs building again")
    if state and state.activation.preloads:
        warn(
            f"{', '.join(state.activation.preloads)} will need "
            f"{LIBRARY_PATH}={':'.join(state.activation.prepends.get(LIBRARY_PATH, ()))}"
        )
    if not options.yes and not confirmed("Detach?"):
        raise GpuenvError("detaching was not agreed to", "Nothing was changed.")
    for path in detach(prefix, state, os.environ):
        show(f"{path} stays.")
    if project := project_around(prefix.path):
        show(f"{project / 'pyproject.toml'} stays as it is.")
    show(f"Detached {prefix.path}. A shell that has it activated should activate it again.")
    return 0
