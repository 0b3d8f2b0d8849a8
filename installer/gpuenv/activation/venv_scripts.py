"""Make a venv's own activate scripts source gpuenv's, and keep whatever else they do."""

import re
from pathlib import Path

from gpuenv.activation.shells import SH, Shell, fill

_TAG = "  # gpuenv"
_ADDED_LINE_END = f"\n# The script had no line end here.{_TAG}\n"
_DEACTIVATE = re.compile(r"(?m)^(deactivate ?\(\) ?\{|function deactivate\b).*\n")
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
    """`script` with gpuenv's lines in it, or None if it has no `deactivate` to hook into."""
    script = unhooked(script)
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


def unhooked(script: str) -> str:
    """Without gpuenv's lines."""
    kept = "".join(line for line in script.splitlines(keepends=True) if not line.rstrip().endswith(_TAG))
    return kept.removesuffix("\n") if _ADDED_LINE_END in script else kept


def _tagged(*lines: str) -> str:
    return "".join(f"{line}{_TAG}\n" for line in lines)
