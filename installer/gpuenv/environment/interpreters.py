"""The Python that a new environment is made from."""

import os
import platform
import re
import sys

from packaging.specifiers import SpecifierSet

from gpuenv import processes
from gpuenv.environment.system_pythons import find_program
from gpuenv.errors import Refusal
from gpuenv.model.prefix import Interpreter


def running_interpreter() -> Interpreter:
    return Interpreter(platform.python_version(), getattr(sys, "_base_executable", sys.executable))


def requested_interpreter(text: str, origin: str = "--python") -> Interpreter:
    """`--python`: a version (3.12, 312, python3.12, cp312) or a program."""
    text = text.strip()
    if found := re.fullmatch(r"(?:c?python|cp|py)?[ =@-]*3\.?(\d{1,2})(\.\d{1,3})?", text, re.I | re.ASCII):
        return Interpreter(f"3.{int(found[1])}{found[2] or ''}")
    program = find_program(text)
    ask = "import platform; print(platform.python_implementation(), platform.python_version())"
    answer = processes.run([program, "-I", "-c", ask], timeout=20).stdout if program else ""
    if not program or not (found := re.match(r"CPython (3\.\d+\.\d+)", answer)):
        raise Refusal(
            f"{origin} {text!r} is neither a Python 3 version nor a working CPython",
            "Give a version such as 3.12, or the path of an interpreter.",
        )
    return Interpreter(found[1], os.path.abspath(program))


def python_within(*specifiers: str) -> str | None:
    """A version in one of these ranges, or None if the Python at hand will do."""
    ranges = [SpecifierSet(specifier) for specifier in specifiers]
    if any(allowed.contains(platform.python_version()) for allowed in ranges):
        return None
    for version in ("3.12", "3.13", "3.11", "3.14", "3.10", "3.9", "3.8"):
        if any(allowed.contains(f"{version}.99") or allowed.contains(version) for allowed in ranges):
            return version
    raise Refusal(f"no Python that gpuenv supports lies in {' or '.join(specifiers)}", "Widen that range.")
