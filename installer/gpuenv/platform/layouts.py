"""Where each system keeps things in an environment. These are plain values, which any system can plan with."""

from pathlib import Path
from typing import NamedTuple


class Layout(NamedTuple):
    scripts: str
    """The folder of an environment's programs."""
    program_suffix: str
    site_pattern: str
    """The folder of packages, with {python} for a version such as 3.12."""
    headers_pattern: str
    """The folder of Python.h below a Python's own home, as a glob."""
    home_depth: int
    """How many folders lie between a Python's own home and its program."""
    list_separator: str
    """Between the folders of PATH and its like."""
    library_variable: str
    """The variable whose folders are searched for a library that is opened by name."""
    pip_file: str
    pip_home: str
    """The folder in the user's home where pip used to keep that file."""
    shells: tuple[str, ...]
    """The shells that gpuenv writes scripts for, the usual one first."""
    embeds_python: bool
    """Whether applications ship a Python of their own that is no venv, and can make none."""
    wheels_libraries: tuple[str, ...]
    """Where wheels keep libraries that nothing leads the loader to. Each is a glob below the environment."""

    def program(self, prefix: Path, name: str) -> Path:
        """An installed program, such as python or pip."""
        return prefix / self.scripts / f"{name}{self.program_suffix}"

    def site(self, prefix: Path, python: str) -> Path:
        return prefix / self.site_pattern.format(python=".".join(python.split(".")[:2]))


POSIX = Layout(
    scripts="bin",
    program_suffix="",
    site_pattern="lib/python{python}/site-packages",
    headers_pattern="include/python{python}*",
    home_depth=1,
    list_separator=":",
    library_variable="LD_LIBRARY_PATH",
    pip_file="pip.conf",
    pip_home=".pip",
    shells=("sh", "fish"),
    embeds_python=False,
    wheels_libraries=(),
)
WINDOWS = Layout(
    scripts="Scripts",
    program_suffix=".exe",
    site_pattern="Lib/site-packages",
    headers_pattern="include",
    home_depth=0,
    list_separator=";",
    library_variable="PATH",
    pip_file="pip.ini",
    pip_home="pip",
    shells=("powershell", "cmd"),
    embeds_python=True,
    # The framework's own copies come first, so that one process does not mix two releases of a library.
    wheels_libraries=(
        "Lib/site-packages/torch/lib",
        "Lib/site-packages/nvidia/*/bin/x86_64",
        "Lib/site-packages/nvidia/*/bin",
        "Library/bin",
    ),
)
