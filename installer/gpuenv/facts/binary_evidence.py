"""What one ELF file says about the GPU."""

import re
from dataclasses import dataclass

from gpuenv.catalog.recipes import Recipes
from gpuenv.catalog.survey import load_signs
from gpuenv.environment.distributions import matches
from gpuenv.model import archs
from gpuenv.model.builds import Line
from gpuenv.rules.code import PTX
from gpuenv.rules.gpu_libraries import line_told_by
from gpuenv.rules.lines import line_of
from gpuenv.toolchain.binaries import embedded_targets, ptx_versions, static_runtime
from gpuenv.toolchain.elf import Elf

_SONAME = re.compile(rb"lib[\w-]{2,40}\.so[.\d]*(?=\0)")
_REPAIR_HASH = re.compile(r"(-[0-9a-f]{8})+(?=\.so)")


@dataclass(frozen=True, kw_only=True)
class Evidence:
    links: tuple[str, ...]
    """The GPU libraries in its DT_NEEDED, as written."""
    opens: tuple[str, ...]
    """The GPU libraries that it names, if it calls dlopen."""
    targets: tuple[str, ...]
    ptx: tuple[str, ...]
    """The versions of PTX that it holds, such as 8.7."""
    static_line: Line | None
    static_release: str
    """The release of the runtime that is linked into it."""
    interfaces: tuple[str, ...]
    """The kinds of code that its use of a vendor-neutral interface shows."""
    frameworks: tuple[str, ...]
    """The frameworks whose libraries it links."""
    framework_symbols: frozenset[str]
    """The C++ names that it takes from those."""

    @property
    def target_backends(self) -> set[str]:
        return {archs.backend_of(target.replace(PTX, "sm_")) for target in self.targets}

    def bound_lines(self, recipes: Recipes) -> set[Line]:
        """The lines of runtime that it cannot load without."""
        linked = {line_told_by(original_name(soname), recipes) for soname in self.links}
        return {line for line in (*linked, self.static_line) if line}

    def opened_lines(self, recipes: Recipes) -> set[Line]:
        """The lines that it opens by a versioned name. A bare name proves nothing: MPI libraries probe for those."""
        told = {line_told_by(soname, recipes) for soname in self.opens if soname[-1].isdigit()}
        return {line for line in told if line}


def original_name(file_name: str) -> str:
    """A bundled library's name without the hash that auditwheel adds."""
    return _REPAIR_HASH.sub("", file_name)


def read_evidence(elf: Elf, recipes: Recipes) -> Evidence:
    """Reads the dynamic tables, the strings and the headers of the device code."""
    signs, needed = load_signs(), elf.needed()
    static, frameworks = static_runtime(elf), _frameworks_among(needed)
    return Evidence(
        links=tuple(soname for soname in needed if signs.library_of(original_name(soname))),
        opens=_opened(elf),
        targets=embedded_targets(elf),
        ptx=ptx_versions(elf),
        static_line=line_of(*static, recipes) if static else None,
        static_release=static[1] if static else "",
        interfaces=tuple(entry.code for entry in signs.interface.values() if _mentions(elf, entry.name)),
        frameworks=frameworks,
        framework_symbols=frozenset(symbol for name in frameworks for symbol in _symbols_from(elf, name)),
    )


def _opened(elf: Elf) -> tuple[str, ...]:
    if b"dlopen\0" not in elf.names():
        return ()
    named = {found.decode() for found in _SONAME.findall(elf.data, *elf.span(".rodata"))}
    return tuple(sorted(filter(load_signs().library_of, named)))


def _mentions(elf: Elf, name: str) -> bool:
    """Whether it links this function or could look it up."""
    return any(elf.data.find(f"{name}\0".encode(), *elf.span(section)) >= 0 for section in (".dynstr", ".rodata"))


def _frameworks_among(needed: list[str]) -> tuple[str, ...]:
    stems = [soname.partition(".so")[0] for soname in needed]
    known = load_signs().framework
    return tuple(name for name, entry in known.items() if any(matches(stem, entry.libraries) for stem in stems))


def _symbols_from(elf: Elf, framework: str) -> list[str]:
    own = re.compile(f"_ZN[KRO]*({'|'.join(load_signs().framework[framework].namespaces)})")
    return list(filter(own.match, elf.undefined()))
