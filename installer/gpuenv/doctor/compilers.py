"""The GPU compiler that a build would run. Having none is no fault."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from gpuenv.backends import backend_named
from gpuenv.doctor.packages import framework_needs
from gpuenv.environment.distributions import follow
from gpuenv.facts.inspection import Inspection, only_on
from gpuenv.facts.reports import builds_take, compiler_problem
from gpuenv.host.toolkits import TOOLKIT_KINDS
from gpuenv.model.host import Toolkit
from gpuenv.model.platforms import LINUX
from gpuenv.model.problem import Problem
from gpuenv.rules.toolkits import missing_parts


def toolkit_variable(inspection: Inspection) -> Iterator[Problem]:
    """A variable that points to no compiler."""
    home, toolkit = inspection.toolkit_home, inspection.toolkit
    if not inspection.backend or not home or not home.variable or (toolkit and toolkit.compiler):
        return
    lacking = f"{home.path} has no bin/{TOOLKIT_KINDS[inspection.backend].compiler}"
    problem = compiler_problem(
        inspection, "toolkit-variable-wrong", f"{home.variable} points to no usable toolkit", lacking
    )
    if _is_meant_for_compiling(home.path, inspection):
        yield problem
        return
    # Runtime-only images set these too, and that is no fault until something wants to compile.
    remedy = "If you need a compiler, `gpuenv install --no-torch` sets one up."
    yield replace(problem, severity="info", repair=None, remedy=remedy)


def _is_meant_for_compiling(home: str, inspection: Inspection) -> bool:
    """Something here compiles, or there is a compiler to point to, or the path is a mistyped one."""
    if inspection.consumers or inspection.toolchain or _compilers(inspection, inspection.backend):
        return True
    return bool(inspection.installed and re.search(r"/bin(/|$)|/lib(64)?$|:", home))


def _compilers(inspection: Inspection, backend: str | None) -> list[Toolkit]:
    return [kit for kit in inspection.host.toolkits if kit.compiler and kit.backend == backend]


def completeness(inspection: Inspection) -> Iterator[Problem]:
    """A toolkit that builds cannot use as it lies."""
    home, toolkit = inspection.toolkit_home, inspection.toolkit
    if not inspection.backend or not home or not toolkit or not toolkit.compiler or not inspection.builds_gpu_code:
        return
    lacks = missing_parts(toolkit, backend_named(inspection.backend).toolchains.parts, as_it_lies=True)
    if lacks and (inspection.consumers or not home.on_path):
        summary = f"the toolkit at {toolkit.path} is incomplete"
        yield compiler_problem(inspection, "toolkit-partial", summary, f"it lacks {', '.join(lacks)}")


def unreachable_wheel(inspection: Inspection) -> Iterator[Problem]:
    """A compiler among the environment's wheels, which its consumers do not look for."""
    if not inspection.consumers or _builds_are_led_somewhere(inspection):
        return
    site = str(inspection.prefix.site)
    if wheels := [kit for kit in inspection.own_toolkits() if kit.compiler and kit.path.startswith(site)]:
        summary = f"{inspection.consumers[0].name} cannot find the environment's compiler"
        evidence = f"nothing points to {wheels[0].path}, which is not a complete toolkit"
        problem = compiler_problem(inspection, "toolkit-partial", summary, evidence)
        if _is_another_packages(wheels[0], inspection):
            remedy = "If it should compile kernels at run time, `gpuenv install` sets up a compiler."
            problem = replace(problem, severity="info", repair=None, remedy=remedy)
        yield problem


def _builds_are_led_somewhere(inspection: Inspection) -> bool:
    home, toolkit = inspection.toolkit_home, inspection.toolkit
    return bool((home and home.variable) or (toolkit and toolkit.compiler))


def _is_another_packages(toolkit: Toolkit, inspection: Inspection) -> bool:
    """A package that brings a compiler for itself finds it, and the others are as well off as with none."""
    installed, program = inspection.distributions, f"/bin/{TOOLKIT_KINDS[toolkit.backend].compiler}"
    stack = {dist.name for dist in inspection.named("gpu-stack")}
    roots = [Requirement(name) for name in installed if name not in stack]
    brought = follow(roots, installed, inspection.prefix.python or "")[0] - framework_needs(inspection)[0]
    return any(installed[name].files(containing=program) for name in brought & stack)


def targets(inspection: Inspection) -> Iterator[Problem]:
    """A compiler that is too old or too new for the GPU."""
    toolkit = inspection.working_toolkit
    if not toolkit or not toolkit.targets or (inspection.toolchain and not inspection.toolchain.root):
        return
    backend = backend_named(toolkit.backend)
    missing = backend.toolchains.unbuildable(
        toolkit.version or "", toolkit.targets, inspection.compile_targets, inspection.recipes
    )
    if not missing:
        return
    summary = f"{backend.programs[0]} cannot build for {', '.join(missing)}"
    listed = f"it lists {' '.join(toolkit.targets)}"
    others = [_what_it_builds(kit) for kit in _compilers(inspection, backend.name) if kit.path != toolkit.path]
    yield compiler_problem(inspection, "compiler-lacks-target", summary, builds_take(toolkit), listed, *others)


def _what_it_builds(toolkit: Toolkit) -> str:
    return f"{toolkit.compiler} is version {toolkit.version}, and lists {' '.join(toolkit.targets) or 'no targets'}"


CHECKS = only_on(LINUX, toolkit_variable, completeness, unreachable_wheel, targets)
