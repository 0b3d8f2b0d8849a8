"""A file of the user's own that Python imports in place of a package or of the standard library's module."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from gpuenv.doctor.loading.modules import Owners, module_at
from gpuenv.doctor.loading.tracebacks import Trace, read_trace
from gpuenv.environment.distributions import source_folder
from gpuenv.facts.inspection import Inspection
from gpuenv.model.problem import Problem


def hiding_a_module(log: str, inspection: Inspection) -> Iterator[Problem]:
    """The program's folder comes first on the import path, which no import of gpuenv's own would show."""
    trace = read_trace(log)
    if not (missing := trace.missing) or missing.kind not in ("name", "module"):
        return
    module, folder = (missing.place or missing.name).partition(".")[0], _programs_folder(trace)
    own = next(filter(os.path.isfile, (folder / f"{module}.py", folder / module / "__init__.py")), None)
    if not own or not (hidden := _what_it_hides(module, inspection)):
        return
    summary = f"{own} hides {hidden}"
    evidence = (f"Python looks in {folder} first, and that {module} has no {missing.name}",)
    remedy = "Rename that file." if own.parent == folder else "Rename that folder, or start the program from another."
    yield Problem("import-shadowed", "error", summary, evidence, remedy, clues=(f"'{missing.name}'",))


def _programs_folder(trace: Trace) -> Path:
    """A script's own. For `-c`, `-m` and a notebook it is the working folder."""
    first = trace.frames[0].file if trace.frames else ""
    is_script = first.endswith(".py") and not module_at(first) and not first.endswith("runpy.py")
    return Path(os.path.abspath(first)).parent if is_script else Path.cwd()


def _what_it_hides(module: str, inspection: Inspection) -> str | None:
    """Nothing where the package is installed in place, and so may be that very folder."""
    if name := Owners(inspection.distributions).of_module(module):
        dist = inspection.distributions[name]
        source = source_folder(dist)
        return None if source and source[1] else f"{name} {dist.version}"
    return f"Python's own {module}" if module in sys.stdlib_module_names else None
