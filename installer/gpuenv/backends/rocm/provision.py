"""Where a ROCm plan's SDK comes from."""

from collections.abc import Sequence

from gpuenv.backends.host_compilers import gcc_from_conda_forge, pinned_to, wrapped_conda_cxx
from gpuenv.backends.protocol import ToolchainSpec
from gpuenv.backends.rocm.releases import PARTS, same_release
from gpuenv.facts.situation import Situation
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.amd_toolkits import ROCM_TOOLKITS
from gpuenv.model.host import Toolkit
from gpuenv.model.notes import Notebook
from gpuenv.model.prefix import Prefix
from gpuenv.model.toolchain import HostCxx, Provision, Toolchain
from gpuenv.rules.pins import bracketed, device_extras
from gpuenv.rules.toolkits import missing_parts, unbuildable

_CORE_NOTE = (
    "the core SDK builds plain HIP kernels. Typical torch extensions include math library headers and "
    "need `gpuenv install --devel`"
)
_OLDEST_GCC, _NEWEST_GCC = 11, 14
_WHEEL_FOLDERS = {
    "bin": "bin",
    "lib": "lib",
    "clang": "lib/llvm/bin",
    "bitcode": "lib/llvm/amdgcn/bitcode",
    "cmake": "lib/cmake/hip",
}


def wheel_sdk(situation: Situation, targets: Sequence[str]) -> Toolkit | None:
    """The environment's rocm-sdk-core, if it can compile for the targets."""
    site = str(situation.environment.prefix.site)
    cores = (kit for kit in situation.host.toolkits if kit.layout == "rocm-sdk-core" and kit.path.startswith(site))
    return next((core for core in cores if core.version and not _unfit(core, targets, as_it_lies=False)), None)


def provide(spec: ToolchainSpec, notes: Notebook) -> Provision:
    """A toolkit on the machine that is of the runtime's release, else AMD's wheels."""
    if spec.needs.traits.no_compiler:
        return _runtime_alone(spec, notes)
    runtime, core = spec.stack.runtime, wheel_sdk(spec.situation, spec.targets)
    loaded, devel = _loaded_release(spec, core), _wants_devel(spec)
    version = loaded or runtime.version
    if not spec.situation.intent.devel and (system := _adopt(spec, loaded, devel, notes)):
        toolchain, complete = _over_system(system), True
    elif runtime.self_contained:
        notes.warnings.append(
            f"this {FRAMEWORK.name} carries its own ROCm {version} runtime and no compiler, and no ROCm {version} "
            f"toolkit on this machine builds for {', '.join(spec.targets)}. Extensions cannot be built until one "
            "is installed"
        )
        return Provision()
    else:
        adopted = bool(core and core.version == version)
        toolchain = _from_wheels(version, devel, adopted, spec.prefix, notes)
        complete = adopted and not _lacks_devel(spec, version)
    toolchain = pinned_to(toolchain, _host_cxx(spec, toolchain, notes), spec.prefix)
    if not _needs_wheels(spec, complete):
        return Provision(toolchain)
    requirement = f"rocm{bracketed(_extras(spec, devel))}=={version}"
    return Provision(toolchain, vendor=(requirement,), size_mb=_size_mb(spec, version, has_core=bool(core)))


def _runtime_alone(spec: ToolchainSpec, notes: Notebook) -> Provision:
    """For a system on which hipcc has no host compiler. An installed framework has brought its runtime."""
    version = spec.stack.runtime.version
    notes.reasons.append(
        f"ROCm {version}: from AMD's wheels. Extensions cannot be built: {spec.needs.traits.no_compiler}"
    )
    has_core = "rocm-sdk-core" in spec.situation.environment.distributions
    if not _needs_wheels(spec, has_compiler=has_core or bool(spec.stack.build)):
        return Provision()
    requirement = f"rocm{bracketed(_extras(spec, devel=False))}=={version}"
    return Provision(vendor=(requirement,), size_mb=_size_mb(spec, version, has_core))


def _wants_devel(spec: ToolchainSpec) -> bool:
    situation = spec.situation
    wanted = situation.intent.devel or "rocm-sdk-devel" in situation.environment.distributions
    return wanted and not spec.stack.runtime.self_contained and not spec.needs.traits.no_compiler


def _lacks_devel(spec: ToolchainSpec, version: str) -> bool:
    found = spec.situation.environment.distributions.get("rocm-sdk-devel")
    return _wants_devel(spec) and not (found and found.version == version)


def _needs_wheels(spec: ToolchainSpec, has_compiler: bool) -> bool:
    """Whether AMD's wheels must be asked for: for the compiler, an incoming framework or a package's libraries."""
    if spec.stack.runtime.self_contained:
        return False
    return not has_compiler or bool(spec.stack.incoming) or spec.libraries


def _size_mb(spec: ToolchainSpec, version: str, has_core: bool) -> int:
    """An incoming framework's own size includes the core SDK."""
    sizes, size = spec.situation.recipes.package_set, 0
    if not spec.stack.incoming and not has_core:
        size += sizes["rocm-core"].size_mb
    if _lacks_devel(spec, version):
        size += sizes["rocm-devel"].size_mb
    return size


def _loaded_release(spec: ToolchainSpec, core: Toolkit | None) -> str | None:
    """The runtime that the environment's wheels load, which the compiler must match. None if they load none."""
    runtime = spec.stack.runtime
    if spec.stack.build or runtime.self_contained:
        return runtime.version
    if core:
        return core.version
    return runtime.version if "rocm-sdk-core" in spec.situation.environment.distributions else None


def _extras(spec: ToolchainSpec, devel: bool) -> list[str]:
    if not spec.stack.incoming and not devel and not spec.libraries:
        return []
    return ["libraries", *(["devel"] if devel else []), *device_extras(spec.stack.runtime, spec.targets)]


def _host_cxx(spec: ToolchainSpec, toolchain: Toolchain, notes: Notebook) -> HostCxx | None:
    host = spec.situation.host
    if not any(compiler.complete for compiler in host.compilers):
        if toolchain.kind == "rocm-core":  # Only gpuenv's own wrappers can lead clang to it.
            fetched = gcc_from_conda_forge(spec, _OLDEST_GCC, _NEWEST_GCC)
            notes.reasons.append(f"host compiler gcc {fetched.version}, from conda-forge: no g++ compiles C++ here")
            return fetched
        notes.warnings.append(
            "HIP needs the C++ headers and linker of a g++; install one with your distribution's packages"
        )
    return wrapped_conda_cxx(host, notes)


def _from_wheels(version: str, devel: bool, adopted: bool, prefix: Prefix, notes: Notebook) -> Toolchain:
    part = "devel" if devel else "core"
    origin = "the environment's own is adopted" if adopted else "from AMD's wheels"
    notes.reasons += [f"ROCm {version} {part} SDK: {origin}", *([] if devel else [_CORE_NOTE])]
    base = f"{prefix.site}/_rocm_sdk_{part}"
    root = base if devel else str(prefix.own / "rocm")
    paths = {"root": root, **{name: f"{root}/{folder}" for name, folder in _WHEEL_FOLDERS.items()}}
    return Toolchain("rocm-devel" if devel else "rocm-core", version, base, paths)


def _over_system(toolkit: Toolkit) -> Toolchain:
    # A distribution's library folder is searched anyway, and as a run path it would outrank the wheels'.
    wanted = ("clang", "bitcode", "cmake", *(() if toolkit.layout == "distribution" else ("lib",)))
    parts = {name: path for name, path in toolkit.parts.items() if name in wanted}
    paths = {"root": toolkit.path, "bin": f"{toolkit.path}/bin", **parts}
    return Toolchain("system", toolkit.version or "", toolkit.path, paths)


def _unfit(toolkit: Toolkit, targets: Sequence[str], as_it_lies: bool, runtime: str | None = None) -> str | None:
    if not toolkit.compiler:
        return "it has no hipcc"
    if lacking := missing_parts(toolkit, PARTS, as_it_lies=as_it_lies):
        return f"it lacks {' and '.join(lacking)}"
    if missing := unbuildable(toolkit.targets, "", targets):
        return f"it cannot build {', '.join(missing)}"
    if runtime and not same_release(toolkit.version or "", runtime):
        return f"it is ROCm {toolkit.version}, and the environment's runtime is {runtime}"
    return None


def _adopt(spec: ToolchainSpec, runtime: str | None, devel: bool, notes: Notebook) -> Toolkit | None:
    """The first toolkit on the machine that fits."""
    for toolkit in _candidates(spec.situation, devel):
        if problem := _unfit(toolkit, spec.targets, as_it_lies=True, runtime=runtime):
            notes.passed_over.append(f"the ROCm toolkit at {toolkit.path}: {problem}")
            continue
        notes.reasons.append(f"ROCm {toolkit.version}: the toolkit at {toolkit.path} fits")
        return toolkit
    return None


def _candidates(situation: Situation, devel: bool) -> list[Toolkit]:
    """What hip_DIR or ROCM_PATH names comes first. /opt/rocm and the distribution's follow, unless devel is wanted."""
    current, site = situation.environment.toolchain, str(situation.environment.prefix.site)
    named, others = [], []
    for kit in situation.host.toolkits:
        if kit.backend != "rocm" or kit.layout == "gpuenv" or kit.path.startswith(site):
            continue
        if {"hip_DIR", *ROCM_TOOLKITS.home_variables} & set(kit.pointers) or (current and kit.path == current.base):
            named.append(kit)
        elif not devel and not kit.layout.startswith("rocm-sdk"):  # Another environment's counts only if named.
            others.append(kit)
    return sorted(named, key=lambda kit: "hip_DIR" not in kit.pointers) + others
