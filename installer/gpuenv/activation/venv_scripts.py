"""Make a venv's own activate scripts source gpuenv's, and keep whatever else they do."""

import os
import re
from pathlib import Path

from gpuenv.activation.shells import SH, TEMPLATES, Shell, fill

_TAG = "  # gpuenv"
_ADDED_LINE_END = f"\n# The script had no line end here.{_TAG}\n"
_DEACTIVATE = re.compile(r"(?m)^(deactivate ?\(\) ?\{[ \t]*(#.*)?|function deactivate\b[^;{\n]*)\n")
_ANY_SH_DEACTIVATE = re.compile(
    r"(?m)^[^#\n]*?(?<![\w-])(function\s+deactivate(\s*\(\s*\))?|deactivate\s*\(\s*\))\s*\{"
)
# A hand-written function may stand on one line, so this goes within the line, and carries no tag.
_SH_INLINE_UNDO = f" : gpuenv; {SH.undo};"
_HANDOVERS = {
    "sh": 'if [ -n "${{_gpuenv_within-}}" ]; then unset _gpuenv_within; elif [ -f {0} ]; then . {0}; return; fi',
    "fish": "if set -q _gpuenv_within; set -eg _gpuenv_within; else if test -f {0}; source {0} $argv; exit; end",
}
_FIRST_RESET = re.compile(r"(?m)^deactivate nondestructive.*\n")
# The stock scripts of venv, virtualenv and uv export PS1, do not restore an empty one, and fail under
# dash's `set -u` for want of OSTYPE. These lines set the prompt in their place, and lend them an OSTYPE.
_SH_STOCK_BEFORE = (
    "_gpuenv_quiet=${VIRTUAL_ENV_DISABLE_PROMPT-} _gpuenv_ostype=${OSTYPE+set}; OSTYPE=${OSTYPE-}",
    '[ -n "$_gpuenv_quiet" ] || VIRTUAL_ENV_DISABLE_PROMPT=gpuenv',
)
_SH_STOCK_AFTER = (
    '[ -n "$_gpuenv_ostype" ] || unset OSTYPE',
    '[ "${VIRTUAL_ENV_DISABLE_PROMPT-}" != gpuenv ] || unset VIRTUAL_ENV_DISABLE_PROMPT',
    'if [ -z "$_gpuenv_quiet" ] && [ -n "${PS1+set}" ]; then',
    '    export VIRTUAL_ENV_PROMPT=@PROMPT@; _OLD_VIRTUAL_PS1=$PS1; PS1="($VIRTUAL_ENV_PROMPT) $PS1"',
    "    _GPUENV_UNDO='PS1=${_OLD_VIRTUAL_PS1-$PS1}; unset _OLD_VIRTUAL_PS1'",
    "fi; unset _gpuenv_quiet _gpuenv_ostype",
)


def _prompt(prefix: Path) -> str:
    config = prefix / "pyvenv.cfg"
    chosen = (
        re.search(r"(?m)^prompt\s*=\s*['\"]?(.+?)['\"]?$", config.read_text(errors="replace"))
        if config.exists()
        else None
    )
    # Prompts expand what they hold, so only harmless characters go in.
    return re.sub(r"[^\w .+-]", "_", chosen[1] if chosen else prefix.name)


def own_script(prefix: Path, shell: Shell) -> str:
    """A complete script that, unlike the stock ones, quotes any path and starts no process."""
    return fill(f"venv.{shell.extension}", PREFIX=shell.quote(str(prefix)), PROMPT=shell.quote(_prompt(prefix)))


def hooked(script: str, prefix: Path, target: Path, shell: Shell) -> str | None:
    """`script` with gpuenv's lines in it, or None if it is not laid out like the stock scripts."""
    opening, reset = _DEACTIVATE.search(script), _FIRST_RESET.search(script)
    if not opening or not reset or reset.start() < opening.end():
        return None
    stock = shell is SH and "export PS1" in script
    before = _SH_STOCK_BEFORE if stock else ()
    after = [line.replace("@PROMPT@", shell.quote(_prompt(prefix))) for line in _SH_STOCK_AFTER if stock]
    return "".join(
        [
            script[: opening.end()],
            _tagged(f"    {shell.undo}"),
            script[opening.end() : reset.end()],
            _tagged(*before),
            script[reset.end() :] + ("" if script.endswith("\n") else _ADDED_LINE_END),
            _tagged(*after, shell.sourcing(target)),
        ]
    )


def handing_over(script: str, around: Path, shell: Shell) -> str:
    """A hand-written script, led by a line that has `around` run it. It may then end or return wherever it likes."""
    if shell is SH:
        script = _ANY_SH_DEACTIVATE.sub(lambda found: found[0] + _SH_INLINE_UNDO, script)
    start = script.find("\n") + 1 if script.startswith("#!") else 0
    return script[:start] + _tagged(_HANDOVERS[shell.extension].format(shell.quote(str(around)))) + script[start:]


def around_script(prefix: Path, target: Path, shell: Shell) -> str:
    """What runs a hand-written script, and then gpuenv's `target`."""
    return fill(
        f"around.{shell.extension}",
        PREFIX=shell.quote(str(prefix)),
        SCRIPT=shell.quote(str(prefix / "bin" / shell.venv_script)),
        UNDO=shell.undo,
        SOURCING=shell.sourcing(target),
    )


def unhooked(script: str) -> str:
    """Without gpuenv's lines."""
    kept = "".join(line for line in script.splitlines(keepends=True) if not line.rstrip().endswith(_TAG))
    kept = kept.replace(_SH_INLINE_UNDO, "")
    return kept.removesuffix("\n") if _ADDED_LINE_END in script else kept


def set_aside(prefix: Path, shell: Shell) -> Path | None:
    """The hand-written script that an earlier release put its own in place of, while that one is still there."""
    path = prefix / "bin" / f"{shell.venv_script}.before-gpuenv"
    return path if path.is_file() and _own_script_pattern(shell).match(_current(prefix, shell)) else None


def users_script(prefix: Path, shell: Shell) -> str:
    """The venv's script as it would be without gpuenv."""
    current = _current(prefix, shell)
    if not (aside := set_aside(prefix, shell)):
        return current
    original, added_since = os.fsdecode(aside.read_bytes()), _own_script_pattern(shell).sub("", current, 1)
    return f"{original}\n{added_since}" if added_since else original


def is_hand_written(prefix: Path, shell: Shell) -> bool:
    """Whether the venv has a script that is neither a stock one nor gpuenv's."""
    script = users_script(prefix, shell)
    return bool(script) and not hooked(script, prefix, prefix, shell)


def _own_script_pattern(shell: Shell) -> re.Pattern[str]:
    """Matches `own_script` for any folder, since the venv may have moved."""
    parts = re.split("@[A-Z]+@", (TEMPLATES / f"venv.{shell.extension}").read_text())
    return re.compile(".*".join(map(re.escape, parts)))


def _current(prefix: Path, shell: Shell) -> str:
    path = prefix / "bin" / shell.venv_script
    return unhooked(os.fsdecode(path.read_bytes())) if path.exists() else ""


def _tagged(*lines: str) -> str:
    return "".join(f"{line}{_TAG}\n" for line in lines)
