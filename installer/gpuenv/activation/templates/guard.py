# Written by gpuenv, which replaces any edits.
"""Give the guard to a pip or a `python -m uv` that is starting in this environment.

The start-up hook runs this in the environment's own Python, so it uses nothing of gpuenv. pip gets an option and
no variable: a variable would hide the constraints in pip's settings, and reach every other environment's pip.
"""

import importlib
import os
import sys
from pathlib import Path

OWN = Path(__file__).parent
GUARD = OWN / "constraints.txt"
RUNNER = "__pip-runner__.py"
RESOLVING = ("install", "download", "wheel", "lock")
# Those that may stand before pip's command.
WITH_A_VALUE = (
    *("--python", "--log", "--log-file", "--local-log", "--keyring-provider", "--proxy", "--retries", "--timeout"),
    *("--default-timeout", "--exists-action", "--trusted-host", "--cert", "--client-cert", "--cache-dir"),
    *("--use-feature", "--use-deprecated", "--resume-retries"),
)


def command_position(words: "list[str]") -> int:
    """Where pip's command stands among its arguments, or 0 if there is none."""
    for position in range(1, len(words)):
        if not words[position].startswith("-") and words[position - 1] not in WITH_A_VALUE:
            return position
    return 0


def is_given(option: str) -> bool:
    """Whether pip gets this long option, as an argument or as its variable."""
    variable = "PIP_" + option[2:].upper().replace("-", "_")
    return bool(os.environ.get(variable)) or any(word.partition("=")[0] == option for word in sys.argv)


def installs_elsewhere() -> bool:
    """With --python, pip starts again in that Python, whose own hook decides."""
    if os.path.basename(sys.argv[0]) == RUNNER:
        return False  # That second start, or an isolated build for this environment.
    return "-t" in sys.argv or any(map(is_given, ("--python", "--target", "--prefix", "--root")))


def guard_pip() -> None:
    position, option = command_position(sys.argv), f"--constraint={GUARD.as_uri()}"
    # Python may read a .pth file twice.
    if not position or sys.argv[position] not in RESOLVING or option in sys.argv or installs_elsewhere():
        return
    sys.argv.insert(position + 1, option)
    # pip refuses build constraints without isolation. An older pip would refuse the option, and ignores the variable.
    if "PIP_NO_BUILD_ISOLATION" not in os.environ and not any(word.startswith("--no-build") for word in sys.argv):
        files = [GUARD.as_uri(), *os.environ.get("PIP_BUILD_CONSTRAINT", "").split()]
        os.environ["PIP_BUILD_CONSTRAINT"] = " ".join(dict.fromkeys(files))


def guard_uv() -> None:
    """`python -m uv` looks for its program beside Python and not on PATH, so it is pointed at the launcher."""
    launcher = str(OWN / ("bin/uv.exe" if os.name == "nt" else "bin/uv"))
    try:
        module = importlib.import_module("uv")
        program = module.find_uv_bin()
    except (ImportError, AttributeError, OSError):
        return  # Python or uv will say what is missing.
    if program != launcher and os.path.exists(launcher):
        os.environ["_GPUENV_UV"] = program
        vars(module)["find_uv_bin"] = lambda: launcher


if __name__ == "uv":
    guard_uv()
elif GUARD.exists():
    guard_pip()
