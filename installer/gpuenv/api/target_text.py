"""Read a target's description, such as `cuda -model=3090 -arch=sm_86`."""

import re
import shlex
from collections.abc import Iterable

from gpuenv.backends import GPU_BACKENDS, backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import Refusal
from gpuenv.model import archs
from gpuenv.model.vendors import BACKEND_OF, CPU
from gpuenv.rules.evidence import SPELLINGS
from gpuenv.solve.arch_flag import LIMIT, ArchList, parse_archs

_FORM = 'A target looks like "cuda -arch=sm_86", "cuda -model=3090" or "rocm -mcpu=gfx1100".'


def arch_of_model(model: str, recipes: Recipes, backends: Iterable[Backend] = GPU_BACKENDS) -> str | None:
    """People leave out the product line and the spaces: 3090, rtx3090ti, 7900xtx."""
    spaced = re.sub(r"(?i)(?<=\d{3})(?=ti|xt|gre|super)|(?<=[rg]tx)(?=\d)|(?<=rx)(?=\d)", " ", model)
    return next(filter(None, (backend.arch_of_model(spaced, recipes) for backend in backends)), None)


def parse_target(text: str, recipes: Recipes) -> tuple[ArchList, str | None]:
    """Returns the targets, and the model if one is named."""
    backend, arch, model = _split(text)
    implied = arch_of_model(model, recipes, [backend]) if model else None
    if not arch and not implied:
        raise _no_target(text, model)
    listed = _listed(arch, recipes) if arch else ArchList((implied or "",))
    if archs.backend_of(listed.names[0]) != backend.name:
        raise Refusal(f"{listed.names[0]} is not a {backend.name} target", _FORM)
    if implied and implied not in map(archs.plain, listed.names):
        raise Refusal(
            f"the model {model} is {implied}, which contradicts {', '.join(listed.names)}", "Leave one of the two out."
        )
    return listed, model or None


def _no_target(text: str, model: str) -> Refusal:
    if model:
        return Refusal(f"the model {model!r} is unknown", _FORM)
    return Refusal(f"the target {text!r} names no arch or model", _FORM)


def _listed(arch: str, recipes: Recipes) -> ArchList:
    try:
        return parse_archs(arch, recipes)
    except Refusal as refusal:
        raise Refusal(refusal.message.replace("--arch", "-arch"), refusal.hint) from None


def _split(text: str) -> tuple[Backend, str, str]:
    try:
        words = shlex.split(text) if len(text) <= LIMIT else []
    except ValueError:
        words = []
    backend = SPELLINGS.get(words[0].lower(), CPU) if words else CPU
    if backend == CPU:
        kinds = " or ".join(BACKEND_OF.values())
        raise Refusal(f"the target {text[:60]!r} does not start with {kinds}, or is malformed", _FORM)
    arch: list[str] = []
    model: list[str] = []
    options, current = {"arch": arch, "mcpu": arch, "model": model}, None
    for word in words[1:]:
        if word.startswith("-"):
            name, _, word = word.lstrip("-").partition("=")
            current = options.get(name.lower())
        if current is None:
            raise Refusal(f"the target {text[:60]!r} has an option other than -arch, -mcpu and -model", _FORM)
        current += [word] if word else []
    return backend_named(backend), " ".join(arch), " ".join(model)
