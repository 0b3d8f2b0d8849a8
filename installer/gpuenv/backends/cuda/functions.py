"""Which release of CUDA brought each of the driver's functions, as the toolkit's own header tells."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gpuenv.facts.inspection import Inspection
from gpuenv.model.needs import Misfit
from gpuenv.toolchain.elf import open_elf
from gpuenv.versions import at_least, numbers

_HEADER = "cudaTypedefs.h"
# PFN_cuGreenCtxCreate_v12040 came with CUDA 12.4.
_TYPEDEF = re.compile(r"\bPFN_(cu[A-Za-z0-9]+)_v(\d+)")
_PER_THREAD = re.compile("_pt(sz|ds)$")


def too_new(missing: str, library: Path, inspection: Inspection) -> Misfit | None:
    """The loader names only the first symbol that it misses, and the driver must have the library's newest."""
    driver = inspection.host.nvidia_driver
    if not driver or not driver.cuda:
        return None
    known = _releases_by_symbol(inspection)
    if _PER_THREAD.sub("", missing) not in known:
        return None
    with open_elf(library) as elf:
        symbols = [missing, *(elf.undefined() if elf else ())]
    dated = {symbol: known[plain] for symbol in symbols if (plain := _PER_THREAD.sub("", symbol)) in known}
    newest = max(dated, key=lambda symbol: numbers(dated[symbol]))
    if at_least(driver.cuda, dated[newest]):
        return None
    text = f"it needs {newest}, which came with CUDA {dated[newest]}; this driver has CUDA {driver.cuda}"
    return Misfit("driver", text, f"an NVIDIA driver for CUDA {dated[newest]} or newer")


def _releases_by_symbol(inspection: Inspection) -> dict[str, str]:
    """A function's second form is exported as NAME_v2, and so on."""
    forms: dict[str, set[int]] = defaultdict(set)
    for header in _headers(inspection):
        with contextlib.suppress(OSError):
            for name, number in _TYPEDEF.findall(header.read_text(errors="replace")):
                forms[name].add(int(number))
    releases = {}
    for name, found in forms.items():
        for place, number in enumerate(sorted(found), 1):
            releases[name if place == 1 else f"{name}_v{place}"] = f"{number // 1000}.{number % 1000 // 10}"
    return releases


def _headers(inspection: Inspection) -> Iterator[Path]:
    """The runtime's wheel has one, and so has Triton's."""
    for dist in inspection.distributions.values():
        yield from dist.files(f"/{_HEADER}")
    if inspection.toolkit and "include" in inspection.toolkit.parts:
        yield Path(inspection.system.locate(inspection.toolkit.parts["include"]), _HEADER)
