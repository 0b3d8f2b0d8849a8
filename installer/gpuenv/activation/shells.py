"""An activation as a script for each family of shells."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuenv.host.amd import KFD_NODES
from gpuenv.model.activation import CONSTRAINTS_FILE, GUARD_VARIABLES, Activation
from gpuenv.model.prefix import OWN_FOLDER

TEMPLATES = Path(__file__).with_name("templates")


def _fish_quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


@dataclass(frozen=True)
class Shell:
    extension: str
    venv_script: str
    quote: Callable[[str], str]
    source: str
    undo: str
    """One line that reverses whichever gpuenv activation is in force."""
    opening: Mapping[str, str]
    """By kind of environment. conda can deactivate in a child shell, so there the old values are exported."""
    closing: Mapping[str, str]

    def if_there(self, path: str, command: str) -> str:
        """A line that does nothing where this file has been deleted."""
        return f"test ! -f {self.quote(path)} || {command}"

    def sourcing(self, path: Path) -> str:
        """A line that runs gpuenv's script, if it is there."""
        return self.if_there(str(path), f"{self.source} {self.quote(str(path))}")


SH = Shell(
    extension="sh",
    venv_script="activate",
    quote=shlex.quote,
    source=".",
    undo='eval "${_GPUENV_UNDO-}"; unset _GPUENV_UNDO',
    opening={"venv": "_gpuenv_inheritable=", "conda": "_gpuenv_inheritable=yes"},
    closing={"conda": "export _GPUENV_UNDO"},
)
FISH = Shell(
    extension="fish",
    venv_script="activate.fish",
    quote=_fish_quote,
    source="source",
    undo='eval "$_GPUENV_FISH_UNDO"; set -eg _GPUENV_FISH_UNDO; or true',
    opening={"venv": "set -g _gpuenv_scope -u", "conda": "set -g _gpuenv_scope -x"},
    closing={},
)
SHELLS = (SH, FISH)


def fill(template: str, **values: str) -> str:
    """Replace each @NAME@ in one pass, so that a value is never read as a placeholder."""
    text = (TEMPLATES / template).read_text()
    return re.sub(r"(?:# )?@([A-Z]+)@", lambda found: values[found[1]], text)


def activation_script(activation: Activation, shell: Shell) -> str:
    quote = shell.quote
    lines = [shell.opening.get(activation.kind, shell.opening["venv"])]
    lines += [f"_gpuenv_set {name} {quote(value)}" for name, value in activation.values.items()]
    for name, entries in activation.prepends.items():
        gap = activation.separator(name)
        line = f"_gpuenv_prepend {name} {quote(gap.join(entries))} {quote(gap)}"
        guard = f"{activation.prefix}/{OWN_FOLDER}/{CONSTRAINTS_FILE}"
        lines.append(shell.if_there(guard, line) if name in GUARD_VARIABLES else line)
    lines += [f"_gpuenv_clear {name}" for name in activation.clears]
    for name, entries in activation.drops.items():
        lines.append(f"_gpuenv_drop {name} {quote(':'.join(entries))}")
    if mask := activation.mask:
        lines.append(f"_gpuenv_mask {quote(mask.value)} {quote(KFD_NODES)} {quote(' '.join(mask.node_order))}")
    lines.append(shell.closing.get(activation.kind, ""))
    return fill(f"activate.{shell.extension}", VARIABLES="\n".join(lines).rstrip())


def plain_script(changes: Mapping[str, str | None], style: str) -> str:
    """Assignments with no way back, for `gpuenv env`."""
    lines = []
    for name, value in changes.items():
        if style == "sh":
            lines.append(f"unset {name}" if value is None else f"export {name}={SH.quote(value)}")
        elif style == "fish":
            lines.append(f"set -eg {name};" if value is None else f"set -gx {name} {FISH.quote(value)};")
        elif value is not None:
            lines.append(f"{name}={_dotenv_quote(value)}")
    return "\n".join(lines)


def _dotenv_quote(value: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]*", value):
        return value
    if "'" not in value:
        return f"'{value}'"
    return '"' + re.sub(r'([\\"])', r"\\\1", value) + '"'
