"""A package that has code for this GPU, and picks one of its libraries that has none."""

from collections.abc import Iterator

from gpuenv.environment.distributions import matches
from gpuenv.facts.extensions import Extension, Library
from gpuenv.facts.inspection import Inspection
from gpuenv.model import archs
from gpuenv.model.problem import Problem
from gpuenv.rules.code import gpus_without_code
from gpuenv.rules.ranges import within


def picked_libraries(inspection: Inspection) -> Iterator[Problem]:
    """Where the recipes know from which GPU on a release picks a library."""
    for choice in inspection.recipes.kernel_choice.values():
        extension = inspection.extensions.get(choice.package)
        if not extension or not within(extension.dist.version, choice.versions):
            continue
        gpus = [
            gpu
            for gpu in inspection.targets
            if archs.is_sm(gpu) and archs.sm_number(gpu) >= archs.sm_number(choice.oldest)
        ]
        picked = [library for library in extension.libraries if matches(library.path.as_posix(), choice.libraries)]
        yield from _without_code(extension, picked, gpus, choice.advice)


def libraries_in_a_log(log: str, inspection: Inspection) -> Iterator[Problem]:
    """Any package that the log names beside a missing kernel, where one of its libraries lacks this GPU's code."""
    if not any(message in log for message in inspection.recipes.symptom["no-code-for-this-gpu"].messages):
        return
    for name, extension in inspection.extensions.items():
        if f"{name.replace('-', '_')}/" in log:
            advice = f"Install a release of {name} that knows this GPU, or turn off its kernels for other GPUs."
            yield from _without_code(extension, list(extension.libraries), list(inspection.targets), advice)


def _without_code(extension: Extension, libraries: list[Library], gpus: list[str], advice: str) -> Iterator[Problem]:
    dist = extension.dist
    for library in libraries:
        if library.targets and (lacking := gpus_without_code(library.targets, gpus)):
            summary = f"{dist.name} {dist.version} picks kernels that cannot run on {', '.join(lacking)}"
            evidence = (
                f"{library.path.relative_to(library.path.parents[1])} holds code for {', '.join(library.targets)}",
            )
            yield Problem("package-no-code", "error", summary, evidence, advice, subjects=(dist.name,))
            return


CHECKS = (picked_libraries,)
