"""The import that a traceback shows, as a probe. Only names are taken from a log, and never code."""

import ast
import contextlib
import keyword
import re
from collections.abc import Iterator
from pathlib import Path

from gpuenv.doctor.loading.modules import Owners, module_at
from gpuenv.doctor.loading.probes import Probe, Step
from gpuenv.doctor.loading.tracebacks import Trace
from gpuenv.environment.distributions import Distribution

_IMPORT = re.compile(r"import ([\w., ]+)|from ([\w.]+) import \(?([\w, ]*)", re.ASCII)
_LAZY = re.compile(r"Failed to import ([\w.]+) because", re.ASCII)
# Importing one of these may run a program.
_PROGRAMS = ("__main__", "setup")


def retry_of(trace: Trace, owners: Owners) -> Probe | None:
    """The outermost import of an installed package on the way to the failure."""
    for module, names in _imports_in(trace):
        parts = module.split(".")
        if not all(map(_is_name, (*parts, *names))) or not (owner := owners.of_module(module)):
            continue
        code = f"from {module} import {', '.join(names)}" if names else f"import {module}"
        return Probe(owner, (Step(code),))
    return None


def author_of_retry(trace: Trace, owners: Owners) -> str | None:
    """The package in one of whose functions the repeated statement stands, if that very statement is what failed."""
    if not trace.frames or (last := trace.frames[-1]).function == "<module>" or not _IMPORT.match(last.source):
        return None
    is_reached_by_an_import = retry_of(Trace(trace.frames[:-1], trace.errors), owners)
    return None if is_reached_by_an_import else owners.of_file(last.file)


def is_outdated(trace: Trace, dist: Distribution) -> bool:
    """Whether the installed release has dropped the import in the log's last frame, or now expects it to fail."""
    last = trace.frames[-1]
    files = [file for file in dist.files(".py") if module_at(file.as_posix()) == module_at(last.file)]
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return bool(module_at(last.file)) and not any(_imports_unguarded(file, last.source) for file in files)
    return False


def _imports_unguarded(file: Path, statement: str) -> bool:
    source = file.read_bytes()
    nodes, lines = list(ast.walk(ast.parse(source))), source.splitlines()
    guarded = {part for node in nodes if isinstance(node, ast.Try) and node.handlers for part in node.body}
    imports = (node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom)) and node not in guarded)
    return any(lines[node.lineno - 1].strip() == statement.encode() for node in imports)


def _is_name(word: str) -> bool:
    return word.isidentifier() and not keyword.iskeyword(word) and word not in _PROGRAMS


def _imports_in(trace: Trace) -> Iterator[tuple[str, list[str]]]:
    is_importing = False
    for frame in trace.frames:
        module = module_at(frame.file)
        # The first module of `python -m` runs as a program, and its neighbours are imported.
        if module and frame.function == "<module>" and (is_importing or frame.file.endswith("/__init__.py")):
            yield module, []
        if found := _IMPORT.match(frame.source):
            yield from _named_by(found, trace)
        is_importing = bool(found) or frame.file in ("<string>", "<stdin>") or "importlib" in frame.file
    yield from _imports_in_the_message(trace)


def _imports_in_the_message(trace: Trace) -> Iterator[tuple[str, list[str]]]:
    if lazy := _LAZY.search("\n".join(trace.errors)):
        yield lazy[1], []
    missing = trace.missing
    if missing and missing.kind == "name" and "cannot import name" in "\n".join(trace.errors):
        yield missing.place, [missing.name]
    elif missing and missing.kind == "module":
        yield missing.name, []


def _named_by(statement: re.Match[str], trace: Trace) -> Iterator[tuple[str, list[str]]]:
    words = [part.split()[0] for part in (statement[1] or statement[3]).split(",") if part.strip()]
    if statement[1]:
        # Of several, the one that failed is the one that the traceback enters.
        entered = {(module_at(frame.file) or "").partition(".")[0] for frame in trace.frames}
        yield from ((word, []) for word in sorted(words, key=lambda word: word.partition(".")[0] not in entered))
    elif words:  # Names on further lines are not shown, and a lazy package imports well without them.
        yield statement[2], words
