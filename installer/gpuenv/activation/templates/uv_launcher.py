# Written by gpuenv, which replaces any edits.
"""The program inside uv.exe in gpuenv's folder. It runs the next uv on PATH.

It adds the environment's guard to a `uv pip install` or `uv pip sync` that goes into that environment. Any other
command passes as it is.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

LAUNCHER = Path(os.path.abspath(sys.argv[0]))
GUARD = LAUNCHER.parent.parent / "constraints.txt"
SITE = LAUNCHER.parent.parent.parent.parent / "Lib/site-packages"
INSTALLING = (["pip", "install"], ["pip", "sync"])
# Those that may stand before uv's command.
WITH_A_VALUE = (
    *("--directory", "--project", "--config-file", "--cache-dir", "--color", "--cert", "--allow-insecure-host"),
    *("--trusted-host", "--python-preference", "--python-fetch", "--preview-features"),
)
# Those that choose an environment.
CHOICES = (
    *("-p", "--python", "-t", "--target", "--prefix", "--directory", "--project", "--config-file", "--cache-dir"),
    "--python-preference",
)
SWITCHES = ("--system", "--no-system", "--no-config", "--managed-python", "--no-managed-python", "-n", "--no-cache")


def find_uv() -> "str | None":
    """Passes over every environment's launcher, since two of them would call each other for ever."""
    folders = [Path(entry.strip('"')) for entry in os.environ.get("PATH", "").split(os.pathsep) if entry]
    programs = (folder / LAUNCHER.name for folder in folders if not folder.match("etc/gpuenv/bin"))
    return next((str(program) for program in programs if os.path.isfile(program)), None)


def install_position(words: "list[str]") -> int:
    """The number of words up to the `install` or `sync` of `uv pip`, or 0 for another command."""
    command = [
        (position, word)
        for position, (before, word) in enumerate(zip(["", *words], words), start=1)  # noqa: B905
        if not word.startswith("-") and before not in WITH_A_VALUE
    ]
    return command[1][0] if [word for _, word in command[:2]] in INSTALLING else 0


def choosing_options(words: "list[str]") -> "list[str]":
    chosen, rest = [], iter(words)
    for word in rest:
        word = re.sub(r"^-[Uqvn]+(?=.)", "-", word)  # Short options may share a dash, as in -Up.
        if word in CHOICES:
            chosen += [word, next(rest, "")]
        elif word in SWITCHES or word.partition("=")[0] in CHOICES or word.startswith(("-p", "-t")):
            chosen.append(word)
    return chosen


def targets_this_environment(uv: str, words: "list[str]") -> bool:
    """uv itself weighs the options against its variables and settings files, as it will for the install."""
    names = [info.name.partition("-")[0] for info in SITE.glob("[A-Za-z0-9]*.dist-info")]
    command = [uv, "pip", "show", "--color=never", *choosing_options(words), *names[:1]]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout.decode(errors="replace")
    places = re.findall(r"(?m)^Location: ([^\r\n]+)", said)
    return any(os.path.exists(place) and SITE.samefile(place) for place in places)


def guard_options() -> "list[str]":
    """An option replaces its variable, so the user's own files become options too."""
    pairs = (("--constraints", "UV_CONSTRAINT"), ("--build-constraints", "UV_BUILD_CONSTRAINT"))
    return [
        f"{option}={file}" for option, name in pairs for file in (GUARD.as_uri(), *os.environ.get(name, "").split())
    ]


def main(words: "list[str]") -> int:
    # The start-up hook names the uv that `python -m uv` stands for.
    uv = os.environ.pop("_GPUENV_UV", None) or find_uv()
    if not uv:
        print(
            f"uv: command not found. {LAUNCHER} only hands over to a uv on PATH. Install one, as by 'pip install uv'.",
            file=sys.stderr,
        )
        return 127
    position = install_position(words)
    if position and GUARD.exists() and GUARD.stat().st_size and targets_this_environment(uv, words):
        words[position:position] = guard_options()
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches uv too, which ends in its own time.
    return subprocess.call([uv, *words])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
