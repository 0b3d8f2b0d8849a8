"""An activation as a script for each family of shells."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuenv.host.amd import KFD_NODES
from gpuenv.model.activation import CONDA_STATE, CONDA_TABLES, Activation
from gpuenv.platform import PLATFORM

TEMPLATES = Path(__file__).with_name("templates")
_PRINT_VARIABLE = (
    "import json,os,sys; data=json.load(open(sys.argv[1],'rb')); "
    f"found=[data[table][sys.argv[2]] for table in {CONDA_TABLES} if sys.argv[2] in data.get(table,())]; "
    "sys.stdout.buffer.write(os.fsencode(found[-1] if found else ''))"
)


def _fish_quote(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def _sh_path_removal(folder: str) -> str:
    entry = shlex.quote(f":{folder}:")
    return (
        f"PATH=:${{PATH-}}:; case $PATH in *{entry}*) PATH=${{PATH%%{entry}*}}:${{PATH#*{entry}}} ;; esac; "
        "PATH=${PATH#:}; PATH=${PATH%:}"
    )


def _fish_path_removal(folder: str) -> str:
    entry = _fish_quote(folder)
    return f"if contains -- {entry} $PATH; set -e PATH[(contains -i -- {entry} $PATH)]; end"


@dataclass(frozen=True)
class Shell:
    extension: str
    venv_script: str
    quote: Callable[[str], str]
    source: str
    undo: str
    """One line that reverses whichever gpuenv activation is in force."""
    path_removal: Callable[[str], str]
    """Code that takes a folder off PATH. It calls no function of gpuenv's, since a child shell may run it."""
    assignment: str
    """A format that sets a shell variable from its name and its quoted value."""
    output_of: str
    """A format that makes one word of a command's output."""
    opening: Mapping[str, str]
    """By kind of environment. conda can deactivate in a child shell, so there the old values are exported."""
    closing: Mapping[str, str]

    def sourcing(self, path: Path) -> str:
        """A line that runs gpuenv's script, if it is there."""
        return f"test ! -f {self.quote(str(path))} || {self.source} {self.quote(str(path))}"


SH = Shell(
    extension="sh",
    venv_script="activate",
    quote=shlex.quote,
    source=".",
    undo='eval "${_GPUENV_UNDO-}"; unset _GPUENV_UNDO',
    path_removal=_sh_path_removal,
    assignment="{}={}",
    output_of='"$({})"',
    opening={"venv": "_gpuenv_inheritable=", "conda": "_gpuenv_inheritable=yes"},
    closing={"venv": '_GPUENV_UNDO="${_GPUENV_UNDO:-:}\n_gpuenv_unfollow"', "conda": "export _GPUENV_UNDO"},
)
FISH = Shell(
    extension="fish",
    venv_script="activate.fish",
    quote=_fish_quote,
    source="source",
    undo='eval "$_GPUENV_FISH_UNDO"; set -eg _GPUENV_FISH_UNDO; or true',
    path_removal=_fish_path_removal,
    assignment="set -g {} {}",
    output_of="({} | string collect)",
    opening={"venv": "set -g _gpuenv_scope -u", "conda": "set -g _gpuenv_scope -x"},
    closing={"venv": 'set -gu _GPUENV_FISH_UNDO "$_GPUENV_FISH_UNDO; _gpuenv_unfollow"', "conda": ""},
)
SHELLS = tuple(shell for shell in (SH, FISH) if shell.extension in PLATFORM.LAYOUT.shells)
"""Those of this system that gpuenv describes so. windows_shells.py has PowerShell and cmd."""


def fill(template: str, **values: str) -> str:
    """Replace each @NAME@ in one pass, so that a value is never read as a placeholder."""
    text = (TEMPLATES / template).read_text()
    return re.sub(r"(?:# )?@([A-Z]+)@", lambda found: values[found[1]], text)


def activation_script(activation: Activation, shell: Shell) -> str:
    """The file that an environment's own activation sources."""
    kind = "conda" if activation.kind == "conda" else "venv"
    lines = [
        shell.opening[kind],
        *(_conda_lines(activation, shell) if kind == "conda" else ()),
        *(_reading_line(name, activation.prefix, shell) for name in activation.garbled_by_conda()),
        *_variable_lines(activation, shell),
        shell.closing[kind],
    ]
    follow = (TEMPLATES / f"follow.{shell.extension}").read_text().rstrip()
    script = fill(f"activate.{shell.extension}", FOLLOW=follow, VARIABLES="\n".join(lines).rstrip())
    # A system's Python has no script of its own, which would have ended the activation before.
    return f"{shell.undo}\n{script}" if activation.kind == "system" else script


def _conda_lines(activation: Activation, shell: Shell) -> list[str]:
    """Tell the follower which conda environment to come back to after a venv, and how to clear up after it."""
    removals = "; ".join(map(shell.path_removal, activation.folders()))
    return [
        "_gpuenv_forget_conda",
        shell.assignment.format("_gpuenv_conda", shell.quote(activation.prefix)),
        shell.assignment.format("_gpuenv_conda_path_undo", shell.quote(removals)),
    ]


def _reading_line(name: str, prefix: str, shell: Shell) -> str:
    """Set a variable from conda's file. Its value may be a secret, and no shell reads JSON."""
    command = (f"{prefix}/bin/python", "-I", "-S", "-c", _PRINT_VARIABLE, f"{prefix}/{CONDA_STATE}", name)
    return f"_gpuenv_set {name} {shell.output_of.format(' '.join(map(shell.quote, command)))}"


def _variable_lines(activation: Activation, shell: Shell) -> Iterator[str]:
    quote = shell.quote
    for name, value in activation.values.items():
        yield f"_gpuenv_set {name} {quote(value)}"
    for name, entries in activation.prepends.items():
        if name != "PATH":
            gap = activation.separator(name)
            yield f"_gpuenv_prepend {name} {quote(gap.join(entries))} {quote(gap)}"
    for folder in reversed(activation.folders()):
        yield f"_gpuenv_path {quote(folder)} {quote(shell.path_removal(folder))}"
    for name in activation.clears:
        yield f"_gpuenv_clear {name}"
    for name, entries in activation.drops.items():
        yield f"_gpuenv_drop {name} {quote(':'.join(entries))}"
    if mask := activation.mask:
        yield f"_gpuenv_mask {quote(mask.value)} {quote(KFD_NODES)} {quote(' '.join(mask.node_order))}"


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
