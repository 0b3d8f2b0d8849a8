"""Pick the best stack that fits; when none does, say which constraints collide."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuenv.catalog.recipes import Recipes
from gpuenv.errors import Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Build, Stack
from gpuenv.model.needs import Misfit, Needs
from gpuenv.model.notes import Notebook
from gpuenv.solve.fit import stack_misfits
from gpuenv.versions import numbers
from gpuenv.wording import some_of

_Verdict = tuple[Stack, list[Misfit]]


def stacks_of(builds: Iterable[Build]) -> list[Stack]:
    """Each build on its own runtime."""
    return [Stack.of(build) for build in builds]


def first_fit(stacks: Sequence[Stack], needs: Needs, recipes: Recipes, notes: Notebook | None = None) -> Stack | None:
    """The two soft constraints give way in turn: the user's packages, and a compiler that knows the chip."""
    for regard, native in itertools.product((needs, replace(needs, demands={}), needs.alone()), (True, False)):
        tried = replace(regard, native_compiler=native)
        position = next((n for n, stack in enumerate(stacks) if not stack_misfits(stack, tried, recipes)), None)
        if position is None:
            continue
        chosen = stacks[position]
        if notes:
            notes.passed_over += grouped_misfits(stacks[:position], chosen, tried, recipes)
            broken = (
                misfit.text for misfit in stack_misfits(chosen, needs, recipes) if misfit.constraint == "packages"
            )
            notes.warnings += (f"{text}, which no fitting build satisfies; it may stop working" for text in broken)
        return chosen
    return None


def grouped_misfits(skipped: Sequence[Stack], chosen: Stack, needs: Needs, recipes: Recipes) -> list[str]:
    """The skipped stacks that do not fit, gathered by their first reason."""
    by_reason: dict[str, list[str]] = {}
    for stack in skipped:
        # The other families' indexes of the chosen release are not newer builds.
        if stack.label != chosen.label and (found := stack_misfits(stack, needs, recipes)):
            by_reason.setdefault(found[0].text, []).append(stack.label)
    return [f"{some_of(list(dict.fromkeys(labels)))}: {reason}" for reason, labels in by_reason.items()]


def nothing_fits(stacks: Sequence[Stack], needs: Needs, recipes: Recipes, subject: str) -> Refusal:
    """Names the nearest misses, and what would help."""
    lenient = replace(needs.alone(), native_compiler=False)
    verdicts = [(stack, stack_misfits(stack, lenient, recipes)) for stack in stacks]
    advice = [entry.advice for entry in map(recipes.arch, needs.archs) if entry and entry.advice]
    if unserved := [arch for arch in needs.archs if _fails_all(arch, verdicts)]:
        summary = f"no {subject} has code for {', '.join(unserved)} on {needs.kind_of_machine}"
        return Refusal(summary, " ".join([*advice, _without_gpus(unserved, needs)]))
    return _nearest_misses(_nearest(verdicts), needs, subject, advice)


def _fails_all(arch: str, verdicts: list[_Verdict]) -> bool:
    return all(any(misfit.constraint == arch for misfit in found) for _, found in verdicts)


def _without_gpus(unserved: list[str], needs: Needs) -> str:
    rest = ",".join(arch for arch in needs.archs if arch not in unserved)
    return f"Pass `--arch {rest}` to install for the other GPUs." if rest else "--cpu installs without a GPU."


def _nearest_misses(nearest: list[_Verdict], needs: Needs, subject: str, advice: list[str]) -> Refusal:
    lines = [f"no {subject} fits {needs.in_words()} together; the nearest:"]
    lines += (f"  {stack.label}: {'; '.join(misfit.text for misfit in found)}" for stack, found in nearest)
    cures = [cure for _, found in nearest if (cure := _cure(found, needs))]
    way_out = f"What would help: {'; or '.join(cures)}." if cures else "Try another --torch, or --cpu."
    return Refusal("\n".join(lines), " ".join([way_out, *advice]))


def _nearest(verdicts: list[_Verdict]) -> list[_Verdict]:
    """One for each set of constraints and each driver floor, which shows which of them collide."""
    fewest = min(len(found) for _, found in verdicts)
    nearest: dict[tuple[str, ...], _Verdict] = {}
    for stack, found in verdicts:
        if len(found) == fewest:
            key = tuple(misfit.cure if misfit.constraint == "driver" else misfit.constraint for misfit in found)
            nearest.setdefault(key, (stack, found))
    return list(nearest.values())


def _cure(found: list[Misfit], needs: Needs) -> str:
    dropped = [misfit.constraint for misfit in found if misfit.constraint in needs.archs]
    kept = [arch for arch in needs.archs if arch not in dropped]
    if dropped and not kept:
        return ""
    steps = [misfit.cure for misfit in found if misfit.cure]
    if dropped:
        steps.append(f"`--arch {','.join(kept)}`, with another environment for {', '.join(dropped)}")
    return " and ".join(steps)


def release_named(text: str) -> tuple[str, str]:
    """The version, or its first parts, and the build tag in the text of the framework's flag."""
    pattern = rf"(?:{FRAMEWORK.name})?\s*=*\s*v?(\d{{1,3}}(?:\.\d{{1,3}}){{0,2}})(?:\.[*x])?(?:\+([\w.]+))?"
    found = re.fullmatch(pattern, text.strip().lower(), re.ASCII)
    if not found:
        raise Refusal(f"--torch {text[:40]!r} is not a version", "Give one such as 2.10, 2.10.0 or 2.10.0+cu128.")
    return found[1], found[2] or ""


def names_release(text: str, release: str, tag: str) -> bool:
    """Whether the framework's flag, given this text, asks for that build."""
    version, wished_tag = release_named(text)
    is_of_the_release = numbers(release)[: len(numbers(version))] == numbers(version)
    return is_of_the_release and (not wished_tag or f"{tag}.".startswith(f"{wished_tag}."))
