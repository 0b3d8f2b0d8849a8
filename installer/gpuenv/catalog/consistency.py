"""What the types alone cannot say about recipes: formats, and references between entries."""

import re
from collections.abc import Callable, Container, Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gpuenv.catalog.package_entries import ANY_BACKEND
from gpuenv.catalog.recipes import SECTIONS, Recipes
from gpuenv.catalog.sections import HINT
from gpuenv.errors import Refusal
from gpuenv.model import archs
from gpuenv.model.platforms import PLATFORMS
from gpuenv.model.vendors import RUNTIME_TITLES
from gpuenv.records import SCHEMA

Problems = Iterator[tuple[str, str]]
_PCI = re.compile(r"[0-9a-fA-F]{4}(-[0-9a-fA-F]{4})?")
_DOTTED = re.compile(r"[0-9]+(\.[0-9]+)*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TEMPLATE = re.compile(
    r"([^{}]|\{(root|bin|lib|ptxas|clang|bitcode|cmake|cc|cxx|archs|arch|override|dxg|sdk|visible|cuda(_arch)?)\})*"
)


def check(recipes: Recipes) -> None:
    """Refuse the first mistake in any file, naming the file and the key."""
    for file in recipes.all_files:
        if file.data.get("schema", SCHEMA) != SCHEMA:
            raise Refusal(f"recipe {file.path}: schema must be {SCHEMA} for this version of gpuenv", HINT)
        if unknown := file.data.keys() - {*SECTIONS, "schema", "source", "reviewed", "platform"}:
            known = ", ".join(SECTIONS)
            raise Refusal(f"recipe {file.path}: {min(unknown)} is not a known section (known: {known})", HINT)
        if "platform" in file.data and file.data["platform"] not in list(PLATFORMS):
            raise Refusal(f"recipe {file.path}: platform must be one of {', '.join(PLATFORMS)}", HINT)
    for platform in PLATFORMS:
        _check_entries(recipes.on(platform))


def _check_entries(recipes: Recipes) -> None:
    for section in SECTIONS:
        getattr(recipes, section)
    for entry, problem in problems(recipes):
        raise Refusal(f"recipe {recipes.origin(*entry.split('.', 1))}: {entry}{problem}", HINT)


def problems(recipes: Recipes) -> Problems:
    """Yield (`section.name`, the rest of a sentence that starts with it)."""
    for family in (_gpus, _builds, _tools, _packages, _loading):
        yield from family(recipes)


def _gpus(recipes: Recipes) -> Problems:
    for section, table in (
        ("nvidia_arch", recipes.nvidia_arch),
        ("amd_arch", recipes.amd_arch),
        ("intel_arch", recipes.intel_arch),
    ):
        for name, arch in table.items():
            yield from _valid(f"{section}.{name}", "", [name], archs.CANONICAL.fullmatch, "a target's name")
            yield from _valid(f"{section}.{name}", ".pci", arch.pci, _PCI.fullmatch, "a hex id or range")


def _builds(recipes: Recipes) -> Problems:
    for name, cuda in recipes.cuda.items():
        dotted = filter(None, [name, cuda.driver, cuda.windows_driver, cuda.max_glibc, cuda.pip])
        yield from _valid(f"cuda.{name}", "", dotted, _DOTTED.fullmatch, "a version")
        yield from _valid(f"cuda.{name}", "", [*cuda.nvrtc, *cuda.hold_back], Requirement, "a requirement")
    for name, build in recipes.cuda_build.items():
        yield from _known(f"cuda_build.{name}", ".cuda", [build.cuda], recipes.cuda)
    for name, torch in recipes.torch.items():
        entry = f"torch.{name}"
        pins = [name, torch.torchvision, torch.torchaudio, *torch.build_torchaudio.values()]
        yield from _valid(entry, "", [*pins, torch.glibc, *torch.cuda_toolkit.values()], Version, "a version")
        yield from _valid(entry, ".python", [torch.python], SpecifierSet, "a version range")
        yield from _valid(entry, ".also", torch.also, Requirement, "a requirement")
        yield from _known(entry, ".builds", torch.builds, {*recipes.cuda_build, *recipes.xpu_build, *recipes.cpu_build})
    for name, index in recipes.rocm_index.items():
        targets = [*index.targets, *index.overrides]
        yield from _valid(f"rocm_index.{name}", ".targets", targets, archs.CANONICAL.fullmatch, "a target")
    for name, rocm in recipes.rocm.items():
        pins = [pin for trio in rocm.trios for pin in (trio.torch, trio.torchvision, trio.torchaudio)]
        yield from _valid(f"rocm.{name}", "", [name, rocm.glibc, *pins], Version, "a version")
        yield from _valid(f"rocm.{name}", ".python", [rocm.python], SpecifierSet, "a version range")
        yield from _known(f"rocm.{name}", ".indexes", rocm.indexes, recipes.rocm_index)


def _tools(recipes: Recipes) -> Problems:
    for name, quirk in recipes.quirk.items():
        yield from _valid(f"quirk.{name}", ".versions", [quirk.versions], SpecifierSet, "a version range")
    for name, gcc in recipes.gcc.items():
        yield from _valid(f"gcc.{name}", "", [name], int, "a major version")
        yield from _valid(f"gcc.{name}", ".libstdcxx", [gcc.libstdcxx], _DOTTED.fullmatch, "a version")
    for section in ("cuda_variable", "rocm_variable", "xpu_variable", "optional_variable"):
        for name, variable in getattr(recipes, section).items():
            yield from _valid(f"{section}.{name}", "", [name], _VARIABLE.fullmatch, "a variable's name")
            yield from _valid(f"{section}.{name}", ".value", [variable.value], _TEMPLATE.fullmatch, "a template")


def _packages(recipes: Recipes) -> Problems:
    backends = {*RUNTIME_TITLES, ANY_BACKEND}
    for name, package in recipes.package.items():
        entry, releases = f"package.{name}", [package.floor, package.known_to, *package.framework_from]
        yield from _valid(entry, "", filter(None, releases), Version, "a version")
        for variant in package.variants:
            ranges = [variant.runtime, variant.framework, variant.expects, variant.python, variant.versions]
            needs = [*variant.requires, *variant.constraints, *variant.build.requires]
            gpus = filter(None, [variant.oldest, *variant.ptx.gpus, *variant.build.targets])
            yield from _known(entry, ".variants.backend", [variant.backend], backends)
            yield from _valid(entry, ".variants", ranges, SpecifierSet, "a version range")
            yield from _valid(entry, ".variants", needs, Requirement, "a requirement")
            yield from _valid(entry, ".variants", gpus, archs.CANONICAL.fullmatch, "a target")
    for name, limit in recipes.limit.items():
        yield from _valid(f"limit.{name}", ".runtime", [limit.runtime], SpecifierSet, "a version range")
        yield from _valid(f"limit.{name}", ".constraints", limit.constraints, Requirement, "a requirement")


def _loading(recipes: Recipes) -> Problems:
    for section in ("first_use", "binary_interface", "kernel_choice"):
        for name, entry in getattr(recipes, section).items():
            yield from _valid(f"{section}.{name}", ".versions", [entry.versions], SpecifierSet, "a version range")
    for name, choice in recipes.kernel_choice.items():
        yield from _valid(f"kernel_choice.{name}", ".oldest", [choice.oldest], archs.CANONICAL.fullmatch, "a target")


def _valid(entry: str, key: str, values: Iterable[str], parse: Callable[[str], object], what: str) -> Problems:
    for value in values:
        try:
            valid = parse(value) is not None
        except ValueError:
            valid = False
        if not valid:
            yield entry, f"{key} holds {value!r}, which is not {what}"


def _known(entry: str, key: str, values: Iterable[str], known: Container[str]) -> Problems:
    for value in values:
        if value not in known:
            yield entry, f"{key} names {value!r}, which no recipe defines"
