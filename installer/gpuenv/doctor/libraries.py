"""Libraries that win over the environment's own, and a C++ library that is too old for them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.loader import entry_points, library_folders
from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection, only_on
from gpuenv.facts.reports import DROP_REMEDY
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.toolchain.elf import open_elf
from gpuenv.toolchain.loader import trace
from gpuenv.versions import numbers


def _own_libraries(inspection: Inspection) -> dict[str, Path]:
    general = inspection.recipes.names("general-libraries")
    files = (file for folder in library_folders(inspection) for file in folder.glob("lib*.so*"))
    return {file.name: file for file in files if not matches(file.name, general)}


def preloading(inspection: Inspection) -> Iterator[Problem]:
    """A preloaded library that stands in for a wheel's."""
    preloads = [(entry, word) for entry in inspection.entries("LD_PRELOAD") for word in entry.split()]
    own = _own_libraries(inspection) if preloads else {}
    for entry, word in preloads:
        # libnccl.so.2.18.1 is loaded as libnccl.so.2.
        twin = next((file for name, file in own.items() if f"{Path(word).name}.".startswith(f"{name}.")), None)
        if twin and _differs(Path(word), twin):
            problem = _shadowed(inspection, "LD_PRELOAD", entry, [f"{word} is loaded in place of {twin}"])
            yield problem if word == entry else replace(problem, repair=None, remedy=f"Take {word} out of LD_PRELOAD.")


def shadowing(inspection: Inspection) -> Iterator[Problem]:
    """Dropping one entry of the library path can uncover the next, so the loader is asked until the wheels win."""
    remaining = inspection.entries("LD_LIBRARY_PATH")
    if not remaining:
        return
    own = _own_libraries(inspection)
    rivals = {entry: _rivals_in(entry, own) for entry in remaining}
    while winners := _winners(inspection, {entry: rivals[entry] for entry in remaining}, own):
        for entry, names in winners.items():
            seen = [f"{Path(entry, name)} is loaded in place of {own[name]}" for name in names[:3]]
            yield _shadowed(inspection, "LD_LIBRARY_PATH", entry, seen)
            remaining.remove(entry)


def _rivals_in(folder: str, own: Mapping[str, Path]) -> list[str]:
    """The libraries of which this folder has another build than the environment."""
    return [name for name in sorted(own) if _differs(Path(folder, name), own[name])]


def _winners(inspection: Inspection, rivals: Mapping[str, list[str]], own: Mapping[str, Path]) -> dict[str, list[str]]:
    """The rivals that are really loaded, by folder, when these folders are the library path."""
    if not any(rivals.values()):
        return {}
    loaded, opened = trace(entry_points(inspection), rivals).loaded, _opened_by_name(own, inspection.recipes)
    winners = {}
    for entry, names in rivals.items():
        if winning := [name for name in names if name in opened or Path(entry, name) in loaded]:
            winners[entry] = winning
    return winners


def _opened_by_name(own: Mapping[str, Path], recipes: Recipes) -> set[str]:
    """A dispatcher opens its parts itself, which no trace shows. With a DT_RUNPATH, the variable wins there."""
    opened: set[str] = set()
    for entry in recipes.libraries.values():
        for stem in entry.dispatchers:
            if any(_has_runpath(file) for name, file in own.items() if name.startswith(f"{stem}.so")):
                opened.update(name for name in own if name.startswith(f"{stem}_"))
    return opened


def _has_runpath(library: Path) -> bool:
    with open_elf(library) as elf:
        return bool(elf and elf.has_runpath())


def _shadowed(inspection: Inspection, name: str, entry: str, seen: list[str]) -> Problem:
    summary, evidence = f"{entry} shadows the environment's GPU libraries", (*seen, inspection.setting(name))
    return Problem("library-shadowed", "error", summary, evidence, DROP_REMEDY, Repair(drops=((name, entry),)))


def _differs(rival: Path, own: Path) -> bool:
    """The size and both ends tell two builds apart without reading half a gigabyte."""
    if not rival.is_file():
        return False
    return rival.stat().st_size != own.stat().st_size or _ends(rival) != _ends(own)


def _ends(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as stream:
        head = stream.read(1 << 20)
        stream.seek(max(path.stat().st_size - (1 << 20), 0))
        return head, stream.read()


def conda_libstdcxx(inspection: Inspection) -> Iterator[Problem]:
    """conda's C++ library wins over the system's, and may be older than a wheel needs."""
    library = inspection.prefix.path / "lib/libstdc++.so.6"
    if inspection.prefix.kind != "conda" or not (offered := _cxx_versions(library)):
        return
    missing = {user: _cxx_versions(user, linking=library.name) - offered for user in _gpu_libraries(inspection)}
    lacking = {user: max(versions, key=_cxx_order) for user, versions in missing.items() if versions}
    if not lacking:
        return
    evidence = tuple(f"{user} needs {version}, which {library} lacks" for user, version in lacking.items())[:3]
    repair = Repair(conda=(f"libstdcxx-ng>={_gcc_with(max(lacking.values(), key=_cxx_order), inspection.recipes)}",))
    summary = "conda's libstdc++ is older than a GPU library needs"
    yield Problem("libstdcxx-too-old", "error", summary, evidence, f"{BY_FIX} to upgrade it through conda.", repair)


def _gpu_libraries(inspection: Inspection) -> Iterator[Path]:
    for folder in library_folders(inspection):
        yield from folder.glob("lib*.so*")
    if triton := inspection.distributions.get("triton"):
        yield from libraries_of(triton)
    for extension in inspection.extensions.values():
        if extension.has_gpu_code or extension.linking(FRAMEWORK.library_names):
            yield from (library.path for library in extension.libraries)
    yield from _toolkits_runtime(inspection)


def _toolkits_runtime(inspection: Inspection) -> Iterator[Path]:
    toolkit = inspection.toolkit
    if not toolkit or "lib" not in toolkit.parts:
        return
    folder = Path(inspection.system.locate(toolkit.parts["lib"]))
    for stem in inspection.recipes.libraries[toolkit.backend].runtime:
        yield from folder.glob(f"{stem}.so.[0-9]")


def _cxx_versions(path: Path, linking: str = "") -> set[str]:
    with open_elf(path) as elf:
        names = elf.names() if elf and (not linking or linking in elf.needed()) else b""
    return {found.decode() for found in re.findall(rb"GLIBCXX_3\.4\.\d+|CXXABI_1\.3\.\d+", names)}


def _cxx_order(version: str) -> tuple[bool, tuple[int, ...]]:
    return version.startswith("GLIBCXX"), numbers(version.partition("_")[2])


def _gcc_with(version: str, recipes: Recipes) -> int:
    """GLIBCXX_3.4.N came with libstdc++.so.6.0.N."""
    is_glibcxx, wanted = _cxx_order(version)
    enough = [int(major) for major, gcc in recipes.gcc.items() if is_glibcxx and numbers(gcc.libstdcxx)[2] >= wanted[2]]
    return min(enough, default=max(map(int, recipes.gcc)))


CHECKS = only_on(LINUX, preloading, shadowing, conda_libstdcxx)
