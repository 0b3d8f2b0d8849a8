"""The variables with which a package's source is built for an environment's targets."""

from collections.abc import Mapping, Sequence

from gpuenv.catalog.package_entries import Variant
from gpuenv.rules.code import runs_on


def own_variables(variant: Variant, compile_archs: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The package's own switches. The user's CMake arguments come after them, and their other settings win."""
    targets = [_among(variant.build.targets, arch) for arch in compile_archs]
    numbered = list(dict.fromkeys(target.removeprefix("sm_") for target in targets))
    fills = {"archs": ";".join(targets), "numbers": ";".join(numbered), "real": ";".join(f"{n}-real" for n in numbered)}
    filled = {name: template.format_map(fills) for name, template in variant.variables.items()}
    return {
        name: f"{value} {environ.get(name, '')}".strip() if value.startswith("-") else environ.get(name, value)
        for name, value in filled.items()
    }


def _among(known: Sequence[str], gpu: str) -> str:
    return next((code for code in reversed(known) if runs_on(code, gpu)), gpu)
