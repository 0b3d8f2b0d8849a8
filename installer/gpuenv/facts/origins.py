"""Find the start-up file that sets a variable."""

import re
from collections.abc import Mapping
from pathlib import Path

from gpuenv.host.system import System

_IN_HOME = (
    ".bashrc .bash_profile .bash_login .profile .zshenv .zprofile .zshrc "
    ".config/fish/config.fish .config/fish/conf.d/*.fish .config/environment.d/*.conf .pam_environment"
)
_IN_ETC = "environment profile profile.d/*.sh bash.bashrc bashrc zsh/zshenv zsh/zshrc"


def where_set(name: str, value: str, prefix: Path, environ: Mapping[str, str], system: System) -> str | None:
    """`FILE:LINE`. Of several lines, the one that shares most with the value."""
    places = (
        (environ.get("HOME", "/nonexistent"), _IN_HOME),
        (str(prefix), "bin/activate etc/conda/activate.d/*.sh"),
        ("/etc", _IN_ETC),
    )
    assignment = re.compile(rf"^[^#]*(?:\b{re.escape(name)}\+?=|\bset(?:env)?\s+(?:-\S+\s+)*{re.escape(name)}\s)")
    hits = [
        (sum(entry in line for entry in value.split(":") if entry), f"{path}:{number}")
        for folder, patterns in places
        for pattern in patterns.split()
        for path in system.find(folder, pattern)
        for number, line in enumerate(system.read(path).splitlines(), start=1)
        if name in line and assignment.search(line)
    ]
    return max(hits, key=lambda hit: hit[0])[1] if hits else None
