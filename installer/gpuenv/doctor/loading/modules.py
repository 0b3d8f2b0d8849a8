"""Which modules a distribution is imported as, and which distribution a module or a file belongs to."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from gpuenv.environment.distributions import Distribution, matches, source_folder
from gpuenv.facts.extensions import Library
from gpuenv.toolchain.elf import open_elf
from gpuenv.toolchain.pe import exports_of

_CODE = re.compile(r"(\w[\w/]*)(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))(?:,|$)")
_IN_SITE = re.compile(r".*/(?:site|dist)-packages/(.+)")
# What careless wheels install beside their package. Importing it may run anything.
_STRAYS = (
    "test*",
    "example*",
    "doc",
    "docs",
    "script*",
    "setup",
    "conftest",
    "bench*",
    "demo*",
    "tools",
    "build",
    "_*",
)


def _code_in(dist: Distribution, starting: str = "") -> list[str]:
    """Its Python files and extension modules, as paths with no suffix."""
    lines = dist.record or [file.as_posix().removeprefix(f"{dist.info.parent.as_posix()}/") for file in dist.files()]
    return [found[1] for line in lines if line.startswith(starting) and (found := _CODE.match(line))]


def _importable(paths: list[str]) -> Counter[str]:
    """The outermost packages and the top-level modules, each with its number of files."""
    packages = {path.removesuffix("/__init__") for path in paths if path.endswith("/__init__")}
    counts: Counter[str] = Counter()
    for path in paths:
        parts = path.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        if outermost := next((folder for folder in folders if folder in packages), "" if parts[1:] else path):
            counts[outermost.replace("/", ".")] += 1
    return counts


def _squashed(name: str) -> str:
    return re.sub(r"[-_.]", "", name).lower()


def main_module(dist: Distribution) -> str | None:
    """The module of its own name, or else its largest. None for a distribution of data, programs or plugins."""
    counts = _importable([path for path in _code_in(dist) if "/" in path or not _is_plain_library(path, dist)])
    if named := next((name for name in counts if _squashed(name) == _squashed(dist.name)), None):
        return named
    if editable := _editable_module(dist):
        return editable
    return next((name for name, _ in counts.most_common() if is_public(name)), None)


def is_public(module: str) -> bool:
    """Whether a program may well import this top-level module."""
    return module.isidentifier() and not matches(module, _STRAYS)


def _is_plain_library(module: str, dist: Distribution) -> bool:
    """One for ctypes or a framework's own loader, which Python cannot import whatever it is called."""
    for file in (*dist.info.parent.glob(f"{module}.so"), *dist.info.parent.glob(f"{module}.*.so")):
        with open_elf(file) as elf:
            if elf and f"PyInit_{module}\0".encode() not in elf.names():
                return True
    return False


def _editable_module(dist: Distribution) -> str | None:
    source, name = source_folder(dist), dist.name.replace("-", "_")
    if not source or not source[1]:
        return None
    places = (f"{folder}{name}{ending}" for folder in ("", "src/", "python/") for ending in ("/__init__.py", ".py"))
    return name if any((source[0] / place).exists() for place in places) else None


def extension_module(library: Library, dist: Distribution) -> str | None:
    """The name that this library is imported by, if it is an extension module."""
    if not library.path.is_relative_to(dist.info.parent):
        return None
    *folders, file = library.path.relative_to(dist.info.parent).parts
    parts = [*folders, file.partition(".")[0]]
    return ".".join(parts) if all(map(str.isidentifier, parts)) and _has_init(library.path, parts[-1]) else None


def _has_init(library: Path, module: str) -> bool:
    if library.suffix == ".pyd":
        return f"PyInit_{module}" in (exports_of(library) or ())
    with open_elf(library) as elf:
        return bool(elf and f"PyInit_{module}\0".encode() in elf.names())


class Owners:
    """Finds the distribution behind a name in a traceback."""

    def __init__(self, distributions: Mapping[str, Distribution]) -> None:
        self._distributions = distributions
        self._code: dict[str, dict[str, list[str]]] = {}

    def _code_under(self, top: str) -> dict[str, list[str]]:
        """By distribution. A traceback passes through few of an environment's packages."""
        if top not in self._code:
            self._code[top] = {name: _code_in(dist, top) for name, dist in self._distributions.items()}
        return self._code[top]

    @cached_property
    def _editable(self) -> dict[str, Path]:
        sources = {name: source_folder(dist) for name, dist in self._distributions.items()}
        return {name: source[0] for name, source in sources.items() if source and source[1]}

    def of_module(self, module: str) -> str | None:
        """The distribution that has this module, or else the nearest package above it."""
        parts = module.split(".")
        code = self._code_under(parts[0])
        for stem in _stems(parts):
            having = [name for name, paths in code.items() if _has(paths, stem)]
            if having:
                return max(having, key=lambda name: f"{stem}/__init__" in code[name])
        return next((name for name in self._editable if _squashed(name) == _squashed(parts[0])), None)

    def of_file(self, file: str) -> str | None:
        """A log may come from another copy of the environment, so the path counts from site-packages on."""
        if module := module_at(file):
            return self.of_module(module)
        return next((name for name, folder in self._editable.items() if Path(file).is_relative_to(folder)), None)

    def of_library(self, start: str) -> str | None:
        """The distribution that has a shared library whose name starts so."""
        return next((name for name, dist in self._distributions.items() if dist.files(f"/{start}")), None)


def _stems(parts: list[str]) -> Iterator[str]:
    return ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1))


def _has(paths: list[str], stem: str) -> bool:
    folder = f"{stem}/"
    return any(path == stem or path.startswith(folder) for path in paths)


def module_at(file: str) -> str | None:
    """The dotted name of a file in site-packages."""
    inside = _IN_SITE.match(file)
    found = _CODE.match(inside[1]) if inside else None
    return found[1].removesuffix("/__init__").replace("/", ".") if found else None
