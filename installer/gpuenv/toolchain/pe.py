"""The few things that gpuenv reads from Windows' DLLs."""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_EXPORTS, _IMPORTS = 0, 1
_SECTION_NAME = 8
_NAME_READ = 512
"""pefile cuts an imported name off there."""
_VERSION_SIGNATURE = struct.pack("<I", 0xFEEF04BD)
_X86_64 = 0x8664


class Pe:
    def __init__(self, data: mmap.mmap, parsed: Any) -> None:
        self.data, self._parsed = data, parsed

    @property
    def linker(self) -> tuple[int, int]:
        """The version of the toolset that built it."""
        header = self._parsed.OPTIONAL_HEADER
        return header.MajorLinkerVersion, header.MinorLinkerVersion

    def span(self, section: str) -> tuple[int, int]:
        for found in self._parsed.sections:
            if found.Name.rstrip(b"\0") == section.encode()[:_SECTION_NAME]:
                return found.PointerToRawData, min(found.PointerToRawData + found.SizeOfRawData, len(self.data))
        return 0, 0

    def _directory(self, number: int) -> tuple[int, int]:
        entries = self._parsed.OPTIONAL_HEADER.DATA_DIRECTORY
        return (entries[number].VirtualAddress, entries[number].Size) if number < len(entries) else (0, 0)

    def _imported(self, names_only: bool) -> list[Any]:
        address, size = self._directory(_IMPORTS)
        return list(self._parsed.parse_import_directory(address, size, dllnames_only=names_only)) if address else []

    def needed(self) -> list[str]:
        """The DLLs that must load with it, in lower case. One that is loaded at its first call is not among them."""
        return [entry.dll.decode(errors="replace").lower() for entry in self._imported(names_only=True)]

    def imports(self) -> dict[str, list[str]]:
        """For each of those, the functions that it asks for by name."""
        wanted: dict[str, list[str]] = {name: [] for name in self.needed()}
        for entry in self._imported(names_only=False):
            named = (symbol.name for symbol in entry.imports if symbol.name and not symbol.import_by_ordinal)
            wanted[entry.dll.decode(errors="replace").lower()] += (name.decode(errors="replace") for name in named)
        return wanted

    def exports(self) -> frozenset[str]:
        """pefile takes seconds over the 60,000 of a framework, so only the table of names is read."""
        if not (address := self._directory(_EXPORTS)[0]):
            return frozenset()
        offset_of = self._parsed.get_offset_from_rva
        count, table = struct.unpack_from("<I4xI", self.data, offset_of(address) + 24)
        starts = map(offset_of, struct.unpack_from(f"<{count}I", self.data, offset_of(table))) if count else ()
        names = (self.data[start : self.data.find(b"\0", start)] for start in starts)
        return frozenset(name[:_NAME_READ].decode(errors="replace") for name in names)

    def version(self) -> tuple[int, ...]:
        """The one that Explorer shows. Empty if it states none."""
        if (start := self.data.find(_VERSION_SIGNATURE, *self.span(".rsrc"))) < 0:
            return ()
        minor, major, revision, build = struct.unpack_from("<4H", self.data, start + 8)
        return major, minor, build, revision


@contextlib.contextmanager
def open_pe(path: Path) -> Iterator[Pe | None]:
    """Open a DLL for x86-64. Gives None for one that is missing, damaged or of another kind."""
    import pefile  # type: ignore[import-untyped]  # It is slow to import, and only Windows needs it.

    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(path.open("rb"))
            data = stack.enter_context(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            parsed = pefile.PE(data=data, fast_load=True)
            pe = Pe(data, parsed) if parsed.FILE_HEADER.Machine == _X86_64 else None
        except (OSError, ValueError, pefile.PEFormatError):
            pe = None
        yield pe


def exports_of(path: Path) -> frozenset[str] | None:
    """None where they cannot be read."""
    import pefile

    with contextlib.suppress(struct.error, pefile.PEFormatError), open_pe(path) as pe:
        return pe.exports() if pe else None
    return None


def imports_of(path: Path) -> dict[str, list[str]]:
    """Empty where they cannot be read."""
    with open_pe(path) as pe:
        return pe.imports() if pe else {}
