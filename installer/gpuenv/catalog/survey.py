"""The files under recipes/survey. Only a command that judges a wheel reads them, and only those that it needs."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal

from gpuenv.catalog.entries import Entry
from gpuenv.catalog.sections import Catalog, RecipeFile, Section
from gpuenv.model.vendors import BackendName
from gpuenv.textfiles import read_toml


@dataclass(frozen=True, kw_only=True)
class GpuLibrary(Entry):
    backend: BackendName
    parts: tuple[str, ...] = ()
    driver: bool = False
    general: bool = False
    wheels: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Interface(Entry):
    name: str
    code: Literal["opencl", "maybe"]


@dataclass(frozen=True, kw_only=True)
class PtxVersion(Entry):
    release: str
    driver: str


@dataclass(frozen=True, kw_only=True)
class GenericTarget(Entry):
    chips: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class LinkedFramework(Entry):
    libraries: tuple[str, ...]
    namespaces: tuple[str, ...]
    symbols: dict[str, str]
    released: dict[str, str]


class Signs(Catalog):
    """What the names and numbers in a binary mean. signs.toml explains the keys."""

    library = Section(GpuLibrary)
    interface = Section(Interface)
    ptx = Section(PtxVersion)
    generic_target = Section(GenericTarget)
    framework = Section(LinkedFramework)

    def library_of(self, soname: str) -> GpuLibrary | None:
        """The entry of a GPU library or of one of its parts. None for any other library."""
        stem = soname.partition(".so")[0]
        for name, library in self.library.items():
            if stem == name or any(fnmatchcase(stem, part) for part in library.parts):
                return library
        return None


def survey_folder() -> Path:
    """A wheel of gpuenv holds the folder inside the package, and a checkout beside the other recipes."""
    package = Path(__file__).resolve().parents[1]
    shipped = package / "survey"
    return shipped if shipped.is_dir() else package.parents[1] / "recipes/survey"


def survey_file(name: str) -> RecipeFile:
    """One of the folder's tables."""
    return RecipeFile(name, read_toml(survey_folder() / name))


@cache
def load_signs() -> Signs:
    return Signs([survey_file("signs.toml")])
