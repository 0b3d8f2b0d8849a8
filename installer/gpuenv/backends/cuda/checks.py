"""What doctor looks for on NVIDIA machines and in CUDA environments."""

import os
from collections.abc import Iterator
from pathlib import Path

from gpuenv.backends.cuda.drivers import driver_misfit, driver_of
from gpuenv.backends.cuda.host_compiler import default_problem, limits_of
from gpuenv.backends.cuda.releases import release_lacks, works_with
from gpuenv.backends.visibility import hidden_gpus, view_through
from gpuenv.facts.inspection import Check, Inspection, only_on
from gpuenv.facts.reports import (
    COMPILER_REMEDY,
    DROP_REMEDY,
    PIN,
    PROVIDE_COMPILER,
    builds_take,
    compiler_problem,
    versions_of,
)
from gpuenv.model.host import Toolkit
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.versions import first_dotted, major_minor, major_of

_LINUX_DRIVERS = ("lib/*-linux-gnu/libcuda.so.[0-9][0-9][0-9].*", "lib*/libcuda.so.[0-9][0-9][0-9].*")


def driver_change(inspection: Inspection) -> Iterator[Problem]:
    """A driver of another branch than at install. That may be meant, and other checks say what it breaks."""
    state, driver = inspection.state, inspection.host.nvidia_driver
    if state and state.driver and driver and driver.version and major_of(driver.version) != major_of(state.driver):
        evidence = (f"it was {state.driver} at install, and is {driver.version}",)
        remedy = "Nothing to do while the build still fits. `gpuenv install` takes the newest that does."
        yield Problem("driver-changed", "info", "the NVIDIA driver has changed since the install", evidence, remedy)


def linux_driver_in_wsl(inspection: Inspection) -> Iterator[Problem]:
    """A Linux driver inside WSL, which shadows the one that Windows passes in."""
    if not inspection.host.wsl:
        return
    # A container is given Windows' own library in the same folder. That one has the version of the driver that answers.
    driver = inspection.host.nvidia_driver
    passed_in = f"libcuda.so.{driver.version}" if driver and driver.state == "fine" else ""
    found = (file for pattern in _LINUX_DRIVERS for file in inspection.system.find("/usr", pattern))
    if files := tuple(file for file in found if Path(file).name != passed_in):
        command = f": `{inspection.root_commands.remove_driver}`" if inspection.root_commands else ""
        remedy = f"Remove it{command}. WSL uses the Windows driver."
        yield Problem("wsl-linux-driver", "error", "a Linux NVIDIA driver is installed inside WSL", files, remedy)


def stubs(inspection: Inspection) -> Iterator[Problem]:
    """The driver's own library is tens of megabytes, and is never in a stubs folder."""
    for entry in inspection.entries("LD_LIBRARY_PATH"):
        libraries = (Path(entry, "libcuda.so.1"), Path(entry, "libnvidia-ml.so.1"))
        found = [file for file in libraries if file.exists() and "stubs" in (*file.parts, *file.resolve().parts)]
        if found:
            evidence = (f"{found[0]} is a link stub", inspection.setting("LD_LIBRARY_PATH"))
            summary, repair = (
                "a toolkit's stub is loaded in place of the driver",
                Repair(drops=(("LD_LIBRARY_PATH", entry),)),
            )
            yield Problem("stub-library", "error", summary, evidence, DROP_REMEDY, repair)


def masks(inspection: Inspection) -> Iterator[Problem]:
    """A mask that hides every GPU."""
    return hidden_gpus(inspection, view_through(inspection, ["CUDA_VISIBLE_DEVICES"]))


def compute_capability(inspection: Inspection) -> Iterator[Problem]:
    """A consumer that asks an nvidia-smi which is too old to know."""
    name = inspection.recipes.quirk["needs-compute-cap"].variable
    if (
        inspection.targets
        and not inspection.variables.get(name)
        and (victim := inspection.affected_by("needs-compute-cap"))
    ):
        summary = f"{victim.name} cannot learn the GPU's architecture from this old driver"
        evidence = (f"{name} is unset", *versions_of([victim]))
        yield Problem("arch-list-wrong", "error", summary, evidence, f"{BY_FIX} to set it at activation.", PIN)


def nvcc_parts(inspection: Inspection) -> Iterator[Problem]:
    """pip moves the compiler's wheels one by one."""
    parts = inspection.named("nvcc-parts") if "nvidia-cuda-nvcc" in inspection.distributions else []
    if len({major_minor(dist.version) for dist in parts}) > 1 and not _is_there_for_its_assembler(inspection):
        summary = "nvcc, its code generator and its headers are of different CUDA releases"
        remedy = f"{BY_FIX} to put them at one version."
        yield Problem("nvcc-parts-differ", "error", summary, versions_of(parts), remedy, PROVIDE_COMPILER)


def _is_there_for_its_assembler(inspection: Inspection) -> bool:
    """Some packages bring nvcc's wheel only for ptxas, which reads no headers."""
    if inspection.consumers or inspection.toolchain or (inspection.toolkit_home and inspection.toolkit_home.variable):
        return False
    return bool(inspection.named("ptxas-users"))


def nvcc_release(inspection: Inspection) -> Iterator[Problem]:
    """An nvcc whose code the framework or the driver cannot load."""
    toolkit, installed = inspection.working_toolkit, inspection.installed
    if not toolkit or not toolkit.version or (inspection.toolchain and not inspection.toolchain.root):
        return
    if installed and installed.backend == "cuda" and not works_with(toolkit.version, installed.runtime):
        summary = f"nvcc is of another CUDA major than {installed.package}"
        built = f"{installed.package} is built with CUDA {installed.runtime}"
        yield compiler_problem(inspection, "nvcc-mismatch", summary, builds_take(toolkit), built)
    elif inspection.gpus and (problem := _driver_problem(inspection, toolkit.version)):
        summary = "the driver cannot run what nvcc builds"
        yield compiler_problem(inspection, "nvcc-too-new-for-driver", summary, builds_take(toolkit), problem)


def _driver_problem(inspection: Inspection, version: str) -> str | None:
    driver = driver_of(inspection.host)
    if driver and major_of(driver.runtime or "") >= major_of(version):
        return None  # Its libraries say so, also where they are forward-compatibility ones.
    misfit = driver_misfit(version, driver, inspection.recipes) if driver else None
    return misfit.text if misfit and misfit.cure else None


def ptxas(inspection: Inspection) -> Iterator[Problem]:
    """The assembler that Triton runs."""
    name = inspection.recipes.quirk["needs-older-ptxas"].variable
    if "triton" not in inspection.distributions:
        return
    if path := inspection.variables.get(name):
        if problem := _ptxas_problem(inspection, path):
            summary, evidence = "Triton is given a ptxas that does not fit", (inspection.setting(name), problem)
            yield Problem("ptxas-unfit", "error", summary, evidence, COMPILER_REMEDY, PROVIDE_COMPILER)
    elif problem := _bundled_ptxas_problem(inspection):
        summary, evidence = "Triton's own ptxas does not fit the GPU", (problem, f"{name} is unset")
        yield Problem("ptxas-unfit", "error", summary, evidence, COMPILER_REMEDY, PROVIDE_COMPILER)
    elif victim := inspection.affected_by("needs-older-ptxas"):
        too_new = f"its own ptxas is too new for {driver_of(inspection.host)}, and {name} is unset"
        summary = "the driver will reject Triton's kernels"
        yield Problem(
            "ptxas-unfit", "warning", summary, (*versions_of([victim]), too_new), COMPILER_REMEDY, PROVIDE_COMPILER
        )


def _bundled_ptxas_problem(inspection: Inspection) -> str | None:
    """Later releases of Triton bundle a second ptxas for the newest GPUs."""
    folder = inspection.distributions["triton"].info.parent / "triton/backends/nvidia/bin"
    versions = [version for program in folder.glob("ptxas*") if (version := _release_of(inspection, str(program)))]
    lacking = [
        arch
        for arch in inspection.targets
        if versions and all(release_lacks(v, [arch], inspection.recipes) for v in versions)
    ]
    return f"its ptxas is release {' and '.join(versions)}, and cannot build {', '.join(lacking)}" if lacking else None


def _release_of(inspection: Inspection, program: str) -> str | None:
    return first_dotted(inspection.system.run(program, "--version", timeout=30).stdout.partition("release ")[2])


def conda_sees_no_gpu(log: str, inspection: Inspection) -> Iterator[Problem]:
    """conda solves for the machine that it runs on, which on a login node has no GPU."""
    name = "CONDA_OVERRIDE_CUDA"
    if "__cuda" in log and not inspection.host.gpus_for("cuda") and not inspection.variables.get(name):
        remedy = f"Set {name} to the CUDA version of the GPU nodes, as in `export {name}=12.6`, and run conda again."
        evidence = (f"this machine has no NVIDIA driver, and {name} is unset",)
        yield Problem(
            "conda-sees-no-gpu",
            "warning",
            "conda will not install CUDA builds here",
            evidence,
            remedy,
            clues=("__cuda",),
        )


def _ptxas_problem(inspection: Inspection, path: str) -> str | None:
    version = _release_of(inspection, path)
    if not version:
        return "it does not run"
    if missing := release_lacks(version, inspection.compile_targets, inspection.recipes):
        return f"it cannot build {', '.join(missing)}"
    return _driver_problem(inspection, version)


def host_compiler(inspection: Inspection) -> Iterator[Problem]:
    """A C++ compiler that nvcc rejects."""
    toolkit = inspection.working_toolkit
    if not toolkit or not (inspection.builds_gpu_code or inspection.host.compilers):
        return
    if not _is_reported_as_gone(inspection) and (problem := _host_compiler_problem(inspection, toolkit)):
        summary = "nvcc cannot use the host's C++ compiler"
        yield compiler_problem(inspection, "host-compiler-unfit", summary, problem, f"builds take {toolkit.compiler}")


def _is_reported_as_gone(inspection: Inspection) -> bool:
    """Where something would run it, a compiler that a variable names and that is gone has a finding of its own."""
    named = [compiler for compiler in inspection.host.compilers if compiler.source in ("CC", "CXX")]
    is_gone = any(not compiler.version for compiler in named)
    return is_gone and bool(inspection.consumers or inspection.named("c-consumers"))


def _host_compiler_problem(inspection: Inspection, toolkit: Toolkit) -> str | None:
    if pinned := inspection.toolchain and inspection.toolchain.host_cxx:
        return None if os.path.exists(pinned.path) else f"the pinned {pinned.path} is gone"
    version = toolkit.version or ""
    limits = limits_of(version, toolkit.max_gcc, inspection.recipes)
    return default_problem(inspection.host, version, limits, strict=False)


ANYWHERE: tuple[Check, ...] = (driver_change,)
OWN: tuple[Check, ...] = (
    *only_on(LINUX, linux_driver_in_wsl, stubs),
    masks,
    *only_on(LINUX, compute_capability, nvcc_parts, nvcc_release, ptxas, host_compiler),
)
