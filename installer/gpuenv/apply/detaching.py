"""Take gpuenv out of an environment. Its packages stay."""

from collections.abc import Mapping
from pathlib import Path

from gpuenv.activation.hook import HOOK_FILE
from gpuenv.activation.shells import SHELLS, Shell
from gpuenv.activation.venv_scripts import set_aside, users_script
from gpuenv.activation.windows_shells import unhooked_scripts
from gpuenv.apply.conda_variables import hand_over, leave_to_conda
from gpuenv.apply.settings import conda_pin_of, keep_this_shell_working
from gpuenv.backends import GPU_BACKENDS
from gpuenv.environment.bundles import read_bundles
from gpuenv.journal import history, snapshots
from gpuenv.journal.transaction import Transaction, transaction
from gpuenv.model.prefix import Prefix
from gpuenv.model.state import State
from gpuenv.toolchain.tree import is_wrapper

# The venv cannot run without the first, and the second holds the user's own files.
_STAYS = ("conda-python", "rescued")


def detach(prefix: Prefix, state: State | None, environ: Mapping[str, str]) -> list[Path]:
    """Returns what had to stay in gpuenv's folder."""
    hand_over(prefix, state)
    with transaction(prefix.path, "detach") as changes:
        for shell in SHELLS:
            _restore_script(changes, prefix, shell)
        for path, script in unhooked_scripts(prefix).items():
            changes.write(path, script)
        changes.remove(_hooks_and_launchers(prefix), tidy_below=prefix.path / "etc")
        _unpin(changes, prefix, state)
    for entry in prefix.own.iterdir() if prefix.own.exists() else ():
        if entry.name not in _STAYS:
            snapshots.remove(entry)
    if state:
        leave_to_conda(prefix)
    history.remove_empty_folders(prefix.path, created=2)
    keep_this_shell_working(prefix.path, environ)
    return [path for name in _STAYS if (path := prefix.own / name).exists()]


def _restore_script(changes: Transaction, prefix: Prefix, shell: Shell) -> None:
    path, aside = prefix.path / "bin" / shell.venv_script, set_aside(prefix.path, shell)
    if path.exists():
        changes.write(path, users_script(prefix.path, shell))
    if aside:
        changes.remove([aside])


def _hooks_and_launchers(prefix: Prefix) -> list[Path]:
    """gpuenv's files outside its own folder."""
    hooks = [*prefix.path.glob("etc/conda/*activate.d/*gpuenv.*"), *([prefix.site / HOOK_FILE] if prefix.site else [])]
    programs = {name for backend in GPU_BACKENDS for name in backend.programs}
    programs.update(Path(program).name for bundle in read_bundles(prefix).values() for program in bundle.programs)
    launchers = [path for name in sorted(programs) if is_wrapper(path := prefix.path / "bin" / name)]
    link = prefix.path / "bin/gpuenv"
    return [*hooks, *launchers, *([link] if link.is_symlink() else [])]


def _unpin(changes: Transaction, prefix: Prefix, state: State | None) -> None:
    path, own = prefix.path / "conda-meta/pinned", conda_pin_of(state)
    if not own or not path.exists():
        return
    if lines := [
        line for line in path.read_text(errors="surrogateescape").splitlines(keepends=True) if line.strip() != own
    ]:
        changes.write(path, "".join(lines))
    else:
        changes.remove([path])
