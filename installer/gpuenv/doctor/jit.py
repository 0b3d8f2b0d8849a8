"""What a package that compiles at run time needs, beyond the GPU's own compiler."""

import shlex
import time
from collections.abc import Iterator

from gpuenv.environment.distributions import Distribution
from gpuenv.environment.prefix import has_python_headers
from gpuenv.facts.inspection import Inspection, only_on
from gpuenv.facts.reports import COMPILER_REMEDY, PROVIDE_COMPILER, versions_of
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.model.vendors import CPU
from gpuenv.versions import major_minor

_STALE_AFTER_S = 3 * 3600


def _compiling(inspection: Inspection) -> list[Distribution]:
    on_a_gpu = inspection.targets and inspection.backend != CPU
    return [*inspection.named("c-consumers"), *inspection.consumers] if on_a_gpu else []


def python_headers(inspection: Inspection) -> Iterator[Problem]:
    """Triton builds its launcher as a Python extension."""
    users, prefix = inspection.named("c-consumers") if _compiling(inspection) else [], inspection.prefix
    if not users or has_python_headers(prefix):
        return
    commands = inspection.root_commands
    package = commands.python_headers.replace("{minor}", major_minor(prefix.python or "")) if commands else ""
    remedy = f"Run `{package}`." if package else "Install this Python's development package."
    evidence = (f"{prefix.interpreter.resolve()} has no Python.h", *versions_of(users[:1]))
    yield Problem(
        "python-headers-missing",
        "error",
        f"{users[0].name} cannot build without Python.h",
        evidence,
        remedy,
        clues=("Python.h",),
    )


def c_compiler(inspection: Inspection) -> Iterator[Problem]:
    """A variable that names a compiler which is gone, or no C compiler at all."""
    users, system = _compiling(inspection), inspection.system.with_variables(inspection.variables)
    if not users:
        return
    named = _named_compilers(inspection)
    if gone := {name: program for name, program in named.items() if not system.which(program)}:
        yield _compiler_gone(inspection, users[0].name, gone)
        return
    own_folder = [f"{inspection.prefix.path}/bin"]
    if "CC" not in named and not any(system.which(name, also=own_folder) for name in ("gcc", "clang")):
        summary = f"{users[0].name} needs a C compiler"
        evidence = ("neither gcc nor clang is on PATH, and CC is unset",)
        yield Problem("host-compiler-unfit", "error", summary, evidence, COMPILER_REMEDY, PROVIDE_COMPILER)


def _named_compilers(inspection: Inspection) -> dict[str, str]:
    """The program that each of CC and CXX names, where it is set."""
    return {name: words[0] for name in ("CC", "CXX") if (words := inspection.variables.get(name, "").split())}


def _compiler_gone(inspection: Inspection, user: str, gone: dict[str, str]) -> Problem:
    summary = f"{user} would run {' and '.join(gone.values())}, which is not installed"
    repair, remedy = Repair(sets=tuple((name, "") for name in gone)), f"{BY_FIX} to clear that at activation."
    evidence = tuple(map(inspection.setting, gone))
    return Problem("host-compiler-unfit", "error", summary, evidence, remedy, repair, clues=tuple(gone.values()))


def gpu_compiler(inspection: Inspection) -> Iterator[Problem]:
    """A package that ships no GPU code, and compiles all of it at first use."""
    if not _compiling(inspection) or any(kit.compiler for kit in inspection.own_toolkits()):
        return
    for found in inspection.gpu_packages:
        if found.package.system.compiler and found.variant and not inspection.toolkit_home:
            summary = f"{found} compiles its kernels at first use, and there is no GPU compiler"
            evidence = ("no variable names a toolkit, and none is on PATH or in the usual places",)
            yield Problem(
                "compiler-missing", "error", summary, evidence, COMPILER_REMEDY, PROVIDE_COMPILER, (found.name,)
            )


def stale_locks(inspection: Inspection) -> Iterator[Problem]:
    """A build that was killed leaves its lock, and the next one waits for it for ever."""
    if not inspection.installed:
        return
    for lock in FRAMEWORK.build_locks(inspection):
        if (age := time.time() - lock.stat().st_mtime) > _STALE_AFTER_S:
            summary, evidence = (
                f"a stale lock keeps the extension {lock.parent.name} from loading",
                (f"{lock} is {age / 3600:.0f} hours old",),
            )
            remedy = f"If no build is running, run `rm {shlex.quote(str(lock))}`."
            yield Problem("jit-lock-stale", "warning", summary, evidence, remedy, clues=(str(lock.parent),))


CHECKS = (*only_on(LINUX, python_headers, c_compiler, gpu_compiler), stale_locks)
