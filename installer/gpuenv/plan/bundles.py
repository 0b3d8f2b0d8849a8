"""Choose the archive of a release that serves an environment's GPUs."""

import string
from collections.abc import Sequence
from dataclasses import dataclass

from gpuenv.catalog.recipes import Recipes
from gpuenv.environment.distributions import normalise
from gpuenv.errors import Refusal
from gpuenv.model import archs
from gpuenv.model.builds import Runtime
from gpuenv.model.state import State
from gpuenv.model.vendors import CPU
from gpuenv.versions import at_least, major_of

_PTX_ONLY_DRIVER = "570"
"""The legacy bundles hold only PTX, which no older driver compiles."""


@dataclass(frozen=True)
class Artifact:
    """An entry of the release's manifest."""

    asset_name: str
    install_kind: str
    gfx_target: str | None = None
    mapped_targets: tuple[str, ...] | None = None
    runtime_line: str | None = None
    coverage_class: str | None = None
    supported_sms: tuple[str, ...] | None = None
    rank: int | None = None

    @property
    def targets(self) -> tuple[str, ...]:
        sms = (f"sm_{sm.removeprefix('sm_').replace('.', '')}" for sm in self.supported_sms or ())
        return tuple(target.lower() for target in self.mapped_targets or ()) or tuple(map(archs.plain, sms))

    @property
    def runtime_major(self) -> int:
        """0 for one that carries its own runtime."""
        return major_of((self.runtime_line or "").lstrip(string.ascii_letters))


def choose_artifact(name: str, artifacts: Sequence[Artifact], state: State, machine: str) -> Artifact:
    """The narrowest one that has code for every target, on the environment's line of runtime."""
    kind = f"linux-{'arm64-' if machine == 'aarch64' else ''}{state.backend}".replace(f"arm64-{CPU}", "arm64")
    offered = [artifact for artifact in artifacts if artifact.install_kind == kind]
    if not offered:
        raise Refusal(f"this release of {name} has no {kind} bundle", "Name another release with --bundle-url.")
    line = ""
    if state.toolchain and any(artifact.runtime_major for artifact in offered):
        offered = _on_line(offered, major_of(state.toolchain.version))
        line = f" on {Runtime(state.backend, state.toolchain.version)}"
    # Exactly, never by prefix: the gfx103X bundle has no code for gfx1036.
    wanted, offered = set(map(archs.plain, state.compile_archs)), _for_driver(offered, state.driver)
    for artifact in offered:
        if wanted <= set(artifact.targets):
            return artifact
    raise _none_covers(name, wanted, offered, line)


def _on_line(offered: list[Artifact], major: int) -> list[Artifact]:
    """Best first. The runtime is not bundled, and a newer line than the environment's may be beyond the driver too."""
    runnable = (artifact for artifact in offered if artifact.runtime_major <= major)
    return sorted(
        runnable, key=lambda a: (-a.runtime_major, a.coverage_class == "portable", len(a.targets), a.rank or 0)
    )


def _for_driver(offered: list[Artifact], driver: str | None) -> list[Artifact]:
    if not driver or at_least(driver, _PTX_ONLY_DRIVER):
        return offered
    return [artifact for artifact in offered if artifact.coverage_class != "legacy"]


def _none_covers(name: str, wanted: set[str], offered: list[Artifact], line: str) -> Refusal:
    served = {target for artifact in offered for target in artifact.targets}
    if lacking := archs.oldest_first(wanted - served):
        has = f"; its bundles cover {', '.join(sorted(served))}" if served else ""
        return Refusal(
            f"no {name} bundle has code for {', '.join(lacking)}{line}{has}",
            f"Build {name} from source in the activated environment, or use its Vulkan build.",
        )
    return Refusal(
        f"no single {name} bundle has code for all of {', '.join(archs.oldest_first(wanted))}",
        "Make an environment for one of them, with `gpuenv install --env DIR --arch TARGET`.",
    )


def split_bundles(names: Sequence[str], recipes: Recipes) -> tuple[list[str], tuple[str, ...]]:
    """The names that are packages, and the bundles among them."""
    known = {normalise(name): name for name in recipes.bundle}
    bundles = tuple(dict.fromkeys(known[normalise(name)] for name in names if normalise(name) in known))
    return [name for name in names if normalise(name) not in known], bundles
