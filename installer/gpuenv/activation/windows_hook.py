"""The start-up hook and the guard's launcher on Windows. Both find the environment by where they lie."""

import io
import os
import zipfile
from importlib import resources
from pathlib import Path

from gpuenv.activation.hook import HOOK_FILE, OFF_SWITCH
from gpuenv.activation.shells import TEMPLATES, fill
from gpuenv.model.activation import GUARD_SCRIPT, LAUNCHERS, Activation
from gpuenv.model.prefix import OWN_FOLDER, Prefix
from gpuenv.platform.layouts import WINDOWS

_STARTUP = "startup.py"
_PARTS = (*OWN_FOLDER.split("/"), _STARTUP)
# A venv that inherits these packages has another prefix, and so finds no script. Python may read the line twice.
_HOOK = (
    f"# Written by gpuenv. Set {OFF_SWITCH}=1 to leave the variables and the search for DLLs alone.\n"
    "import os,sys; exec('''if os.path.exists(__file__) and not hasattr(sys,'_gpuenv'):\\n sys._gpuenv=True\\n"
    " with open(__file__,'rb') as _file:exec(compile(_file.read(),__file__,'exec'))''',"
    f"{{'os':os,'sys':sys,'__name__':'gpuenv','__file__':os.path.join(sys.prefix,*{_PARTS})}})\n"
)


def hook_files(activation: Activation, prefix: Prefix) -> dict[Path, bytes]:
    if not prefix.site:
        return {}
    return {prefix.site / HOOK_FILE: _HOOK.encode(), prefix.own / _STARTUP: _startup_script(activation).encode()}


def _startup_script(activation: Activation) -> str:
    folders, others = activation.prepends.get("PATH", ()), activation.prepends.keys() - {"PATH"}
    arguments = {
        "prefix": activation.prefix,
        "values": {**activation.values, **dict.fromkeys(activation.clears, "")},
        "stale": dict(activation.stale),
        "lists": {name: (activation.prepends[name], activation.separator(name)) for name in sorted(others)},
        "drops": dict(activation.drops),
        "launchers": [folder for folder in activation.folders() if folder not in folders],
        "programs": activation.programs(),
        "folders": folders,
        "patterns": WINDOWS.wheels_libraries,
    }
    return fill(_STARTUP, START="start(\n" + "".join(f"    {n}={value!a},\n" for n, value in arguments.items()) + ")")


def guard_programs(prefix: Prefix) -> dict[Path, bytes]:
    """The uv launcher, and the script that the start-up hook runs for pip."""
    return {
        prefix.own / LAUNCHERS / "uv.exe": _uv_launcher(prefix),
        prefix.own / GUARD_SCRIPT: (TEMPLATES / GUARD_SCRIPT).read_bytes(),
    }


def _uv_launcher(prefix: Prefix) -> bytes:
    """A program of the kind that pip installs. A batch file would read `torch>=2` as a redirection."""
    python = os.path.relpath(prefix.interpreter, prefix.own / LAUNCHERS)
    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), (TEMPLATES / "uv_launcher.py").read_bytes())
    stub = resources.files("distlib").joinpath("t64.exe").read_bytes()
    return stub + f"#!<launcher_dir>\\{python} -I -S\n".encode() + script.getvalue()
