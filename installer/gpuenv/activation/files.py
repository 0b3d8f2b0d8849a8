"""Every file that an activation consists of, and what each should hold."""

from collections.abc import Mapping
from pathlib import Path

from gpuenv.activation.guard_files import guard_files
from gpuenv.activation.hook import HOOK_FILE, hook_text
from gpuenv.activation.shells import SHELLS, Shell, activation_script
from gpuenv.activation.venv_scripts import around_script, handing_over, hooked, own_script, users_script
from gpuenv.model.activation import Activation
from gpuenv.model.prefix import Prefix

# conda's compiler hooks start with ~, which sorts after every letter.
_CONDA_HOOK = "~~gpuenv"


def activation_files(activation: Activation, prefix: Prefix) -> Mapping[Path, str | bytes]:
    return _unix_files(activation, prefix) if SHELLS else _windows_files(activation, prefix)


def _windows_files(activation: Activation, prefix: Prefix) -> dict[Path, bytes]:
    from gpuenv.activation.windows_hook import guard_programs, hook_files
    from gpuenv.activation.windows_shells import shell_files

    guard = guard_programs(prefix) if activation.guarded else {}
    return shell_files(activation, prefix) | hook_files(activation, prefix) | guard


def _unix_files(activation: Activation, prefix: Prefix) -> dict[Path, str]:
    files = {}
    for shell in SHELLS:
        target = prefix.own / f"activate.{shell.extension}"
        files[target] = activation_script(activation, shell)
        if prefix.kind == "conda":
            name = f"{_CONDA_HOOK}.{shell.extension}"
            source = shell.sourcing(target)
            files[prefix.path / "etc/conda/activate.d" / name] = f"{shell.undo}\n{source}\n"
            files[prefix.path / "etc/conda/deactivate.d" / name] = f"{shell.undo}\n"
        elif prefix.kind == "venv":
            files |= _venv_script(prefix, target, shell)
    if activation.guarded:
        files |= guard_files(prefix)
    if prefix.site:
        files[prefix.site / HOOK_FILE] = hook_text(activation)
    return files


def _venv_script(prefix: Prefix, target: Path, shell: Shell) -> dict[Path, str]:
    path = prefix.path / "bin" / shell.venv_script
    script = users_script(prefix.path, shell) or own_script(prefix.path, shell)
    if usual := hooked(script, prefix.path, target, shell):
        return {path: usual}
    around = prefix.own / f"around.{shell.extension}"
    return {path: handing_over(script, around, shell), around: around_script(prefix.path, target, shell)}
