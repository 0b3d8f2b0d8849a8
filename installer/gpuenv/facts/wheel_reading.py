"""Read a wheel's facts from its binaries, packed or installed. Nothing in it is run."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path, PurePosixPath

from gpuenv.catalog.recipes import Recipes
from gpuenv.catalog.survey import load_signs
from gpuenv.environment.distributions import Distribution
from gpuenv.errors import GpuenvError
from gpuenv.facts.binary_evidence import Evidence, original_name, read_evidence
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.framework_links import with_framework
from gpuenv.facts.wheel_summary import summarise
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.toolchain.elf import open_elf

_ELF_MAGIC = b"\x7fELF"
_FIRST_TRUE_YEAR = 2021
"""Reproducible builds stamp their files with a fixed day, which is 1980, 2016 or 2020 by the tool."""


def read_wheel(wheel: Path, recipes: Recipes) -> WheelFacts:
    """The facts of a .whl file. Its binaries are unpacked one at a time."""
    try:
        with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as scratch:
            members = [member for member in archive.infolist() if not member.is_dir()]
            names = {PurePosixPath(member.filename).name for member in members}
            binaries = _evidence(_unpacked(archive, members, Path(scratch, "binary")), recipes)
            return _facts(binaries, names, _metadata(archive), _day_built(members), recipes)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise GpuenvError(f"{wheel.name} is not a readable wheel: {error}", "Download it again.") from None


def read_distribution(dist: Distribution, recipes: Recipes, built: date | None = None) -> WheelFacts:
    """The facts of an unpacked or installed wheel. Its files do not tell the day on which it was `built`."""
    files = dict.fromkeys([*dist.files(), *libraries_of(dist)])
    binaries = _evidence((file for file in files if _may_be_own_binary(file.name)), recipes)
    facts = _facts(binaries, {file.name for file in files}, dist.header, built, recipes)
    if facts.code in ("none", "pure") and (not files or not all(file.exists() for file in libraries_of(dist))):
        return replace(facts, code="unknown")
    return facts


def _facts(
    binaries: Sequence[Evidence], names: Collection[str], metadata: str, built: date | None, recipes: Recipes
) -> WheelFacts:
    facts = summarise(binaries, names, recipes)
    if _holds_framework(names):
        return facts
    facts = with_framework(facts, binaries, metadata, built)
    # An extension shares memory and streams with the framework, so it cannot have a runtime to itself.
    return replace(facts, self_contained=facts.self_contained and not facts.extends)


def _holds_framework(names: Collection[str]) -> bool:
    """Whether the wheel brings the main library of a framework, and so needs none installed."""
    return any(f"{entry.libraries[0]}.so" in names for entry in load_signs().framework.values())


def _may_be_own_binary(name: str) -> bool:
    """A library or a program. A vendor's library is left out: its many targets would hide the wheel's own."""
    if load_signs().library_of(original_name(name)):
        return False
    return "." not in name or name.endswith((".so", ".bin")) or ".so." in name


def _evidence(files: Iterable[Path], recipes: Recipes) -> list[Evidence]:
    found = []
    for file in files:
        with open_elf(file) as elf:
            if elf:
                found.append(read_evidence(elf, recipes))
    return found


def _unpacked(archive: zipfile.ZipFile, members: Iterable[zipfile.ZipInfo], target: Path) -> Iterator[Path]:
    """Put each ELF member at `target` in turn."""
    for member in members:
        if not _may_be_own_binary(PurePosixPath(member.filename).name):
            continue
        with archive.open(member) as packed:
            if packed.read(len(_ELF_MAGIC)) != _ELF_MAGIC:
                continue
            with target.open("wb") as unpacked:
                unpacked.write(_ELF_MAGIC)
                shutil.copyfileobj(packed, unpacked, 1 << 20)
        yield target


def _metadata(archive: zipfile.ZipFile) -> str:
    for name in archive.namelist():
        if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
            return archive.read(name).decode(errors="replace").replace("\r\n", "\n").partition("\n\n")[0]
    return ""


def _day_built(members: Iterable[zipfile.ZipInfo]) -> date | None:
    year, month, day = max((member.date_time[:3] for member in members), default=(0, 0, 0))
    try:
        return date(year, month, day) if year >= _FIRST_TRUE_YEAR else None
    except ValueError:
        return None
