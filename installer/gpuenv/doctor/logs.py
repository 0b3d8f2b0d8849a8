"""Match a pasted error log against the findings."""

import re
from dataclasses import dataclass

from gpuenv.backends import GPU_BACKENDS
from gpuenv.catalog.recipes import Recipes
from gpuenv.doctor.needed import named_by_log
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


def _squeezed(text: str) -> str:
    """Logs arrive coloured, wrapped in mid-word and with quotes that an editor has curled."""
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text).lower()
    return "".join(text.split()).translate(str.maketrans("`\u2018\u2019", "'''"))


def _is_named(finding: Problem, log: str, squeezed: str, recipes: Recipes) -> bool:
    """Whether the log names the finding's library, symbol, path or package, or holds that package's own message."""
    if finding.severity == "info":
        return False
    packages = (recipes.packages_by_name[name][1] for name in finding.subjects if name in recipes.packages_by_name)
    files = re.findall(r"lib[\w+-]+\.so[.\d]*\d|/[\w.+-]+(?:/[\w.+-]+){2,}", " ".join(finding.evidence))
    telling = (*finding.clues, *files, *(message for package in packages for message in package.messages))
    if any(_squeezed(clue) in squeezed for clue in telling):
        return True
    # Nearly every traceback passes through the framework, so its name tells nothing.
    modules = {recipes.packages_by_name.get(name, (name,))[0] for name in finding.subjects} - {FRAMEWORK.name}
    return any(
        re.search(rf"(?:\b|lib){re.escape(name).replace(re.escape('-'), '[-_]')}(?![a-z])", log, re.I)
        for name in modules
    )


def seen_only_in_a_log(log: str, inspection: Inspection, findings: list[Problem]) -> list[Problem]:
    """Faults that could be a choice, until the log shows that they hurt."""
    named = {clue for finding in findings for clue in finding.clues}
    found = [problem for problem in named_by_log(log, inspection) if named.isdisjoint(problem.clues)]
    for backend in GPU_BACKENDS:
        for check in backend.log_checks:
            found += check(log, inspection)
    return found


def explain(log: str, findings: list[Problem], recipes: Recipes) -> Explanation:
    """The findings that account for a log, or what its messages usually mean where none does."""
    text = _squeezed(log)
    symptoms = _symptoms_in(text, recipes)
    ids = {finding for name in symptoms for finding in recipes.symptom[name].findings}
    explaining = tuple(finding for finding in findings if finding.id in ids or _is_named(finding, log, text, recipes))
    return Explanation(tuple(symptoms.values()), explaining, _note(explaining, symptoms))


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
