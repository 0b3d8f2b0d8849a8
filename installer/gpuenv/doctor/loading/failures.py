"""What a failed import or command says: who raised it, whose part was missing, and whether it is a fault at all."""

import os
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.backends import backend_named
from gpuenv.catalog.entries import BinaryInterface
from gpuenv.doctor.dlls.search import Gap, search_in
from gpuenv.doctor.loader import library_folders
from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.probes import Probe, asked_for, has_working_gpu
from gpuenv.doctor.loading.runner import Result
from gpuenv.doctor.loading.tracebacks import Missing, Trace, read_trace
from gpuenv.environment.distributions import matches, normalise
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.platform import PLATFORM
from gpuenv.rules.ranges import within
from gpuenv.toolchain.elf import open_elf

_ABOUT_A_GPU = re.compile(r"(?i)\b(gpus?|driver|accelerator|devices?)\b")
_KILLED = -9
"""The status with which Linux ends a program for want of memory."""


@dataclass(frozen=True)
class Failure:
    what: str
    """The statement or the command that failed."""
    trace: Trace
    chain: tuple[str, ...] = ()
    """The distributions that it passed through, the outermost first."""
    lacking: str | None = None
    """The distribution whose name, module or symbol was missing, or that has outgrown a binary."""
    status: int = 1
    probe: Probe | None = None
    """What repeats it. None for the user's command."""
    step: int = 0
    """The probe's step that failed."""
    notes: tuple[str, ...] = ()
    is_command: bool = False
    """The user's command ended with it."""
    gaps: tuple[Gap, ...] = ()
    """What the DLL that did not load lacks."""
    driver_wanted: str = ""
    """The newer driver that has the missing symbol."""

    @property
    def raiser(self) -> str | None:
        return self.chain[-1] if self.chain else None

    @property
    def involved(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (*self.chain, self.lacking))))

    @property
    def lines(self) -> tuple[str, ...]:
        """Its real last lines, and the signal that ended it."""
        said = self.trace.last_lines
        if self.status < 0:
            how = "was killed by a signal" if -self.status < signal.NSIG else "crashed"
            return (*said, f"it {how}: {PLATFORM.describe_crash(self.status)}")
        return said or (f"it exited with status {self.status}",)

    @property
    def signature(self) -> str:
        """What stays the same when the same fault strikes again, whatever the paths and the releases."""
        if missing := self.trace.missing:
            quoted = f"'{missing.name}'"  # A bare `float` would be found in any log.
            return quoted if any(quoted in line for line in self.trace.errors) else missing.name
        if self.status < 0:
            return PLATFORM.describe_crash(self.status)
        last = (self.trace.errors or self.lines)[-1]
        return max(re.split(r"\S*[/\\]\S*|\d+(?:\.\d+)+", last), key=len).strip()


def failure_of(result: Result, inspection: Inspection, owners: Owners) -> Failure:
    """For a probe that failed."""
    probe = result.probe
    trace = read_trace(result.traceback, result.output) if result.traceback else read_trace(result.output)
    code = probe.steps[result.step].code.strip() if result.step < len(probe.steps) else ""
    what = f"`{code}`" if code and "\n" not in code else f"the first use of {probe.package}"
    failure = Failure(what, trace, (probe.package,), status=result.status or 1, probe=probe, step=result.step)
    return attributed(failure, inspection, owners)


def attributed(failure: Failure, inspection: Inspection, owners: Owners) -> Failure:
    """The failure, with the distributions that its traceback and its message name."""
    trace = failure.trace
    if trace.missing and trace.missing.kind == "dll":
        return _with_gaps(failure, trace.missing.name, inspection, owners)
    files = [frame.file for frame in trace.frames]
    if trace.missing and trace.missing.kind == "symbol":
        files.append(trace.missing.place)
    passed = [*failure.chain, *filter(None, map(owners.of_file, files))]
    chain = tuple(reversed(dict.fromkeys(reversed(passed))))
    lacking = _owner_of(trace.missing, inspection, owners) if trace.missing else None
    failure = replace(failure, chain=chain, lacking=lacking)
    if not trace.missing:
        return _with_outgrown_binary(failure, inspection)
    return _with_outgrown_driver(failure, trace.missing, inspection)


def _with_outgrown_driver(failure: Failure, missing: Missing, inspection: Inspection) -> Failure:
    """The loader names only the first symbol that it misses. The driver must have the library's newest."""
    if missing.kind != "symbol" or not inspection.backend or not _excuse_for_name(missing.name, inspection):
        return failure
    with open_elf(Path(missing.place)) as elf:
        symbols = [missing.name, *(elf.undefined() if elf else ())]
    misfit = backend_named(inspection.backend).drivers.too_new(symbols, inspection)
    return replace(failure, notes=(misfit.text,), driver_wanted=misfit.cure) if misfit else failure


def _with_gaps(failure: Failure, unloaded: str, inspection: Inspection, owners: Owners) -> Failure:
    """The import tables tell what Windows does not."""
    failure = attributed(replace(failure, trace=failure.trace._replace(missing=None)), inspection, owners)
    search = search_in(inspection)
    if not (gaps := search.behind_failure(unloaded, failure.chain)):
        return failure
    first = gaps[0]
    missing = (
        Missing("symbol", first.functions[0], str(first.importer)) if first.functions else Missing("library", first.dll)
    )
    chain = tuple(filter(None, [search.owners.get(first.importer)])) if not failure.chain else failure.chain
    lacking = search.owners.get(first.found) if first.found and first.functions else None
    return replace(
        failure, trace=failure.trace._replace(missing=missing), chain=chain, lacking=lacking, gaps=tuple(gaps)
    )


def _owner_of(missing: Missing, inspection: Inspection, owners: Owners) -> str | None:
    if missing.kind == "library":
        return owners.of_library(missing.name)
    if missing.kind == "symbol":
        stem = library_behind(missing.name, inspection)
        return owners.of_library(f"{stem}.so") if stem else None
    return owners.of_module(missing.place or missing.name)


def library_behind(symbol: str, inspection: Inspection) -> str | None:
    """The GPU library that a symbol belongs to. C names start with the library's, and C++ ones with its namespace."""
    bare = re.sub(r"^_ZN?K?\d+|^_+", "", symbol).lower()
    stems = {file.name.partition(".")[0] for folder in library_folders(inspection) for file in folder.glob("lib*.so*")}
    return max((stem for stem in stems if bare.startswith(stem[3:].lower())), key=len, default=None)


def _with_outgrown_binary(failure: Failure, inspection: Inspection) -> Failure:
    """A crash names nobody. A binary on its way that was compiled for an older interface is the likely cause."""
    said = "\n".join(failure.lines)
    for interface in inspection.recipes.binary_interface.values():
        if failure.status >= 0 and not any(message in said for message in interface.messages):
            continue
        for name, library in outgrown_binaries(interface, failure.chain[::-1], inspection):
            note = f"{library.name} of {name} {interface.reason}"
            return replace(failure, lacking=interface.package, notes=(note,))
        if failure.status >= 0 and interface.package in inspection.distributions:
            return replace(failure, lacking=interface.package)
    return failure


def outgrown_binaries(
    interface: BinaryInterface, names: tuple[str, ...], inspection: Inspection
) -> Iterator[tuple[str, Path]]:
    """The libraries of these distributions that know only the interface's old form, where the new one is installed."""
    provider = inspection.distributions.get(interface.package)
    if not provider or not within(provider.version, interface.versions):
        return
    for name in names:
        for library in libraries_of(inspection.distributions[name]) if name != provider.name else ():
            with open_elf(library) as elf:
                span = elf.span(".rodata") if elf else (0, 0)
                if elf and elf.data.find(interface.old.encode(), *span) >= 0 > elf.data.find(
                    interface.new.encode(), *span
                ):
                    yield name, library


def excuse_for(failure: Failure, refused: str, inspection: Inspection) -> str | None:
    """What the import wants that a sound environment may well lack. None where the failure is a fault."""
    missing, said = failure.trace.missing, "\n".join(failure.trace.errors or failure.lines).lower()
    if missing:
        return _excuse_for_missing(failure, missing, inspection)
    if failure.status == _KILLED:
        return "more memory than is free"
    if wants := _excuse_in(said, inspection):
        return wants
    return refused if refused and not failure.lacking and "importerror" not in said else None


def _excuse_in(said: str, inspection: Inspection) -> str | None:
    for excuse in inspection.recipes.excuse.values():
        if any(message.lower() in said for message in excuse.messages):
            return excuse.wants
    if not has_working_gpu(inspection) and _ABOUT_A_GPU.search(re.sub(r"\S*[/\\]\S*", "", said)):
        return "a GPU"
    return None


def _excuse_for_missing(failure: Failure, missing: Missing, inspection: Inspection) -> str | None:
    if missing.kind in ("library", "symbol") and not failure.driver_wanted:
        return _excuse_for_name(missing.name, inspection)
    if missing.kind == "module" and not failure.lacking and _is_plugin_for(missing.name, failure, inspection):
        return f"{missing.name}, whose plugin it is"
    return None


def _excuse_for_name(name: str, inspection: Inspection) -> str | None:
    """For a library or a symbol."""
    return next((excuse.wants for excuse in inspection.recipes.excuse.values() if matches(name, excuse.missing)), None)


def _is_plugin_for(module: str, failure: Failure, inspection: Inspection) -> bool:
    """Whether an unasked package registers itself with this module, and does not require it."""
    dist, host = inspection.distributions[failure.chain[0]], module.partition(".")[0]
    file, needs = dist.info / "entry_points.txt", dist.requirements(inspection.prefix.python or "")
    if dist.name in asked_for(inspection) or normalise(host) in (normalise(need.name) for need in needs):
        return False
    return os.path.isfile(file) and f"[{host}".lower() in file.read_text(errors="replace").lower()
