"""Match a pasted error log against the findings."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuenv.backends import GPU_BACKENDS
from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.kernel_choice import libraries_in_a_log
from gpuenv.doctor.limits import LOG_CHECKS
from gpuenv.doctor.loading.tracebacks import without_warnings
from gpuenv.doctor.local_files import hiding_a_module
from gpuenv.doctor.needed import is_gpu_library, named_by_log
from gpuenv.facts.extensions import libraries_of
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.problem import Problem

LIMIT_MB = 16


@dataclass(frozen=True)
class Explanation:
    messages: tuple[str, ...]
    """The known messages that the log holds."""
    findings: tuple[Problem, ...]
    note: str


@functools.lru_cache(maxsize=64)
def _squeezed(text: str) -> str:
    """Logs arrive coloured, wrapped in mid-word and with quotes that an editor has curled."""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text).lower()
    return "".join(text.split()).translate(str.maketrans("`\u2018\u2019", "'''"))


def holds_a_clue(log: str, finding: Problem, inspection: Inspection) -> bool:
    """Whether the log names the finding's library, symbol or path, or holds its package's own message."""
    known = inspection.recipes.packages_by_name
    messages = (message for name in finding.subjects if name in known for message in known[name][1].messages)
    evidence = "" if finding.seen else " ".join(finding.evidence)
    files = re.findall(r"lib[\w+-]+\.so[.\d]*\d|/[\w.+-]+(?:/[\w.+-]+){2,}", evidence)
    squeezed = _squeezed(log)
    if any(_squeezed(clue) in squeezed for clue in (*finding.clues, *files, *messages)):
        return True
    return any(_names_a_part_of(stem, log) for stem in _gpu_libraries_of(finding, inspection))


def _gpu_libraries_of(finding: Problem, inspection: Inspection) -> set[str]:
    """The libraries that the finding is about, such as cublas for libcublasLt.so.12."""
    names = re.findall(r"lib[\w+-]+\.so", " ".join(finding.evidence)) if finding.id == "library-shadowed" else []
    for dist in inspection.named("gpu-stack"):
        if dist.name in finding.subjects:
            names += (file.name for file in libraries_of(dist))
    stems = (re.match(r"lib([a-z]{4,}|[a-zA-Z]+)", name) for name in names if is_gpu_library(name, inspection.recipes))
    return {stem[1] for stem in stems if stem}


def _names_a_part_of(stem: str, log: str) -> bool:
    """A library's symbols and error codes start with its name."""
    return bool(
        re.search(rf"(?i)undefined symbol: _*{stem}|\b{stem}_(?:status|error)_|\b{stem} (?:error|version)", log)
    )


def _names_its_package(log: str, finding: Problem, recipes: Recipes) -> bool:
    # Nearly every traceback passes through the framework, so its name tells nothing.
    modules = {recipes.packages_by_name.get(name, (name,))[0] for name in finding.subjects} - {FRAMEWORK.name}
    patterns = (re.escape(name).replace(re.escape("-"), "[-_]") for name in modules)
    return any(re.search(rf"(?:\b|lib){pattern}(?![a-z])", log, re.I) for pattern in patterns)


def outside_the_packages(log: str, inspection: Inspection) -> list[Problem]:
    """The machine's limits, and the user's own files, that the log shows a program to have run into."""
    return [problem for check in (*LOG_CHECKS, hiding_a_module) for problem in check(log, inspection)] if log else []


def seen_only_in_a_log(log: str, inspection: Inspection, findings: list[Problem]) -> list[Problem]:
    """Faults that could be a choice, until the log shows that they hurt."""
    named = {clue for finding in findings for clue in finding.clues}
    shown = (*named_by_log(log, inspection), *outside_the_packages(log, inspection))
    found = [problem for problem in shown if named.isdisjoint(problem.clues)]
    found += _unblamed(libraries_in_a_log(log, inspection), findings)
    for backend in GPU_BACKENDS:
        for check in backend.log_checks:
            found += check(log, inspection)
    return found


def _unblamed(problems: Iterator[Problem], findings: list[Problem]) -> list[Problem]:
    blamed = {name for finding in findings if finding.severity != "info" for name in finding.subjects}
    return [problem for problem in problems if blamed.isdisjoint(problem.subjects)]


def usual_findings(log: str, recipes: Recipes) -> set[str]:
    """The ids of the findings that the log's known messages usually stem from."""
    return {finding for name in _symptoms_in(_squeezed(log), recipes) for finding in recipes.symptom[name].findings}


def explain(log: str, findings: list[Problem], inspection: Inspection) -> Explanation:
    """The findings that account for a log, or what its messages usually mean where none does."""
    text, recipes = _squeezed(log), inspection.recipes
    # A failure that was seen again is the answer, whatever else is wrong with the same packages.
    repeated = [finding for finding in findings if any(gist and _squeezed(gist) in text for gist in finding.seen)]
    explaining = tuple(repeated or _matching(log, findings, inspection))
    if not explaining and "traceback(most" in text:  # A warning on the way is not what the program died of.
        text = _squeezed(without_warnings(log))
    symptoms = _symptoms_in(text, recipes)
    return Explanation(tuple(symptoms.values()), explaining, _note(explaining, symptoms))


def _matching(log: str, findings: list[Problem], inspection: Inspection) -> Iterator[Problem]:
    usual = usual_findings(log, inspection.recipes)
    for finding in findings:
        if finding.id in usual:
            yield finding
        elif finding.severity == "info" or finding.id in ("import-fails", "command-fails"):
            continue
        elif holds_a_clue(log, finding, inspection) or _names_its_package(log, finding, inspection.recipes):
            yield finding


def _symptoms_in(squeezed: str, recipes: Recipes) -> dict[str, str]:
    """The symptoms that a log shows, each with the first of its messages that the log holds."""
    symptoms: dict[str, str] = {}
    for name, symptom in recipes.symptom.items():
        for message in symptom.messages:
            if _squeezed(message) in squeezed:
                symptoms.setdefault(name, message)
    return symptoms


def _note(explaining: tuple[Problem, ...], symptoms: dict[str, str]) -> str:
    if explaining:
        return f"The log is explained by: {', '.join(dict.fromkeys(finding.id for finding in explaining))}."
    if not symptoms:
        return "No finding explains the log: it holds no message that gpuenv knows."
    usual = "; ".join(f'"{message}" usually means: {name.replace("-", " ")}' for name, message in symptoms.items())
    return f"No finding explains the log. {usual}. Check that it came from this environment, shell and machine."
