"""The host's C++ compilers and C++ library."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from gpuenv.host.system import System
from gpuenv.model.host import HostCompiler
from gpuenv.processes import Outcome
from gpuenv.versions import numbers

_NAME = re.compile(r"(\w+-conda-linux-gnu-)?(g\+\+|clang\+\+)(-?\d+)?")
# The macros that nvcc itself tests, through a header that only a C++ install has.
_QUESTION = ("-E", "-dM", "-x", "c++", "-include", "cstddef", os.devnull)
_DEADLINE_S = 60.0  # On a loaded machine, a compiler that is merely slow must not count as broken.


class _Candidate(NamedTuple):
    path: str
    default: bool
    source: str
    conda: bool


@contextlib.contextmanager
def asking_compilers(system: System, prefix: str | None) -> Iterator[Callable[[], tuple[HostCompiler, ...]]]:
    """Puts the question to all of them at once. Gives the function that waits for their answers."""
    deadline = time.monotonic() + _DEADLINE_S
    with contextlib.ExitStack() as running:
        asked = {
            candidate: running.enter_context(system.start(candidate.path, *_QUESTION, timeout=_DEADLINE_S))
            for candidate in _candidates(system, prefix)
        }

        def wait() -> tuple[HostCompiler, ...]:
            found = {one: _understand(system, one, child.wait(), deadline) for one, child in asked.items()}
            return tuple(compiler._replace(conda=one.conda) for one, compiler in found.items() if compiler)

        yield wait


def _candidates(system: System, prefix: str | None) -> list[_Candidate]:
    """The compilers that a build would run unasked come first, then every other g++ and clang++."""
    folders = [folder for folder in system.search_path() if not _is_own_wrapper(folder)]
    if prefix and system.exists(f"{prefix}/conda-meta"):
        folders.insert(0, f"{prefix}/bin")  # As activation will.
    defaults = _defaults(system, folders, prefix)
    found: dict[str, _Candidate] = {}
    for path, source in itertools.chain(defaults.items(), _others(system, folders)):
        # A compiler cache is one program behind many names.
        real = path if "ccache" in system.resolve(path) else system.resolve(path)
        twin = os.path.join(os.path.dirname(real), os.path.basename(real).replace("gcc", "g++"))
        if real not in found and twin not in found:  # A gcc beside a known g++ is the same compiler.
            found[real] = _Candidate(path, path in defaults, source, "-conda-" in os.path.basename(real))
    return list(found.values())


def _is_own_wrapper(path: str) -> bool:
    """gpuenv's own wrappers would hide the very compiler that made them necessary."""
    return "/etc/gpuenv/" in path


def _defaults(system: System, folders: list[str], prefix: str | None) -> dict[str, str]:
    """The compilers that a build would run unasked, each with what names it."""
    defaults: dict[str, str] = {}
    for source, name in _unasked(system):
        path = _program_named(name, folders, system)
        if not path and source != "PATH":
            path = name  # A variable that names a missing program breaks builds too.
        if path and not _is_own_wrapper(path):
            defaults.setdefault(path, source)
    if prefix and system.find(prefix, "etc/conda/activate.d/activate-gxx*"):
        defaults |= dict.fromkeys(system.find(prefix, "bin/*-conda-linux-gnu-g++"), "conda's activation")
    return defaults


def _program_named(name: str, folders: list[str], system: System) -> str | None:
    """nvcc also accepts the folder that holds a g++."""
    paths = [name, f"{name}/g++"] if "/" in name else [f"{folder}/{name}" for folder in folders]
    return next(filter(system.is_program, paths), None)


def _others(system: System, folders: list[str]) -> Iterator[tuple[str, str]]:
    # WSL appends many slow Windows folders to PATH, and /bin is usually /usr/bin again.
    distinct = {system.resolve(folder): folder for folder in reversed(folders) if not re.match(r"/mnt/[a-z]/", folder)}
    for folder in reversed(distinct.values()):
        paths = (f"{folder}/{name}" for name in system.names(folder) if "++" in name and _NAME.fullmatch(name))
        yield from ((path, "PATH") for path in sorted(paths) if system.is_program(path))
    yield from ((path, "/opt/rh") for path in system.find("/opt/rh", "*toolset-*/root/usr/bin/g++"))


def _unasked(system: System) -> list[tuple[str, str]]:
    """The names by which builds come to a compiler, each with its source."""
    names = [("PATH", "g++"), ("PATH", "c++"), ("PATH", "gcc")]
    for variable in ("CXX", "CUDAHOSTCXX", "NVCC_CCBIN", "CC"):
        # A launcher such as ccache comes before the compiler, and flags after it.
        names += [(variable, word) for word in system.environ.get(variable, "").split() if word[0] != "-"][-1:]
    flags = system.environ.get("NVCC_PREPEND_FLAGS", "")
    return names + [
        ("NVCC_PREPEND_FLAGS", path) for path in re.findall(r"(?:-ccbin|--compiler-bindir)[= ](\S+)", flags)
    ]


def _understand(system: System, candidate: _Candidate, outcome: Outcome, deadline: float) -> HostCompiler | None:
    path, default, source, _ = candidate
    if outcome.ok and (identity := _family_and_version(outcome.stdout)):
        return HostCompiler(*identity, path, default, source=source)
    if not outcome.timed_out:
        return _incomplete(system, candidate, deadline)
    if default:
        return HostCompiler("gcc", "", path, default, source=f"{source}; it gave no answer in time")
    return None


def _family_and_version(defines: str) -> tuple[Literal["gcc", "clang"], str] | None:
    macros = dict(re.findall(r"(?m)^#define (__(?:GNUC|clang)\w+) (\d+)$", defines))
    if "__clang_major__" in macros:
        return "clang", f"{macros['__clang_major__']}.{macros.get('__clang_minor__', 0)}"
    if "__GNUC__" in macros:
        return "gcc", f"{macros['__GNUC__']}.{macros.get('__GNUC_MINOR__', 0)}"
    return None


def _incomplete(system: System, candidate: _Candidate, deadline: float) -> HostCompiler | None:
    """A compiler that cannot compile C++ may still state its version."""
    path, default, source, _ = candidate
    banner = system.run(path, "--version", timeout=deadline - time.monotonic()).stdout.partition("\n")[0]
    stated = re.search(r"(?:version|\)) (\d+\.\d+)", banner)
    if not stated and not default:
        return None
    return HostCompiler(
        "clang" if "clang" in banner else "gcc", stated[1] if stated else "", path, default, False, source=source
    )


def libstdcxx_version(system: System) -> str | None:
    files = [
        file
        for folder in ("lib/*-linux-gnu", "lib64", "lib")
        for file in system.find("/usr", f"{folder}/libstdc++.so.6.*")
    ]
    versions = [found[0] for file in files if (found := re.search(r"6\.0\.\d+$", file))]
    return max(versions, key=numbers, default=None)
