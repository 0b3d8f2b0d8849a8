"""All the recipes. docs/recipes.md describes the sections."""

from functools import cached_property

from gpuenv.catalog import entries
from gpuenv.catalog.gpu_entries import GpuTables
from gpuenv.catalog.package_entries import Clash, Limit, Package
from gpuenv.catalog.released_keys import with_current_keys
from gpuenv.catalog.sections import Section


class Recipes(GpuTables):
    cuda = Section(entries.CudaRelease)
    cuda_build = Section(entries.CudaBuild)
    cpu_build = Section(entries.CpuBuild)
    xpu_build = Section(entries.XpuBuild)
    xpu_variable = Section(entries.Variable)
    jetpack = Section(entries.JetPack)
    conda_name = Section(entries.CondaName)
    torch = Section(entries.TorchRelease)
    rocm_index = Section(entries.RocmIndex)
    rocm = Section(entries.RocmRelease)
    libraries = Section(entries.Libraries)
    cuda_variable = Section(entries.Variable)
    rocm_variable = Section(entries.Variable)
    optional_variable = Section(entries.Variable)
    wsl = Section(entries.WslSupport)
    gcc = Section(entries.GccRelease)
    bundle = Section(entries.Bundle)
    bundle_family = Section(entries.BundleFamily)
    quirk = Section(entries.Quirk)
    known_bad = Section(entries.KnownBad)
    distribution = Section(entries.RootCommands)
    symptom = Section(entries.Symptom)
    first_use = Section(entries.FirstUse)
    load_variable = Section(entries.Variable)
    excuse = Section(entries.Excuse)
    binary_interface = Section(entries.BinaryInterface)
    runtime_break = Section(entries.RuntimeBreak)
    kernel_choice = Section(entries.KernelChoice)
    module = Section(entries.Module)
    system_library = Section(entries.SystemLibrary)
    package_set = Section(entries.PackageSet)
    package = Section(Package, with_current_keys)
    limit = Section(Limit)
    clash = Section(Clash)
    collision = Section(entries.PackageSet)

    @cached_property
    def packages_by_name(self) -> dict[str, tuple[str, Package]]:
        """Each name that means a GPU package, with that package's plain name and its entry."""
        found: dict[str, tuple[str, Package]] = {}
        for key, package in self.package.items():
            for name in package.members or (key,):
                builds = (variant.distribution_of(name) for variant in package.variants if not variant.on_cpu)
                found |= dict.fromkeys((name, *package.aliases, *builds), (name, package))
        return found

    def names(self, package_set: str) -> tuple[str, ...]:
        """The names and patterns in a package set."""
        return self.package_set[package_set].names


SECTIONS = tuple(
    name for owner in (GpuTables, Recipes) for name, value in vars(owner).items() if isinstance(value, Section)
)
VENDOR_WHEELS = "rocm-wheels"
"""The package set that only a vendor's index serves."""
