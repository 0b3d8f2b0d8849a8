"""From what each of a wheel's binaries says to the facts of the wheel."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.catalog.survey import GpuLibrary, PtxVersion, load_signs
from gpuenv.facts.binary_evidence import Evidence, original_name
from gpuenv.model import archs
from gpuenv.model.builds import Line
from gpuenv.rules.code import PTX
from gpuenv.rules.gpu_libraries import line_told_by
from gpuenv.rules.wheel_facts import Code, WheelFacts
from gpuenv.toolchain.binaries import PTX_BACKEND
from gpuenv.versions import major_minor, major_of, numbers

_KERNEL_SOURCES = (".cu", ".hip")
_LOOSE_KERNELS = (".cubin", ".fatbin", ".hsaco", ".kpack", ".ptx")


def summarise(binaries: Sequence[Evidence], file_names: Collection[str], recipes: Recipes) -> WheelFacts:
    """The facts of a wheel with these binaries of its own, and these files in all."""
    sources = any(name.endswith(_KERNEL_SOURCES) for name in file_names)
    facts = WheelFacts(sources=("binaries",), kernel_sources=sources)
    backends = {backend for binary in binaries for backend in _backends(binary, recipes)}
    if not backends:
        return replace(facts, code=_code_without_backend(binaries, file_names))
    lines = _lines(binaries, recipes)
    links, opens = _needed_libraries(binaries, file_names)
    return replace(
        facts,
        code="gpu",
        backends=tuple(sorted(backends)),
        lines=lines or _lines_of_ptx(binaries),
        toolkit=_toolkit(binaries, lines),
        libraries=links,
        opens=opens,
        self_contained=bool(lines) and _needs_no_runtime(links, opens, recipes),
        targets=_targets(binaries),
        ptx_driver=_ptx_driver(binaries),
    )


def _stem(soname: str) -> str:
    return original_name(soname).partition(".so")[0]


def _library(soname: str) -> GpuLibrary:
    library = load_signs().library_of(original_name(soname))
    assert library, "evidence names GPU libraries alone"
    return library


def _backends(binary: Evidence, recipes: Recipes) -> set[str]:
    linked = {library.backend for library in map(_library, binary.links) if not library.general}
    lines = binary.bound_lines(recipes) | binary.opened_lines(recipes)
    return binary.target_backends | linked | {line.backend for line in lines}


def _code_without_backend(binaries: Sequence[Evidence], file_names: Collection[str]) -> Code:
    if any(map(_looks_for_a_gpu, binaries)) or any(name.endswith(_LOOSE_KERNELS) for name in file_names):
        return "maybe"
    if any(binary.interfaces for binary in binaries):
        return "opencl"
    return "none" if binaries else "pure"


def _looks_for_a_gpu(binary: Evidence) -> bool:
    return "maybe" in binary.interfaces or any(not _library(soname).general for soname in binary.opens)


def _lines(binaries: Sequence[Evidence], recipes: Recipes) -> tuple[Line, ...]:
    """Those that it links. Names that it opens count only without these, as they are often fallbacks."""
    lines = {line for binary in binaries for line in binary.bound_lines(recipes)}
    linked = {line.backend for line in lines}
    for binary in binaries:
        lines |= {line for line in binary.opened_lines(recipes) if line.backend not in linked}
    return tuple(sorted(lines, key=lambda line: (line.backend, line.major or 0)))


def _lines_of_ptx(binaries: Sequence[Evidence]) -> tuple[Line, ...]:
    """For a wheel that names no runtime: its kernels still need a driver of their compiler's line."""
    majors = sorted({major_of(entry.release) for entry in _ptx_versions(binaries)})
    return tuple(Line(PTX_BACKEND, major) for major in majors)


def _needs_no_runtime(links: Sequence[str], opens: Sequence[str], recipes: Recipes) -> bool:
    return not links and not any(line_told_by(soname, recipes) for soname in opens)


def _needed_libraries(
    binaries: Sequence[Evidence], file_names: Collection[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The libraries from elsewhere that it links, and those that it opens."""
    bundled = {_stem(name) for name in file_names if ".so" in name}
    links = _from_outside((soname for binary in binaries for soname in binary.links), bundled)
    opens = _from_outside((soname for binary in binaries for soname in binary.opens), bundled)
    return links, _worth_installing(opens, links)


def _from_outside(sonames: Iterable[str], bundled: Collection[str]) -> tuple[str, ...]:
    """Those that neither the wheel nor the driver holds."""
    return tuple(sorted({name for name in sonames if _stem(name) not in bundled and not _library(name).driver}))


def _worth_installing(opens: Sequence[str], links: Sequence[str]) -> tuple[str, ...]:
    """Without what is linked anyway, and without the bare name of a library that it also opens by version."""
    linked = {_stem(soname) for soname in links}
    versioned = {_stem(soname) for soname in opens if not soname.endswith(".so")}
    bare_twins = {f"{stem}.so" for stem in versioned}
    return tuple(name for name in opens if _stem(name) not in linked and name not in bare_twins)


def _targets(binaries: Sequence[Evidence]) -> tuple[str, ...]:
    found = {target for binary in binaries for target in binary.targets}
    ptx = {target for target in found if target.startswith(PTX)}
    return (*archs.oldest_first(found - ptx), *sorted(ptx, key=lambda target: (len(re.sub(r"\D", "", target)), target)))


def _ptx_versions(binaries: Sequence[Evidence]) -> list[PtxVersion]:
    """The entry of each version of PTX in the wheel. One newer than the table needs at least its last."""
    known = sorted(load_signs().ptx.items(), key=lambda item: numbers(item[0]))
    found = []
    for version in {version for binary in binaries for version in binary.ptx}:
        found += [entry for name, entry in known if numbers(name) <= numbers(version)][-1:]
    return found


def _toolkit(binaries: Sequence[Evidence], lines: Sequence[Line]) -> str:
    """The newest release of the wheel's one line that its runtime or its PTX shows."""
    majors = {line.major for line in lines if line.major}
    if len(majors) > 1:
        return ""
    shown = [binary.static_release for binary in binaries] + [entry.release for entry in _ptx_versions(binaries)]
    releases = [release for release in shown if release and (not majors or major_of(release) in majors)]
    return major_minor(max(releases, key=numbers, default=""))


def _ptx_driver(binaries: Sequence[Evidence]) -> str:
    """A wheel with PTX of several lines loads one of them, so the line that asks least decides."""
    by_line: dict[int, list[str]] = {}
    for entry in _ptx_versions(binaries):
        by_line.setdefault(major_of(entry.release), []).append(entry.driver)
    return min((max(drivers, key=numbers) for drivers in by_line.values()), key=numbers, default="")
