"""Find a GPU's target from its PCI device id or its marketing name."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from gpuenv.catalog.gpu_entries import GpuArch


def arch_from_pci_id(table: Mapping[str, GpuArch], device_id: int) -> str | None:
    """The narrowest range wins, so that a single id can be an exception inside a block."""
    matches = []
    for arch, entry in table.items():
        for span in entry.pci:
            low, high = int(span[:4], 16), int(span[-4:], 16)
            if low <= device_id <= high:
                matches.append((high - low, arch))
    return min(matches)[1] if matches else None


def arch_from_name(table: Mapping[str, GpuArch], name: str) -> str | None:
    """Match whole words, since `A10` is also part of `A100` and `RTX A1000`. A tie is no answer."""
    words = re.findall(r"[A-Z0-9]+", name.upper())
    by_length: dict[int, set[str]] = {}
    for arch, entry in table.items():
        for pattern in entry.names:
            wanted, remaining = pattern.upper().split(), iter(words)
            if wanted and all(any(fnmatchcase(word, part) for word in remaining) for part in wanted):
                by_length.setdefault(len(wanted), set()).add(arch)
    best = by_length[max(by_length)] if by_length else set()
    return best.pop() if len(best) == 1 else None
