"""Where a CUDA plan's compiler comes from: the system, PyPI, conda-forge, or NVRTC for want of nvcc."""

from dataclasses import replace

from gpuenv.backends.cuda.drivers import driver_misfit
from gpuenv.backends.cuda.host_compiler import choose_host_cxx, limits_of
from gpuenv.backends.cuda.releases import PARTS, nearest_release, nvcc_lacks, works_with
from gpuenv.backends.host_compilers import pinned_to
from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.catalog.entries import CudaRelease
from gpuenv.catalog.recipes import Recipes
from gpuenv.model.host import Toolkit
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Prefix
from gpuenv.model.toolchain import LIBRARIES, Provision, Toolchain, ToolchainKind
from gpuenv.rules.pins import bracketed
from gpuenv.rules.toolkits import missing_parts
from gpuenv.versions import major_minor, major_of, numbers


def provide(spec: ToolchainSpec, notes: Notebook) -> Provision:
    """An nvcc with a host compiler that it accepts, wherever one can be had."""
    if spec.needs.traits.no_compiler:
        return _nvrtc_alone(spec, notes)
    recipes, system = spec.situation.recipes, _adopt(spec, notes)
    provision = Provision(_over_system(system, spec.prefix)) if system else _download(spec, notes)
    toolchain = provision.toolchain
    if not toolchain or not toolchain.root:
        return provision
    limits = limits_of(toolchain.version, system.max_gcc if system else None, recipes)
    host_cxx = choose_host_cxx(spec, toolchain.version, limits, notes)
    return replace(provision, toolchain=pinned_to(toolchain, host_cxx, spec.prefix), constraints=limits.hold_back)


def pins(toolchain: Toolchain, recipes: Recipes) -> Provision:
    """The compiler's wheels, if it comes as wheels, and limits on the consumers that it is too old for."""
    wheels: tuple[str, ...] = ()
    if toolchain.kind == "pip":
        wheels = (_compiler_wheels(recipes),)
    elif toolchain.kind == "nvrtc":
        wheels = nearest_release(toolchain.version, recipes).nvrtc
    return Provision(toolchain, pypi=wheels, constraints=nearest_release(toolchain.version, recipes).hold_back)


def _compiler_wheels(recipes: Recipes) -> str:
    return f"cuda-toolkit{bracketed(recipes.names('cuda-compiler'))}"


def _download(spec: ToolchainSpec, notes: Notebook) -> Provision:
    version = spec.stack.runtime.version
    release = _release_or_neighbour(version, spec.situation.recipes)
    if release and release.pip:
        notes.reasons.append(f"nvcc {version}: from PyPI")
        return _from_pypi(spec, release)
    if release and release.conda:
        notes.reasons.append(f"nvcc {version}: from conda-forge, in a private prefix, since PyPI has no nvcc for it")
        toolchain = _rooted("conda", version, str(spec.prefix.own / "conda-nvcc"), spec.prefix)
        return Provision(replace(toolchain, conda_specs=(f"cuda-version={version}", *release.conda)))
    if release and release.nvrtc:
        return _nvrtc(spec, release, notes)
    notes.warnings.append(f"the recipes know no nvcc for CUDA {version}, so no compiler is installed")
    return Provision()


def _release_or_neighbour(version: str, recipes: Recipes) -> CudaRelease | None:
    """A minor release that the recipes lack is to be had where its nearest relative is."""
    relatives = sorted((known for known in recipes.cuda if works_with(known, version)), key=numbers)
    if version in recipes.cuda or not relatives:
        return recipes.cuda.get(version)
    neighbour = nearest_release(max(version, relatives[0], key=numbers), recipes)
    return replace(neighbour, pip=neighbour.pip and f"{version}.*")


def _from_pypi(spec: ToolchainSpec, release: CudaRelease) -> Provision:
    runtime, recipes = spec.stack.runtime, spec.situation.recipes
    pin = runtime.toolkit_pin or release.pip
    installed = spec.situation.environment.distributions.get("cuda-toolkit")
    # A framework that is not being replaced has pinned its own patch release.
    if installed and not spec.stack.incoming and major_minor(installed.version) == runtime.version:
        pin = installed.version
    return Provision(
        _rooted("pip", runtime.version, f"{spec.prefix.site}/nvidia/cu{major_of(runtime.version)}", spec.prefix),
        pypi=(f"{_compiler_wheels(recipes)}=={pin}",),
        size_mb=recipes.package_set["cuda-compiler"].size_mb,
    )


def _nvrtc(spec: ToolchainSpec, release: CudaRelease, notes: Notebook) -> Provision:
    version, base = spec.stack.runtime.version, f"{spec.prefix.site}/nvidia"
    notes.warnings.append(
        f"neither PyPI nor conda-forge has nvcc {version}, so kernels compile through NVRTC and Triton only. "
        "torch extensions, tvm-ffi kernels and CMake projects cannot be built. To build them, install a CUDA "
        f"{major_of(version)} toolkit (NVIDIA's runfile with --toolkit --installpath=DIR needs no root; "
        "Debian 12 has nvidia-cuda-toolkit), set CUDA_HOME and run `gpuenv install` again"
    )
    return Provision(
        Toolchain("nvrtc", version, base, {"ptxas": f"{base}/cuda_nvcc/bin/ptxas"}),
        pypi=release.nvrtc,
        constraints=release.hold_back,
        size_mb=spec.situation.recipes.package_set["nvrtc"].size_mb,
    )


def _nvrtc_alone(spec: ToolchainSpec, notes: Notebook) -> Provision:
    """For a system on which nvcc has no host compiler."""
    version, recipes, traits = spec.stack.runtime.version, spec.situation.recipes, spec.needs.traits
    release, site = _release_or_neighbour(version, recipes), spec.prefix.site
    if not release or not release.nvrtc or not site:
        notes.warnings.append(f"the recipes know no NVRTC for CUDA {version}, so no compiler is installed")
        return Provision()
    notes.reasons.append(
        f"NVRTC {version}: from PyPI, to compile kernels at run time. Extensions cannot be built: {traits.no_compiler}"
    )
    return Provision(
        Toolchain("nvrtc", version, str(site / "nvidia"), {LIBRARIES: str(site / release.nvrtc_folder)}),
        pypi=release.nvrtc,
        size_mb=recipes.package_set["nvrtc"].size_mb,
    )


def _rooted(kind: ToolchainKind, version: str, base: str, prefix: Prefix) -> Toolchain:
    root = prefix.own / "cuda"
    paths = {"root": root, "bin": root / "bin", "lib": root / "lib", "ptxas": root / "bin/ptxas"}
    return Toolchain(kind, version, base, {name: str(path) for name, path in paths.items()})


def _over_system(toolkit: Toolkit, prefix: Prefix) -> Toolchain:
    toolchain = _rooted("system", toolkit.version or "", toolkit.path, prefix)
    if toolkit.layout == "distribution":  # Its files are spread over /usr, where every tool looks anyway.
        return replace(toolchain, paths={"root": "/usr", "bin": "/usr/bin", "ptxas": "/usr/bin/ptxas"})
    return toolchain


def _adopt(spec: ToolchainSpec, notes: Notebook) -> Toolkit | None:
    current = spec.situation.environment.toolchain
    if current and current.kind in ("pip", "conda") and current.version == spec.stack.runtime.version:
        return None  # It is downloaded already.
    toolkits = spec.situation.host.toolkits
    candidates = [
        kit for kit in toolkits if kit.backend == "cuda" and kit.layout in ("system", "distribution", "conda")
    ]
    for toolkit in sorted(candidates, key=lambda kit: not current or kit.path != current.base):
        if problem := _unfit(toolkit, spec):
            notes.passed_over.append(f"the CUDA toolkit at {toolkit.path}: {problem}")
            continue
        notes.reasons.append(f"nvcc {toolkit.version}: the toolkit at {toolkit.path} fits, so none is downloaded")
        return toolkit
    return None


def _unfit(toolkit: Toolkit, spec: ToolchainSpec) -> str | None:
    situation, version = spec.situation, toolkit.version
    if not toolkit.compiler or not version or not toolkit.targets:
        return "it has no working nvcc"
    if missing := nvcc_lacks(version, toolkit.targets, spec.targets, situation.recipes):
        return f"nvcc {version} cannot build {', '.join(missing)}"
    if problem := _other_release(version, spec):
        return problem
    for driver in spec.needs.drivers:
        if misfit := driver_misfit(version, driver, situation.recipes):
            return misfit.text
    if lacking := missing_parts(toolkit, PARTS):
        return f"it lacks {' and '.join(lacking)}"
    if not _is_on_every_machine(toolkit, spec):
        return "not every host profile has it"
    return None


def _is_on_every_machine(toolkit: Toolkit, spec: ToolchainSpec) -> bool:
    if toolkit.path.startswith(str(spec.prefix.path)):
        return True  # It travels with the environment.
    return all(any(kit.path == toolkit.path for kit in host.toolkits) for host in spec.situation.intent.machines)


def _other_release(version: str, spec: ToolchainSpec) -> str | None:
    """A release that merely works with the framework's is taken only where the very one cannot be downloaded."""
    installed, wanted = spec.situation.installed, spec.stack.runtime.version
    framework = spec.stack.build or (installed if installed and installed.backend == "cuda" else None)
    release = spec.situation.recipes.cuda.get(wanted)
    downloadable = release and (release.pip or release.conda)
    if not framework or major_minor(version) == wanted or (works_with(version, wanted) and not downloadable):
        return None
    return f"it is CUDA {version}, and {framework.package} is built with {wanted}"
