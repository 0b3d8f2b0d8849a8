"""Read back which GPU targets a binary holds native code for."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.model import archs
from gpuenv.toolchain.elf import Data, Elf, open_elf

_EM_CUDA, _EM_AMDGPU = 190, 224
_FATBIN = struct.pack("<I", 0xBA55ED50)
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_FATBIN_KINDS, _FATBIN_SUFFIXES = {1: "compute", 2: "sm"}, {0x100000: "a", 0x200000: "f"}


def device_code_target(code: bytes, recipes: Recipes) -> str | None:
    """The target of a bare cubin or AMD code object; None for anything else."""
    if code.startswith(_BUNDLE):  # Newer clangs wrap even a single code object.
        return next(bundle_targets(code), None)
    if len(code) < 64 or code[:4] != b"\x7fELF":
        return None
    machine, flags = struct.unpack_from("<H", code, 18)[0], struct.unpack_from("<I", code, 48)[0]
    if machine == _EM_AMDGPU:
        return _code_object_target(code, flags, recipes)
    if machine == _EM_CUDA:
        return _cubin_target(code, flags)
    return None


def _code_object_target(code: bytes, flags: int, recipes: Recipes) -> str | None:
    for name, entry in recipes.amd_arch.items():
        if entry.elf_machine == flags & 0xFF:
            return name
    noted = re.search(rb"amdhsa-\w*-(gfx[0-9a-f]{3,4})", code)
    return noted[1].decode() if noted else None


def _cubin_target(code: bytes, flags: int) -> str:
    if code[8] < 8:  # The ABI version decides the layout; one toolkit can emit both.
        return f"sm_{flags & 0xFF}{'a' if flags & 0x800 else ''}"
    number = flags >> 8 & 0xFF
    noted = re.search(rb"-arch sm_%d([af]?)" % number, code)
    return f"sm_{number}{noted[1].decode() if noted else ''}"


def library_targets(path: Path) -> tuple[str, ...]:
    """The targets that a host library or object holds native code for. Compressed HIP bundles are not read."""
    with open_elf(path) as elf:
        return tuple(target for target in embedded_targets(elf) if not target.startswith("compute_")) if elf else ()


def embedded_targets(elf: Elf) -> tuple[str, ...]:
    """The targets that this file holds native code for, followed by `compute_NN` for its PTX."""
    found = {*fatbin_targets(elf.data, *elf.span(".nv_fatbin")), *bundle_targets(elf.data, *elf.span(".hip_fatbin"))}
    native = archs.oldest_first(filter(archs.CANONICAL.fullmatch, found))
    return (*native, *sorted(target for target in found if target.startswith("compute_")))


def fatbin_targets(data: Data, begin: int = 0, stop: int | None = None) -> Iterator[str]:
    stop = len(data) if stop is None else stop
    start = data.find(_FATBIN, begin, stop)
    while 0 <= start <= stop - 16:
        header_size, payload_size = struct.unpack_from("<HQ", data, start + 6)
        entry = start + max(header_size, 16)
        end = min(entry + payload_size, stop)
        while entry + 48 <= end:
            kind, entry_size, size, number, flags = struct.unpack_from("<H2xIQ12xI8xQ", data, entry)
            if kind in _FATBIN_KINDS:
                yield f"{_FATBIN_KINDS[kind]}_{number}" + "".join(
                    c for bit, c in _FATBIN_SUFFIXES.items() if flags & bit
                )
            entry += max(entry_size, 48) + size
        start = data.find(_FATBIN, end, stop)


def bundle_targets(data: Data, begin: int = 0, stop: int | None = None) -> Iterator[str]:
    stop = len(data) if stop is None else stop
    while (start := data.find(_BUNDLE, begin, stop)) >= 0:
        begin = position = start + len(_BUNDLE) + 8
        count = struct.unpack_from("<Q", data, position - 8)[0] if position <= stop else 0
        while count and position + 24 <= stop:
            offset, size, length = struct.unpack_from("<QQQ", data, position)
            name = data[position + 24 : position + 24 + min(length, 256)]
            if target := re.search(rb"amdhsa-\w*-(gfx[0-9a-f]{3,4})(?![\w-])", name):
                yield target[1].decode()
            begin = min(max(begin, start + offset + size), stop)
            position, count = position + 24 + length, count - 1
