"""The few things that gpuenv reads from 64-bit little-endian ELF files.

`doctor` opens hundreds of libraries, some with 100,000 symbols. General ELF libraries build an object
for each of those, which takes seconds; this maps the file and touches only what is asked for.
"""

import contextlib
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

Data = bytes | mmap.mmap
_PT_GNU_STACK = 0x6474E551
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH, _GLOBAL = 1, 15, 29, 1


class Elf:
    def __init__(self, data: Data) -> None:
        self.data = data
        table, size, count, names = struct.unpack_from("<Q10xHHH", data, 0x28)
        headers = [struct.unpack_from("<I20xQQ", data, table + index * size) for index in range(count)]
        start = headers[names][1] if headers else 0
        self._sections = {self._text(start + name): (offset, offset + length) for name, offset, length in headers}

    def _text(self, offset: int) -> str:
        return (
            self.data[offset : self.data.find(b"\0", offset)].decode(errors="replace")
            if offset < len(self.data)
            else ""
        )

    def span(self, section: str) -> tuple[int, int]:
        start, end = self._sections.get(section, (0, 0))
        return (start, end) if end <= len(self.data) else (0, 0)

    def _rows(self, section: str, layout: str) -> Iterator[tuple[int, ...]]:
        start, end = self.span(section)
        return struct.iter_unpack(layout, self.data[start : end - (end - start) % struct.calcsize(layout)])

    def names(self) -> bytes:
        """Every dynamic symbol and version name, each ending in a NUL."""
        return self.data[slice(*self.span(".dynstr"))]

    def _dynamic_texts(self, wanted: int) -> list[str]:
        strings = self.span(".dynstr")[0]
        return [self._text(strings + value) for tag, value in self._rows(".dynamic", "<qQ") if tag == wanted]

    def needed(self) -> list[str]:
        return self._dynamic_texts(_DT_NEEDED)

    def run_path(self) -> list[str]:
        """The folders that it tells the loader to search, as written."""
        paths = self._dynamic_texts(_DT_RUNPATH) or self._dynamic_texts(_DT_RPATH)
        return [folder for path in paths for folder in path.split(":") if folder]

    def has_runpath(self) -> bool:
        return any(tag == _DT_RUNPATH for tag, _ in self._rows(".dynamic", "<qQ"))

    def wants_executable_stack(self) -> bool:
        """Whether its PT_GNU_STACK header asks for an executable stack."""
        (table,), (size, count) = struct.unpack_from("<Q", self.data, 0x20), struct.unpack_from("<HH", self.data, 0x36)
        headers = (struct.unpack_from("<II", self.data, table + index * size) for index in range(count))
        return any(kind == _PT_GNU_STACK and flags & 1 for kind, flags in headers)

    def undefined(self) -> list[str]:
        strings = self.span(".dynstr")[0]
        rows = self._rows(".dynsym", "<IBxH16x")
        return [self._text(strings + name) for name, info, section in rows if not section and info >> 4 == _GLOBAL]


@contextlib.contextmanager
def open_elf(path: Path) -> Iterator[Elf | None]:
    """Open an ELF file. Gives None for one that is missing, damaged or of another kind."""
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(path.open("rb"))
            data = stack.enter_context(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
            elf = Elf(data) if data[:6] == b"\x7fELF\x02\x01" else None
        except (OSError, ValueError, IndexError, OverflowError, struct.error):
            elf = None
        yield elf
