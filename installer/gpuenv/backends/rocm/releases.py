"""Which GPUs each ROCm release serves, as themselves or as a relative."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.facts.situation import Situation
from gpuenv.model import archs
from gpuenv.model.builds import Build, Runtime, Stack, Style
from gpuenv.model.needs import Misfit, Needs
from gpuenv.rules.toolkits import Part
from gpuenv.versions import at_least, major_of, numbers

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
PARTS = (
    Part("include", "runtime headers of its own release"),
    Part("lib", "the HIP runtime"),
    Part("linker", "the linker name libamdhip64.so", essential=False),
    Part("cmake", "hip-config.cmake", essential=False),
    Part("bitcode", "device libraries"),
)
_SPELLING = re.compile(
    r"(?:amdgcn-amd-amdhsa--)?gfx[_-]?([0-9a-fx]{3,4})(?:-all|-[di]gpu|-dcgpu|-strict)?(?::(?:xnack|sramecc)[+-])*"
)


def expand(word: str, recipes: Recipes) -> list[str]:
    """A family such as gfx110X stands for its members that are served, and names none of them outright."""
    if not (found := _SPELLING.fullmatch(word)):
        return []
    name = f"gfx{found[1]}"
    if name.endswith("x"):
        return _served_members(name, recipes)
    return [name] if name in recipes.amd_arch else []


def _served_members(family: str, recipes: Recipes) -> list[str]:
    served = {target for index in recipes.rocm_index.values() for target in index.targets}
    members = {member: entry for member, entry in recipes.amd_arch.items() if member[:-1] == family[:-1]}
    return [member for member, entry in members.items() if member in served and not entry.known_bad]


def override_target(value: str) -> str | None:
    """The target that a value of the override presents."""
    parts = numbers(value.strip())
    return "gfx{}{:x}{:x}".format(*parts) if len(parts) == 3 else None


def presented_as(variables: Mapping[str, str], gpus: Sequence[str]) -> str | None:
    """An override works only within a GPU's own generation."""
    value = variables.get(OVERRIDE, "").strip()
    return override_target(value) if all(major_of(value) == archs.gfx_version(gpu)[0] for gpu in gpus) else None


def compile_target(runtime: Runtime, arch: str, recipes: Recipes) -> str:
    """The GPU's own target, unless it runs only as a relative."""
    if arch in runtime.targets:
        return arch
    return override_target(runtime.overrides.get(arch, "")) or arch


def same_release(toolkit: str, runtime: str) -> bool:
    """Whether two versions agree on the parts that both state. A compiler serves only its own release."""
    shared = min(len(numbers(toolkit)), len(numbers(runtime)))
    return shared >= 2 and numbers(toolkit)[:shared] == numbers(runtime)[:shared]


def misfits(stack: Stack, needs: Needs, recipes: Recipes) -> list[Misfit]:
    """The GPUs that it has no code for, and what it cannot do under WSL or with --devel."""
    runtime, found = stack.runtime, []
    targets = {arch: compile_target(runtime, arch, recipes) for arch in needs.archs}
    for arch, target in targets.items():
        if target not in stack.targets:
            found.append(Misfit(arch, f"no code for {arch}"))
        elif target != arch and len(set(targets.values())) > 1:  # The override applies to every GPU in a process.
            found.append(Misfit(arch, f"{arch} runs only as {target}, which rules out the other GPUs"))
    if needs.wsl and not at_least(runtime.version, recipes.wsl["rocm"].first_release):
        found.append(Misfit("wsl", f"{runtime} cannot reach a GPU under WSL"))
    if needs.devel and runtime.self_contained:
        found.append(Misfit("devel", "PyTorch's own ROCm wheels have no devel SDK", "leaving out --devel"))
    return found


def runtime_of(situation: Situation, known: Build | None, gpus: tuple[str, ...]) -> Runtime:
    """The installed framework's runtime. An override that its build needs stays."""
    installed, environment = situation.installed, situation.environment
    assert installed
    style: Style = "multi-arch" if "rocm-sdk-core" in environment.distributions else "self-contained"
    runtime = known.runtime if known else Runtime("rocm", installed.runtime, style=style)
    targets = installed.targets or (runtime.targets if runtime.self_contained else ())
    if not targets:
        return replace(runtime, targets=gpus, overrides={})
    value = _override_in_force(situation)
    if presented_as({OVERRIDE: value}, gpus) in targets:
        return replace(runtime, targets=targets, overrides={gpu: value for gpu in gpus if gpu not in targets})
    return replace(runtime, targets=targets)


def _override_in_force(situation: Situation) -> str:
    """The user's own value, else the one that activation sets."""
    state = situation.environment.state
    pinned = state.activation.values if state else {}
    return situation.environ.get(OVERRIDE) or pinned.get(OVERRIDE, "")
