"""Names of GPU targets: `sm_86`, `sm_90a`, `gfx1201`."""

import re
from collections.abc import Iterable

from gpuenv.model.vendors import VENDORS, BackendName

CANONICAL = re.compile("|".join(vendor.arch_pattern for vendor in VENDORS))


def backend_of(arch: str) -> BackendName:
    """The backend that has this target."""
    for vendor in VENDORS:
        if re.fullmatch(vendor.arch_pattern, arch):
            return vendor.backend
    raise ValueError(f"no backend has the target {arch!r}")


def is_sm(arch: str) -> bool:
    """Whether it is a compute capability, the one kind of target whose code also runs on later chips."""
    return arch.startswith("sm_")


def plain(arch: str) -> str:
    """The GPU that runs this target: `sm_90a` gives `sm_90`."""
    return arch.rstrip("af") if is_sm(arch) else arch


def suffix(arch: str) -> str:
    """`sm_90a` gives `a`."""
    return arch[len(plain(arch)) :]


def sm_number(arch: str) -> int:
    """`sm_90a` gives 90."""
    return int(plain(arch).removeprefix("sm_"))


def sm_names(capabilities: Iterable[int]) -> tuple[str, ...]:
    """90 gives `sm_90`."""
    return tuple(f"sm_{number}" for number in capabilities)


def gfx_version(arch: str) -> tuple[int, int, int]:
    """`gfx90a` gives (9, 0, 10)."""
    return int(arch[3:-2]), int(arch[-2], 16), int(arch[-1], 16)


def gfx_name(target_version: int) -> str:
    """KFD's decimal `gfx_target_version` as a name, in which the minor and stepping are hexadecimal."""
    return f"gfx{target_version // 10000}{target_version // 100 % 100:x}{target_version % 100:x}"


def _age(arch: str) -> tuple[int, ...]:
    if is_sm(arch):
        return (sm_number(arch),)
    return gfx_version(arch) if arch.startswith("gfx") else ()


def oldest_first(archs: Iterable[str]) -> tuple[str, ...]:
    """Each target once, in order of generation."""
    return tuple(sorted(set(archs), key=lambda arch: (_age(arch), arch)))
