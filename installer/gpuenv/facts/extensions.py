"""What each distribution's compiled libraries were built for, read from the binaries."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import Distribution, matches, source_folder
from gpuenv.model.builds import Line
from gpuenv.platform import PLATFORM
from gpuenv.platform.layouts import WINDOWS
from gpuenv.rules.lines import line_of_library
from gpuenv.toolchain.binaries import embedded_targets
from gpuenv.toolchain.elf import open_elf
from gpuenv.toolchain.pe import open_pe

_LIBRARY = re.compile(r"\.(so(\.\d+)*|dll|pyd)$")


class Library(NamedTuple):
    path: Path
    needed: tuple[str, ...]
    targets: tuple[str, ...]

    @property
    def name(self) -> str:
        """As others' lists of what they need spell it."""
        return self.path.name.lower() if self.path.suffix == ".dll" else self.path.name

    @property
    def is_module(self) -> bool:
        """Whether it is named as Python's extension modules are."""
        if self.path.suffix in (".dll", ".pyd"):
            return self.path.suffix == ".pyd"
        return not self.name.startswith("lib") or bool(re.search(r"\.(cpython-|abi3)", self.name))


@dataclass(frozen=True)
class Extension:
    dist: Distribution
    libraries: tuple[Library, ...]
    runtimes: Mapping[str, Line]
    """The GPU runtime libraries that it loads, such as libcudart.so.12."""

    @property
    def targets(self) -> list[str]:
        return sorted({target for library in self.libraries for target in library.targets})

    @property
    def has_gpu_code(self) -> bool:
        """Whether it holds kernels or links a GPU runtime."""
        return bool(self.runtimes or self.targets)

    @property
    def file_names(self) -> set[str]:
        return {library.name for library in self.libraries}

    def linking(self, patterns: Collection[str]) -> list[Library]:
        """Its libraries that need one of these from another package."""
        own = self.file_names
        return [lib for lib in self.libraries if any(matches(n, patterns) and n not in own for n in lib.needed)]


def libraries_of(dist: Distribution) -> list[Path]:
    """A distribution's shared libraries, those of an editable install included."""
    suffixes = (".dll", ".pyd") if is_on_windows(dist) else (".so",)
    files = [file for suffix in suffixes for file in dist.files(suffix) if _LIBRARY.search(file.name)]
    if (source := source_folder(dist)) and source[1]:
        patterns = (f"{folders}*{suffix}" for suffix in suffixes for folders in ("", "[!.]*/", "[!.]*/*/"))
        files += [file for pattern in patterns for file in source[0].glob(pattern)]
    return files


def is_on_windows(dist: Distribution) -> bool:
    """Whether it lies in an environment of Windows. A wheel may hold the libraries of several systems."""
    return PLATFORM.LAYOUT is WINDOWS or dist.info.parent.match(WINDOWS.site_pattern)


def read_extension(dist: Distribution, recipes: Recipes) -> Extension:
    """Libraries that are missing or damaged are left out."""
    libraries, open_binary = [], open_pe if is_on_windows(dist) else open_elf
    for path in libraries_of(dist):
        with open_binary(path) as binary:
            if binary:
                libraries.append(Library(path, tuple(binary.needed()), embedded_targets(binary)))
    needed = {name for library in libraries for name in library.needed}
    runtimes = {name: line for name in sorted(needed) if (line := line_of_library(name, recipes))}
    return Extension(dist, tuple(libraries), runtimes)


def run_path_of(library: Path) -> list[Path]:
    """The folders in which the loader looks for what this library links."""
    with open_elf(library) as elf:
        written = elf.run_path() if elf else []
    return [Path(re.sub(r"\$ORIGIN|\$\{ORIGIN\}", lambda _: str(library.parent), folder)) for folder in written]


def wheel_library_folders(site: Path, recipes: Recipes) -> list[Path]:
    """Where the vendors' wheels have put libraries."""
    return [
        folder for entry in recipes.libraries.values() for name in entry.folders for folder in sorted(site.glob(name))
    ]


def loaded_at_import(extension: Extension) -> list[Library]:
    """A package's extension modules, and its own libraries that those link. The rest may never be loaded."""
    by_name = {library.name: library for library in extension.libraries}
    pending = [name for name, library in by_name.items() if library.is_module]
    reached: dict[str, Library] = {}
    while pending:
        if (name := pending.pop()) in by_name and name not in reached:
            reached[name] = by_name[name]
            pending += by_name[name].needed
    return list(reached.values())


def is_built_here(dist: Distribution) -> bool:
    """Whether it was compiled from a source, going by its origin or its wheel's bare platform tag."""
    wheel = dist.info / "WHEEL"
    bare = wheel.exists() and re.search(rb"(?m)^Tag: \S+-linux_", wheel.read_bytes())
    return bool(source_folder(dist) or (bare and "+" not in dist.version))
