"""Read back which GPU targets a binary holds native code for."""

import itertools
import re
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from gpuenv.catalog.recipes import Recipes
from gpuenv.model import archs
from gpuenv.model.vendors import BackendName
from gpuenv.toolchain.elf import Data, Elf, open_elf
from gpuenv.toolchain.pe import Pe

PTX_BACKEND: BackendName = "cuda"
_EM_CUDA, _EM_AMDGPU = 190, 224
_FATBIN = struct.pack("<I", 0xBA55ED50)
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_FATBIN_KINDS, _FATBIN_SUFFIXES = {1: "compute", 2: "sm"}, {0x100000: "a", 0x200000: "f"}
_PTX_TARGET = re.compile(r"compute_[1-9][0-9]{1,2}[af]?")
_BUNDLED_TARGET = re.compile(rb"amdhsa-\w*-(gfx[0-9a-f]{3,4}|gfx[0-9-]+generic)(?![\w-])")
_COMPRESSED_BUNDLE, _ZLIB = b"CCOB", 0
_COMPRESSED_HEADER_SIZES = {1: 20, 2: 24, 3: 32}
_HEAD, _PACKED_HEAD = 1 << 14, 1 << 18
"""Enough for a list of targets, and for the whole first block that zstd needs to unpack any of it."""
_RUNTIME_MESSAGE = b"CUDA driver version is insufficient for CUDA runtime version"
_STORED_VERSION = re.compile(rb"\xc7\x07(.[\x27-\x4d])\0\0", re.DOTALL)
"""cudart has no version string. In two places it stores a number such as 12080 with `movl $N, (%rdi)`."""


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
    """The targets that a host library or object holds native code for."""
    with open_elf(path) as elf:
        return tuple(target for target in embedded_targets(elf) if not target.startswith("compute_")) if elf else ()


def embedded_targets(elf: Elf | Pe) -> tuple[str, ...]:
    """The targets that this file holds native code for, followed by `compute_NN` for its PTX."""
    found = {*fatbin_targets(elf.data, *elf.span(".nv_fatbin")), *bundle_targets(elf.data, *elf.span(".hip_fatbin"))}
    native = archs.oldest_first(filter(archs.CANONICAL.fullmatch, found))
    return (*native, *sorted(target for target in found if _PTX_TARGET.fullmatch(target)))


def ptx_versions(elf: Elf) -> tuple[str, ...]:
    """The versions of the PTX in this file, such as 8.7."""
    entries = _fatbin_entries(elf.data, *elf.span(".nv_fatbin"))
    return tuple(sorted({version for target, version in entries if target.startswith("compute_")}))


def static_runtime(elf: Elf) -> tuple[BackendName, str] | None:
    """The backend and release of a runtime that is linked into this file. Only x86_64 code tells."""
    if elf.data.find(_RUNTIME_MESSAGE, *elf.span(".rodata")) < 0:
        return None
    stored = Counter(int.from_bytes(found, "little") for found in _STORED_VERSION.findall(elf.data, *elf.span(".text")))
    for number, count in stored.most_common():
        if count >= 2 and number % 1000 in range(0, 100, 10):
            return "cuda", f"{number // 1000}.{number % 1000 // 10}"
    return None


def fatbin_targets(data: Data, begin: int = 0, stop: int | None = None) -> Iterator[str]:
    return (target for target, _ in _fatbin_entries(data, begin, len(data) if stop is None else stop))


def _fatbin_entries(data: Data, begin: int, stop: int) -> Iterator[tuple[str, str]]:
    """The target of each cubin or PTX, with the version of its format."""
    start = data.find(_FATBIN, begin, stop)
    while 0 <= start <= stop - 16:
        header_size, payload_size = struct.unpack_from("<HQ", data, start + 6)
        entry = start + max(header_size, 16)
        end = min(entry + payload_size, stop)
        while entry + 48 <= end:
            kind, entry_size, size, minor, major, number, flags = struct.unpack_from("<H2xIQ8xHHI8xQ", data, entry)
            if kind in _FATBIN_KINDS:
                suffix = "".join(letter for bit, letter in _FATBIN_SUFFIXES.items() if flags & bit)
                yield f"{_FATBIN_KINDS[kind]}_{number}{suffix}", f"{major}.{minor}"
            entry += max(entry_size, 48) + size
        start = data.find(_FATBIN, end, stop)


def bundle_targets(data: Data, begin: int = 0, stop: int | None = None) -> Iterator[str]:
    """The chips that the HIP bundles serve. Nothing if a generic target's chips are unknown, as any may be served."""
    stop = len(data) if stop is None else stop
    names = list(_bundle_names(data, begin, stop))
    for head in _compressed_heads(data, begin, stop):
        names += _bundle_names(head, 0, len(head))
    chips = [_chips_of(name) for name in names]
    if all(chips):
        yield from itertools.chain.from_iterable(chips)


def _chips_of(target: str) -> tuple[str, ...]:
    if not target.endswith("-generic"):
        return (target,)
    from gpuenv.catalog.survey import load_signs

    generic = load_signs().generic_target.get(target)
    return generic.chips if generic else ()


def _bundle_names(data: Data, begin: int, stop: int) -> Iterator[str]:
    while (start := data.find(_BUNDLE, begin, stop)) >= 0:
        begin = position = start + len(_BUNDLE) + 8
        count = struct.unpack_from("<Q", data, position - 8)[0] if position <= stop else 0
        while count and position + 24 <= stop:
            offset, size, length = struct.unpack_from("<QQQ", data, position)
            if target := _BUNDLED_TARGET.search(data[position + 24 : position + 24 + min(length, 256)]):
                yield target[1].decode()
            begin = min(max(begin, start + offset + size), stop)
            position, count = position + 24 + length, count - 1


def _compressed_heads(data: Data, begin: int, stop: int) -> Iterator[bytes]:
    """The start of each compressed bundle, unpacked, which lists its targets."""
    while 0 <= (start := data.find(_COMPRESSED_BUNDLE, begin, stop)) <= stop - 8:
        begin = start + len(_COMPRESSED_BUNDLE)
        version, method = struct.unpack_from("<HH", data, begin)
        if version in _COMPRESSED_HEADER_SIZES:
            payload = start + _COMPRESSED_HEADER_SIZES[version]
            yield _unpacked_head(data[payload : min(payload + _PACKED_HEAD, stop)], method)


def _unpacked_head(packed: bytes, method: int) -> bytes:
    """Empty for damaged data."""
    import zlib

    import zstandard

    try:
        if method == _ZLIB:
            return zlib.decompressobj().decompress(packed, _HEAD)
        # A large bundle is packed with a window beyond the default limit.
        return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(packed).read1(_HEAD)
    except (zlib.error, zstandard.ZstdError):
        return b""
