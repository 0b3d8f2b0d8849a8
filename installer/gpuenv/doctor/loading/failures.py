"""What a failed import or command says: who raised it, and whose part was missing."""

import re
import signal
from dataclasses import dataclass, replace
from pathlib import Path

from gpuenv.backends import backend_named
from gpuenv.doctor.dlls.search import Gap, search_in
from gpuenv.doctor.loader import library_folders
from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.probes import Probe
from gpuenv.doctor.loading.runner import Result
from gpuenv.doctor.loading.suspects import outgrown_binaries
from gpuenv.doctor.loading.tracebacks import Missing, Trace, read_trace
from gpuenv.environment.distributions import normalise
from gpuenv.facts.inspection import Inspection
from gpuenv.platform import PLATFORM

_REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*) ?(?:[<>]=?|[=~]=) ?\d")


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
    is_from_a_log: bool = False
    """Only the import that the user's log shows has brought it out."""
    quoted: str | None = None
    """The package whose own statement the probe repeats. The probe tells nothing of its other releases."""

    @property
    def raiser(self) -> str | None:
        return self.chain[-1] if self.chain else None

    @property
    def involved(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (*self.chain, self.lacking))))

    @property
    def triable(self) -> tuple[str, ...]:
        """Those involved whose other releases a trial can judge."""
        return tuple(name for name in self.involved if name != self.quoted)

    @property
    def absent_module(self) -> str | None:
        """The module that it missed, if no installed package has any part of it."""
        missing = self.trace.missing
        return missing.name if missing and missing.kind == "module" and not self.lacking else None

    @property
    def lines(self) -> tuple[str, ...]:
        """Its real last lines, and the signal that ended it."""
        said = self.trace.last_lines
        if self.status < 0:
            how = "was killed by a signal" if -self.status < signal.NSIG else "crashed"
            return (*said, f"it {how}: {PLATFORM.describe_crash(self.status)}")
        if said[-1:] == ("AssertionError",) and self.trace.frames and self.trace.frames[-1].source:
            return (*said[:-1], f"AssertionError in `{self.trace.frames[-1].source}`")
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
    if trace.missing:
        return _with_outgrown_driver(failure, trace.missing, inspection)
    return _with_outgrown_binary(replace(failure, lacking=_required_in_the_message(failure, inspection)), inspection)


def _required_in_the_message(failure: Failure, inspection: Inspection) -> str | None:
    """Packages that check their neighbours' versions say what they want, as in "requires `accelerate>=0.26`"."""
    named = map(normalise, _REQUIREMENT.findall("\n".join(failure.trace.errors)))
    return next((name for name in named if name in inspection.distributions and name != failure.raiser), None)


def _with_outgrown_driver(failure: Failure, missing: Missing, inspection: Inspection) -> Failure:
    if missing.kind != "symbol" or not inspection.backend:
        return failure
    misfit = backend_named(inspection.backend).drivers.too_new(missing.name, Path(missing.place), inspection)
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
