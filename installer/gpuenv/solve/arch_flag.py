"""Read `--arch` in the spellings that people use."""

import difflib
import re
from dataclasses import dataclass

from gpuenv.backends import GPU_BACKENDS
from gpuenv.catalog.entries import Variable
from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import Refusal
from gpuenv.model import archs
from gpuenv.model.vendors import VENDORS
from gpuenv.rules.code import as_ptx, gpus_without_code

LIMIT = 4096


@dataclass(frozen=True)
class ArchList:
    names: tuple[str, ...]
    ptx: tuple[str, ...] = ()
    """Those for which PTX was asked for beside native code."""

    def __str__(self) -> str:
        return ",".join(f"{arch}+PTX" if arch in self.ptx else arch for arch in self.names)


def parse_archs(text: str, recipes: Recipes) -> ArchList:
    """One vendor's targets, or a refusal that names the word it does not know."""
    if len(text) > LIMIT:
        raise Refusal(f"--arch is over the limit of {LIMIT} characters", "List each target once.")
    names: list[str] = []
    ptx: list[str] = []
    # `sm 86` and `12.0 + PTX` are one target each.
    tidy = re.sub(r"\b(sm|gfx)\s+(?=\d)", r"\1", re.sub(r"\s*\+\s*ptx", "+ptx", text.lower()))
    for word in filter(None, re.split(r"[\s,;'\"\[\]\ufeff]+", tidy)):
        found = [arch for backend in GPU_BACKENDS for arch in backend.expand(word, recipes)]
        if not found:
            raise _unknown(word, recipes)
        names += found
        if word.endswith(("+ptx", "-virtual")):
            ptx += found
    if not names:
        raise Refusal("--arch names no target", "Give one, such as `--arch sm_86` or `--arch gfx1100`.")
    if len(set(map(archs.backend_of, names))) > 1:
        raise Refusal(
            "--arch mixes the targets of two vendors, and an environment has one backend",
            "Make one environment for each vendor, with --env.",
        )
    return ArchList(archs.oldest_first(names), archs.oldest_first(ptx))


def _unknown(word: str, recipes: Recipes) -> Refusal:
    if word == "native":
        return Refusal("--arch native would hide which target is meant", "Leave --arch out to use this machine's GPUs.")
    known = [arch for vendor in VENDORS for arch in recipes.archs_of(vendor.name)]
    close = difflib.get_close_matches(word, known, n=3)
    guess = f"Did you mean {' or '.join(close)}? " if close else ""
    return Refusal(
        f"unknown target {word[:40]!r} in --arch",
        f"{guess}Targets look like sm_86, 8.6 or gfx1100; `gpuenv detect` shows a machine's own. "
        "A new GPU can be added in a recipe (docs/recipes.md).",
    )


def list_fault(value: str, variable: Variable, gpus: tuple[str, ...], recipes: Recipes) -> str | None:
    """What is wrong with a consumer's target list that the user set, as the end of a sentence."""
    if variable.separator == " " and re.search(r"[;,+]", value):
        return "must be a plain list separated by spaces"
    try:
        listed = parse_archs(value, recipes)
    except Refusal:
        return None  # Consumers know words that gpuenv does not, such as native and Ampere.
    ptx = listed.names if variable.spelling == "number" and "-real" not in value else listed.ptx
    lacking = gpus_without_code([*listed.names, *map(as_ptx, ptx)], gpus)
    return f"leaves out {', '.join(lacking)}" if lacking else None
