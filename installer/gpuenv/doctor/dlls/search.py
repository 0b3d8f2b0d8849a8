"""What Windows' loader would find for a DLL, as far as files can tell.

A package adds folders to the search as it starts, and a DLL that is loaded already serves whoever names it. So any copy
in the environment may be the one, and a gap is reported only if no copy would do.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from gpuenv.activation.hook import HOOK_FILE
from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import libraries_of, wheel_library_folders
from gpuenv.facts.inspection import Inspection
from gpuenv.toolchain.pe import exports_of, imports_of

_NO_FILES = ("api-ms-*", "ext-ms-*", "python3*.dll")
"""Windows' API sets, which the loader maps to other DLLs, and the Python that is running."""


class Gap(NamedTuple):
    importer: Path
    dll: str
    functions: tuple[str, ...] = ()
    """Those that `found` lacks. With none, the DLL itself is not found."""
    found: Path | None = None

    @property
    def cause(self) -> str:
        """The name of what is missing."""
        return self.functions[0] if self.functions else self.dll

    def __str__(self) -> str:
        if self.functions:
            more = f" and {len(self.functions) - 1} more functions" if self.functions[1:] else ""
            return f"{self.importer} needs {self.functions[0][:120]}{more}, which {self.found} lacks"
        if self.found:
            return f"{self.importer} needs {self.dll}, which lies in {self.found.parent}, where Python does not look"
        return f"{self.importer} needs {self.dll}, which is in neither the environment nor Windows"


@functools.lru_cache(maxsize=1)
def search_in(inspection: Inspection) -> "Search":
    return Search(inspection)


class Search:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection = inspection
        self.owners = {file: name for name, dist in inspection.distributions.items() for file in libraries_of(dist)}
        self.imports, self._exports = functools.cache(imports_of), functools.cache(exports_of)
        self._files_in = functools.cache(_files_in)
        self._listed: dict[str, list[Path]] = {}
        for file in self.owners:
            self._listed.setdefault(file.name.lower(), []).append(file)

    @functools.cached_property
    def usual_folders(self) -> list[Path]:
        """That of the real python.exe, and then Windows' own."""
        return [_pythons_home(self._inspection), *self._inspection.system.library_folders()]

    @functools.cached_property
    def added_folders(self) -> list[Path]:
        """What the start-up hook adds."""
        inspection, site = self._inspection, self._inspection.prefix.site
        if not inspection.state or not site or not (site / HOOK_FILE).exists():
            return []
        wheels = (folder for folder in wheel_library_folders(site, inspection.recipes) if folder.name != "lib")
        return [*map(Path, inspection.state.activation.prepends.get("PATH", ())), *wheels]

    @functools.cached_property
    def _further_folders(self) -> list[Path]:
        """What packages often add, and what a library that opens another by name searches."""
        prefix = self._inspection.prefix.path
        libraries = (home / "Library/bin" for home in (prefix, self.usual_folders[0]))
        return [prefix, prefix / "bin", *libraries, *self.added_folders, *map(Path, self._inspection.entries("PATH"))]

    def lying_in(self, folders: Iterable[Path], name: str) -> list[Path]:
        return [file for folder in folders if (file := self._files_in(folder).get(name.lower()))]

    def listed(self, name: str) -> list[Path]:
        """The files of this name that distributions list, whether or not they are still there."""
        return self._listed.get(name.lower(), [])

    def copies(self, name: str, importer: Path | None = None) -> list[Path]:
        """Every file that could serve, in the order of likelihood."""
        if beside := self.lying_in([importer.parent] if importer else [], name):
            return beside
        own = [file for file in self.listed(name) if file.exists()]
        outside = self.lying_in([*self.usual_folders, *self._further_folders], name)
        if matches(name, self._inspection.recipes.names("vc-runtime")):  # Nobody finds another package's own copy.
            own = [file for file in own if importer and self.owners[file] == self.owners.get(importer)]
            outside = outside[:1]
        return list(dict.fromkeys((*own, *outside)))

    def gaps(self, libraries: Iterable[Path], has_failed: bool = False) -> list[Gap]:
        """Those of the libraries and all that they load. Where loading has failed, also the ones that are likely."""
        pending = list(libraries)
        gaps: list[Gap] = []
        seen = set(pending)
        for importer in pending:
            for name, functions in self.imports(importer).items():
                if matches(name, _NO_FILES):
                    continue
                copies = self.copies(name, importer)
                gaps += self._judged(Gap(importer, name, tuple(functions)), copies, has_failed)
                if len(copies) == 1 and copies[0] in self.owners and copies[0] not in seen:
                    seen.add(copies[0])
                    pending.append(copies[0])
        return gaps

    def behind_failure(self, unloaded: str, packages: Sequence[str]) -> list[Gap]:
        """The gaps of the file or extension module that did not load. It is the last package's, if several have one."""
        name = PureWindowsPath(unloaded).name.lower()
        is_file = "." in name
        files = self.listed(name) if is_file else [file for file in self.owners if _is_module(file, name)]
        for package in (*reversed(packages), None):
            if own := [file for file in files if package in (None, self.owners[file]) and file.exists()]:
                return self.gaps(own) or self.gaps(own, has_failed=True)
        if not is_file:
            return []
        # It may have been asked for by its bare name.
        copies = self.copies(name)
        if copies and self._is_searched(copies[0], self._inspection.prefix.interpreter):
            return self.gaps(copies[:1], has_failed=True)
        return [Gap(self._inspection.prefix.interpreter, name, found=next(iter(copies), None))]

    def _judged(self, need: Gap, copies: list[Path], has_failed: bool) -> Iterator[Gap]:
        if not copies:
            yield need._replace(functions=())
            return
        lacking = [gap for copy in copies if (gap := self._lacking(need, copy))]
        if lacking and (has_failed or len(lacking) == len(copies)):
            yield lacking[0]
        elif has_failed and not any(self._is_searched(copy, need.importer) for copy in copies):
            yield need._replace(functions=(), found=copies[0])

    def _lacking(self, need: Gap, copy: Path) -> Gap | None:
        """Windows' own DLLs are taken to be complete."""
        is_windows_own = copy.parent in self.usual_folders[1:]
        if is_windows_own and not matches(need.dll, self._inspection.recipes.names("vc-runtime")):
            return None
        offered = self._exports(copy)
        missing = tuple(name for name in need.functions if offered is not None and name not in offered)
        return need._replace(functions=missing, found=copy) if missing else None

    def _is_searched(self, copy: Path, importer: Path) -> bool:
        """Since Python 3.8, PATH is not. A package is trusted to add its own folders and to import the framework."""
        owner, installed = self.owners.get(copy), self._inspection.installed
        if owner and owner in (self.owners.get(importer), installed and installed.package):
            return True
        return copy.parent in (importer.parent, *self.usual_folders, *self.added_folders)


def _is_module(file: Path, name: str) -> bool:
    return file.suffix == ".pyd" and file.name.lower().partition(".")[0] == name


def _files_in(folder: Path) -> dict[str, Path]:
    try:
        return {name.lower(): folder / name for name in os.listdir(folder)}
    except (OSError, ValueError):
        return {}


def _pythons_home(inspection: Inspection) -> Path:
    """A venv's python.exe only starts the one that it was made from."""
    settings = inspection.system.read(str(inspection.prefix.path / "pyvenv.cfg"))
    home = re.search(r"(?m)^home\s*=\s*(.+)", settings)
    return Path(home[1].strip()) if home else inspection.prefix.interpreter.parent
