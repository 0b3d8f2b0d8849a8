"""Every file that an activation consists of, and what each should hold."""

import os
from pathlib import Path

from gpuenv.activation.guard_files import guard_files
from gpuenv.activation.hook import HOOK_FILE, hook_text
from gpuenv.activation.shells import SHELLS, Shell, activation_script
from gpuenv.activation.venv_scripts import hooked, own_script
from gpuenv.model.activation import Activation
from gpuenv.model.prefix import Prefix

# conda's compiler hooks start with ~, which sorts after every letter.
_CONDA_HOOK = "~~gpuenv"


def activation_files(activation: Activation, prefix: Prefix) -> dict[Path, str]:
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
    current = os.fsdecode(path.read_bytes()) if path.exists() else ""
    if script := hooked(current, prefix.path, target, shell):
        return {path: script}
    replacement = {path: hooked(own_script(prefix.path, shell), prefix.path, target, shell) or ""}
    return {path.with_name(f"{path.name}.before-gpuenv"): current, **replacement} if current else replacement
