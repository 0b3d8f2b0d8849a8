"""Which line of runtime a release or a library belongs to."""

import re

from gpuenv.catalog.recipes import Recipes
from gpuenv.model.builds import Line
from gpuenv.model.vendors import VENDORS, BackendName
from gpuenv.versions import major_of

_DLL = re.compile(r"([a-z]+64)(?:_(1\d|\d)[\d_]*)?\.dll")
"""The major version leads the digits, as in cudart64_110.dll and nvrtc64_130_0.dll."""


def line_of(backend: BackendName, version: str, recipes: Recipes) -> Line:
    """The line of one release."""
    libraries = recipes.libraries.get(backend)
    return Line(backend, major_of(version) if libraries and libraries.named_by_major else None)


def line_of_library(soname: str, recipes: Recipes) -> Line | None:
    """`libcudart.so.12` belongs to CUDA 12. None for a library that is no GPU runtime, or does not tell which."""
    stem, _, version = soname.partition(".so")
    if dll := _DLL.fullmatch(soname):
        stem, version = dll[1], dll[2] or ""
    for vendor in VENDORS:
        libraries = recipes.libraries[vendor.backend]
        if stem in libraries.runtime and (version or not libraries.named_by_major):
            return line_of(vendor.backend, version.lstrip("."), recipes)
    return None
