"""Which release of CUDA brought each of the driver's functions, as the toolkit's own header tells."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from gpuenv.facts.inspection import Inspection
from gpuenv.model.needs import Misfit
from gpuenv.toolchain.elf import open_elf
from gpuenv.versions import at_least, numbers

_HEADER = "cudaTypedefs.h"
# PFN_cuGreenCtxCreate_v12040 came with CUDA 12.4.
_TYPEDEF = re.compile(r"\bPFN_(cu[A-Za-z0-9]+)_v(\d+)")


def too_new(missing: str, library: Path, inspection: Inspection) -> Misfit | None:
    """The loader names only the first symbol that it misses, and the driver must have the library's newest."""
    driver, first = inspection.host.nvidia_driver, _first_releases(inspection)
    with open_elf(library) as elf:
        symbols = [missing, *(elf.undefined() if elf else ())]
    dated = {symbol: first[base] for symbol in symbols if (base := symbol.partition("_")[0]) in first}
    if not driver or not driver.cuda or missing not in dated:
        return None
    newest = max(dated, key=lambda symbol: numbers(dated[symbol]))
    if at_least(driver.cuda, dated[newest]):
        return None
    text = f"it needs {newest}, which came with CUDA {dated[newest]}; this driver has CUDA {driver.cuda}"
    return Misfit("driver", text, f"an NVIDIA driver for CUDA {dated[newest]} or newer")


def _first_releases(inspection: Inspection) -> dict[str, str]:
    found: list[tuple[str, str]] = []
    for header in _headers(inspection):
        with contextlib.suppress(OSError):
            found += _TYPEDEF.findall(header.read_text(errors="replace"))
    newest_first = sorted(((int(number), name) for name, number in found), reverse=True)
    return {name: f"{number // 1000}.{number % 1000 // 10}" for number, name in newest_first}


def _headers(inspection: Inspection) -> Iterator[Path]:
    """The runtime's wheel has one, and so has Triton's."""
    for dist in inspection.distributions.values():
        yield from dist.files(f"/{_HEADER}")
    if inspection.toolkit and "include" in inspection.toolkit.parts:
        yield Path(inspection.system.locate(inspection.toolkit.parts["include"]), _HEADER)
