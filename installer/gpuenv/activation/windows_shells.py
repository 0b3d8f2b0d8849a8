"""An activation as scripts for PowerShell and cmd, and the lines that make a venv's own scripts run them."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gpuenv.activation.shells import fill
from gpuenv.model.activation import Activation
from gpuenv.model.prefix import Prefix

_PS1 = "(Join-Path $PSScriptRoot '../etc/gpuenv/activate.ps1')"
_CALL = r'@if exist "%~dp0..\etc\gpuenv\{0}" call "%~dp0..\etc\gpuenv\{0}"'
_HOOKS = {
    "activate.ps1": f"if (Test-Path -LiteralPath {_PS1}) {{ & {_PS1} }}",
    "activate.bat": _CALL.format("activate.bat"),
    "deactivate.bat": _CALL.format("deactivate.bat"),
}
_SIGNATURE = b"# SIG # Begin signature block"
_ROOT = "%_GPUENV_ROOT%"
_TO_UTF8 = (
    r"""@for /f "tokens=2 delims=:." %%a in ('"%SystemRoot%\System32\chcp.com"') do @set _GPUENV_PAGE=%%a""",
    r'@if defined _GPUENV_PAGE "%SystemRoot%\System32\chcp.com" 65001 >nul',
)
_FROM_UTF8 = (r'@if defined _GPUENV_PAGE "%SystemRoot%\System32\chcp.com" %_GPUENV_PAGE% >nul', "@set _GPUENV_PAGE=")


def shell_files(activation: Activation, prefix: Prefix) -> dict[Path, bytes]:
    """Windows PowerShell takes a script for UTF-8 only by its mark, and cmd needs CRLF to find a label."""
    own = {
        "activate.ps1": "\ufeff" + fill("activate.ps1", VARIABLES="\n".join(_powershell_lines(activation))),
        "activate.bat": fill("activate.bat", VARIABLES="\n".join(_batch_lines(activation))),
        "deactivate.bat": fill("deactivate.bat"),
    }
    files = {prefix.own / name: text.replace("\n", "\r\n").encode() for name, text in own.items()}
    return files | {path: _hooked(script, _hook_of(path)) for path, script in unhooked_scripts(prefix).items()}


def unhooked_scripts(prefix: Prefix) -> dict[Path, bytes]:
    """A venv's scripts as they would be without gpuenv. One in UTF-16 is left to the start-up hook."""
    paths = sorted(prefix.scripts.glob("*ctivate.*")) if prefix.kind == "venv" else ()
    scripts = {path: path.read_bytes() for path in paths if path.name.lower() in _HOOKS}
    return {
        path: script.replace(_hook_of(path), b"")
        for path, script in scripts.items()
        if not script.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    }


def _hook_of(script: Path) -> bytes:
    return f"\r\n{_HOOKS[script.name.lower()]}\r\n".encode()


def _hooked(script: bytes, hook: bytes) -> bytes:
    """python.org signs its Activate.ps1, and PowerShell allows no code after a signature."""
    code, signature, rest = script.partition(_SIGNATURE)
    return code + hook + signature + rest


def _folders(activation: Activation) -> tuple[str, ...]:
    """A venv's own script puts its programs on PATH."""
    return activation.folders() if activation.kind == "venv" else activation.lists()["PATH"]


def _other_lists(activation: Activation) -> Iterator[tuple[str, str, str]]:
    for name, entries in activation.prepends.items():
        if name != "PATH":
            yield name, activation.separator(name).join(entries), activation.separator(name)


def _powershell_quote(text: str) -> str:
    """PowerShell takes typographic quotes for plain ones."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def _powershell_lines(activation: Activation) -> Iterator[str]:
    quote = _powershell_quote
    for name, value in {**activation.values, **dict.fromkeys(activation.clears, "")}.items():
        yield f"_gpuenv_set {quote(name)} {quote(value)}"
    for words in _other_lists(activation):
        yield f"_gpuenv_prepend {' '.join(map(quote, words))}"
    for folder in reversed(_folders(activation)):
        yield f"_gpuenv_path {quote(folder)}"


def _batch_text(text: str, percent: str = "%%") -> str:
    """For use between quotes. A quote in the text ends them, and cmd then reads operators until the next."""
    parts = re.sub(r"[\r\n]", " ", text).replace("%", percent).split('"')
    return '"'.join(re.sub(r"[&|<>()^]", r"^\g<0>", part) if n % 2 else part for n, part in enumerate(parts))


def _batch_lines(activation: Activation) -> list[str]:
    def text_of(value: str) -> str:
        return _ROOT.join(map(_batch_text, value.split(activation.prefix)))

    values = {**activation.values, **dict.fromkeys(activation.clears, "")}
    names = dict.fromkeys((*values, *(name for name, _, _ in _other_lists(activation))))
    lines = [f'@set "_GPUENV_NAMES={" ".join(names)}"', *(f'@set "_GPUENV_OLD_{name}=%{name}%"' for name in names)]
    lines += (f'@set "{name}={text_of(value)}"' for name, value in values.items())
    for name, entries, gap in _other_lists(activation):
        lines.append(f'@if defined {name} set "{name}={gap}%{name}%"')
        lines.append(f'@set "{name}={text_of(entries)}%{name}%"')
    lines.append(f'@set "_GPUENV_FOLDERS={"".join(f"{text_of(folder)};" for folder in _folders(activation))}"')
    lines.append('@set "PATH=%_GPUENV_FOLDERS%%PATH%"')
    return lines if all(map(str.isascii, lines)) else [*_TO_UTF8, *lines, *_FROM_UTF8]


def activation_commands(prefix: Prefix) -> str:
    """A program cannot tell which of the two shells has started it."""
    folder = prefix.scripts if prefix.kind == "venv" else prefix.own
    shown = f".{os.sep}{folder.relative_to(Path.cwd())}" if folder.is_relative_to(Path.cwd()) else str(folder)
    script = os.path.join(shown, "activate")
    if re.fullmatch(r"[\w.:\\-]+", script):
        return script  # Each shell takes the script of its own kind.
    return f'& {_powershell_quote(f"{script}.ps1")} in PowerShell, or "{script}.bat" in cmd'


def plain_assignments(changes: Mapping[str, str | None], style: str) -> str:
    """Assignments with no way back, for `gpuenv env`. Those for cmd are the lines of a batch file."""
    if style == "cmd":
        return "\n".join(f'@set "{name}={_batch_text(value or "")}"' for name, value in changes.items())
    return "\n".join(
        f"$env:{name} = {'$null' if value is None else _powershell_quote(value)}" for name, value in changes.items()
    )
