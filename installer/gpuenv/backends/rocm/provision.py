"""Where a ROCm plan's SDK comes from."""

from collections.abc import Sequence

from gpuenv.backends.host_compilers import gcc_from_conda_forge, pinned_to, wrapped_conda_cxx
from gpuenv.backends.protocol import Order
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


def provide(order: Order, notes: Notebook) -> Provision:
    """A toolkit on the machine that is of the runtime's release, else AMD's wheels."""
    runtime, core = order.stack.runtime, wheel_sdk(order.situation, order.targets)
    loaded, devel = _loaded_release(order, core), _wants_devel(order)
    version = loaded or runtime.version
    if not order.situation.intent.devel and (system := _adopt(order, loaded, devel, notes)):
        toolchain, complete = _over_system(system), True
    elif runtime.self_contained:
        notes.warnings.append(
            f"this {FRAMEWORK.name} carries its own ROCm {version} runtime and no compiler, and no ROCm {version} "
            f"toolkit on this machine builds for {', '.join(order.targets)}. Extensions cannot be built until one "
            "is installed"
        )
        return Provision()
    else:
        adopted = bool(core and core.version == version)
        toolchain = _from_wheels(version, devel, adopted, order.prefix, notes)
        complete = adopted and not _lacks_devel(order, version)
    toolchain = pinned_to(toolchain, _host_cxx(order, toolchain, notes), order.prefix)
    if not _needs_wheels(order, complete):
        return Provision(toolchain)
    requirement = f"rocm{bracketed(_extras(order, devel))}=={version}"
    return Provision(toolchain, vendor=(requirement,), size_mb=_size_mb(order, version, has_core=bool(core)))


def _wants_devel(order: Order) -> bool:
    situation = order.situation
    wanted = situation.intent.devel or "rocm-sdk-devel" in situation.environment.distributions
    return wanted and not order.stack.runtime.self_contained


def _lacks_devel(order: Order, version: str) -> bool:
    found = order.situation.environment.distributions.get("rocm-sdk-devel")
    return _wants_devel(order) and not (found and found.version == version)


def _needs_wheels(order: Order, has_compiler: bool) -> bool:
    """Whether AMD's wheels must be asked for: for the compiler, an incoming framework or a package's libraries."""
    if order.stack.runtime.self_contained:
        return False
    return not has_compiler or bool(order.stack.incoming) or order.libraries


def _size_mb(order: Order, version: str, has_core: bool) -> int:
    """An incoming framework's own size includes the core SDK."""
    sizes, size = order.situation.recipes.package_set, 0
    if not order.stack.incoming and not has_core:
        size += sizes["rocm-core"].size_mb
    if _lacks_devel(order, version):
        size += sizes["rocm-devel"].size_mb
    return size


def _loaded_release(order: Order, core: Toolkit | None) -> str | None:
    """The runtime that the environment's wheels load, which the compiler must match. None if they load none."""
    runtime = order.stack.runtime
    if order.stack.build or runtime.self_contained:
        return runtime.version
    if core:
        return core.version
    return runtime.version if "rocm-sdk-core" in order.situation.environment.distributions else None


def _extras(order: Order, devel: bool) -> list[str]:
    if not order.stack.incoming and not devel and not order.libraries:
        return []
    return ["libraries", *(["devel"] if devel else []), *device_extras(order.stack.runtime, order.targets)]


def _host_cxx(order: Order, toolchain: Toolchain, notes: Notebook) -> HostCxx | None:
    host = order.situation.host
    if not any(compiler.complete for compiler in host.compilers):
        if toolchain.kind == "rocm-core":  # Only gpuenv's own wrappers can lead clang to it.
            fetched = gcc_from_conda_forge(order, _OLDEST_GCC, _NEWEST_GCC)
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


def _adopt(order: Order, runtime: str | None, devel: bool, notes: Notebook) -> Toolkit | None:
    """The first toolkit on the machine that fits."""
    for toolkit in _candidates(order.situation, devel):
        if problem := _unfit(toolkit, order.targets, as_it_lies=True, runtime=runtime):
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
