"""Packages that were built for another torch or another runtime."""

import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuenv.environment.conda_records import owner_of
from gpuenv.environment.distributions import Distribution, allows, matches, normalise, source_folder
from gpuenv.facts.extensions import Extension, Library, wheel_library_folders
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import has_source, rebuild_command
from gpuenv.frameworks.torch.installed import FAMILY
from gpuenv.model.builds import InstalledBuild
from gpuenv.model.problem import BY_FIX, Problem, Repair, Severity
from gpuenv.model.vendors import CPU
from gpuenv.rules.lines import line_of
from gpuenv.rules.pins import pin_of
from gpuenv.toolchain.elf import open_elf
from gpuenv.toolchain.pe import exports_of, imports_of
from gpuenv.versions import major_minor, major_of
from gpuenv.wording import counted

_DLL_NAMES = ("torch.dll", "torch_*.dll", "c10.dll", "c10_*.dll")
LIBRARY_NAMES = ("libtorch.so", "libtorch_*.so", "libc10.so", "libc10_*.so", *_DLL_NAMES)
_SYMBOL = re.compile(r"_ZNK?(3c10|2at|5torch|6caffe2)")


def companions(inspection: Inspection) -> Iterator[Problem]:
    """Each package whose metadata, build tag or binaries do not go with the installed torch."""
    torch = inspection.installed
    if not torch:
        return
    tied = _tied_to_torch(inspection)
    for name in sorted(tied | inspection.situation.demands.keys()):
        dist = inspection.distributions[name]
        evidence = [*_unmet(inspection, dist, torch), *_other_build(dist, torch), *_out_of_step(inspection, dist)]
        if name in tied and (extension := inspection.extensions.get(name)):
            evidence += [*_other_runtime(inspection, extension, torch), *_missing_symbols(inspection, extension)]
            evidence += _missing_functions(inspection, extension)
        if evidence:
            yield _mismatch(inspection, dist, torch, evidence, "error" if name in tied else "warning")


def _tied_to_torch(inspection: Inspection) -> set[str]:
    """The packages that are built against one torch, as the recipes or their own libraries show."""
    listed = {dist.name for dist in inspection.named("torch-companions")} - {"torch"}
    return listed | {name for name, extension in inspection.extensions.items() if extension.linking(LIBRARY_NAMES)}


def _mismatch(
    inspection: Inspection, dist: Distribution, torch: InstalledBuild, evidence: list[str], severity: Severity
) -> Problem:
    repair = _matching_release(inspection, dist.name) or _other_variant(inspection, dist)
    remedy = f"{BY_FIX} to install the release that matches." if repair else _advice(inspection, dist, torch)
    summary, clues = f"{dist.name} {dist.version} does not match {torch}", _clues(evidence)
    return Problem("companion-mismatch", severity, summary, tuple(evidence), remedy, repair, (dist.name,), clues)


def _clues(evidence: Iterable[str]) -> tuple[str, ...]:
    return tuple(re.findall(r"_Z\w+|lib[\w-]+\.so[.\d]*|\?[\w?@$]+", " ".join(evidence)))


def _other_variant(inspection: Inspection, dist: Distribution) -> Repair | None:
    """A published build of a package that the recipes know can be replaced by another variant."""
    name = inspection.recipes.packages_by_name.get(dist.name, ("",))[0]
    if not name or source_folder(dist) or inspection.environment.conda_owns(dist.name):
        return None
    return Repair(packages=(name,), replace=(dist.name,))


def _advice(inspection: Inspection, dist: Distribution, torch: InstalledBuild) -> str:
    if dist.name in inspection.situation.demands and dist.name not in inspection.extensions:
        return (
            "Install a release that accepts this torch, or name both in `gpuenv "
            "install`, which takes a torch that fits."
        )
    if not has_source(dist, inspection.recipes):
        return f"Install the release of {dist.name} that is built for {torch}."
    return f"Install its build for {torch}, or in the activated environment {rebuild_command(dist)}."


def _matching_release(inspection: Inspection, name: str) -> Repair | None:
    build, environment = inspection.known_build, inspection.environment
    if name in FAMILY and environment.conda_owns("torch"):
        owner = owner_of(environment.distributions["torch"].info, inspection.prefix.path, environment.conda_packages)
        return Repair(replace=(name,), conda=(name, owner.spec)) if owner and owner.from_conda_forge else None
    if not build or name not in build.companions:
        return None
    pin = pin_of(build, name, inspection.targets, mirrored=bool(inspection.situation.goal.remembered.index_url))
    if pin.from_vendor:
        return Repair(replace=(name,), vendor=(pin.requirement,))
    return Repair(replace=(name,), pypi=(pin.requirement, f"torch=={build.release}"))


def _unmet(inspection: Inspection, dist: Distribution, torch: InstalledBuild) -> Iterator[str]:
    recorded = inspection.distributions.get("torch", torch).version
    for need in dist.requirements(inspection.prefix.python or "", starting="torch"):
        if normalise(need.name) == "torch" and not allows(need, recorded) and not allows(need, torch.version):
            yield f"it requires torch{need.specifier}"


def _tag_of(dist: Distribution) -> str:
    """PyPI's torchvision and torchaudio keep their tag out of the metadata."""
    file = dist.info.parent / dist.name / "version.py"
    text = file.read_text(errors="replace") if dist.name in FAMILY and file.exists() else ""
    stated = re.search(r"__version__.*\+([\w.]+)", text)
    return stated[1] if stated else dist.version.partition("+")[2]


def _other_build(dist: Distribution, torch: InstalledBuild) -> Iterator[str]:
    tag = _tag_of(dist)
    if (made_for := re.search(r"torch\.?(\d+\.\d+)", tag)) and made_for[1] != major_minor(torch.release):
        yield f"its build tag says torch {made_for[1]}"
    backend = re.match(r"cu\d\d|rocm|xpu|cpu", tag)
    own = f"cu{major_of(torch.runtime)}" if torch.backend == "cuda" else torch.backend
    # A GPU build of a companion runs beside a CPU torch only if it loads, which the binaries tell.
    if backend and backend[0] != own and (torch.backend != CPU or dist.name in FAMILY):
        yield f"it is a {tag} build"


def _out_of_step(inspection: Inspection, dist: Distribution) -> Iterator[str]:
    """While it moved in step with torch, torchaudio had to match it; a later one does not say so."""
    build = inspection.known_build
    expected = build.companions.get(dist.name) if build else None
    if not build or not expected or "Requires-Dist: torch" in dist.header:
        return
    if major_minor(build.release) == major_minor(expected) != major_minor(dist.version):
        yield f"torch {build.release} goes with {dist.name} {expected}"


def _other_runtime(inspection: Inspection, extension: Extension, torch: InstalledBuild) -> Iterator[str]:
    own = line_of(torch.backend, torch.runtime, inspection.recipes)
    loaded = any(_is_for_this_torch(library.path, inspection) for library in extension.libraries)
    if not loaded or not extension.runtimes or own in extension.runtimes.values():
        return
    needs = f"it needs {', '.join(extension.runtimes)}, and torch loads"
    if torch.backend == CPU:
        # A package with builds for many runtimes, as bitsandbytes has, has one for the CPU too.
        if extension.linking(LIBRARY_NAMES):
            yield f"{needs} no GPU runtime"
        return
    if not _has_its_runtime_in_a_wheel(inspection, extension, own.backend):
        yield f"{needs} {own}"


def _has_its_runtime_in_a_wheel(inspection: Inspection, extension: Extension, backend: str) -> bool:
    folders = wheel_library_folders(extension.dist.info.parent, inspection.recipes)
    libraries = [name for name, line in extension.runtimes.items() if line.backend == backend]
    return any((folder / name).exists() for folder in folders for name in libraries)


def _missing_symbols(inspection: Inspection, extension: Extension) -> Iterator[str]:
    linking = [library for library in extension.linking(LIBRARY_NAMES) if _is_for_this_torch(library.path, inspection)]
    wanted = _symbols_wanted_of_torch(linking)
    if not wanted or not (offered := _torch_symbols(inspection)):
        return
    if missing := sorted(name for name in wanted if name.encode() not in offered):
        yield f"it needs {counted(len(missing), 'symbol')} that this torch lacks, such as {missing[0][:120]}"


def _missing_functions(inspection: Inspection, extension: Extension) -> Iterator[str]:
    """A DLL says from which of torch's DLLs it takes each function. Its parts for a GPU may be optional."""
    assert inspection.site
    folder, own = inspection.site / "torch/lib", extension.file_names
    linking = [library for library in extension.linking(_DLL_NAMES) if _is_for_this_torch(library.path, inspection)]
    absent = []
    for library in linking:
        wanted = {dll: names for dll, names in imports_of(library.path).items() if matches(dll, _DLL_NAMES)}
        absent.append([dll for dll in wanted if dll not in own and not (folder / dll).exists()])
        for dll in wanted.keys() - own:
            offered = _exports(folder / dll, inspection)
            if offered is not None and (missing := sorted(set(wanted[dll]) - offered)):
                count = counted(len(missing), "function")
                yield f"{library.path.name} needs {count} that this torch's {dll} lacks, such as {missing[0][:120]}"
    if absent and all(absent):
        yield f"{linking[0].path.name} needs {absent[0][0]}, which this torch does not have"


@functools.lru_cache(maxsize=8)
def _exports(dll: Path, inspection: Inspection) -> frozenset[str] | None:
    """Remembered for one inspection, since a repair replaces the file."""
    return exports_of(dll)


def _symbols_wanted_of_torch(libraries: list[Library]) -> set[str]:
    wanted: set[str] = set()
    defined: set[str] = set()  # A package may itself define names in torch's namespaces.
    for library in libraries:
        with open_elf(library.path) as elf:
            if not elf:
                continue
            undefined = set(elf.undefined())
            wanted.update(filter(_SYMBOL.match, undefined))
            if len(libraries) > 1:
                defined |= set(elf.names().decode(errors="replace").split("\0")) - undefined
    return wanted - defined


def _is_for_this_torch(path: Path, inspection: Inspection) -> bool:
    """Some wheels hold a library for each release of torch, and load only the one that is named after it."""
    assert inspection.installed
    named = re.search(r"(?:torch|pt)[_.-]?(2)[_.]?(\d{1,2})(?!\d)", "/".join(path.parts[-3:]))
    return not named or f"{named[1]}.{named[2]}" == major_minor(inspection.installed.release)


@functools.lru_cache(maxsize=1)
def _torch_symbols(inspection: Inspection) -> set[bytes]:
    assert inspection.site
    names: set[bytes] = set()
    for folder in (inspection.site / "torch/lib", inspection.prefix.path / "lib"):
        for library in (file for pattern in LIBRARY_NAMES for file in folder.glob(pattern)):
            with open_elf(library) as elf:
                names.update(elf.names().split(b"\0") if elf else ())
    return names
