"""Match a pasted error log against the findings."""

import re
from dataclasses import dataclass

from gpuenv.catalog.recipes import Recipes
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


def explain(log: str, findings: list[Problem], recipes: Recipes) -> Explanation:
    text = _squeezed(log)
    hits = {name: [m for m in symptom.messages if _squeezed(m) in text] for name, symptom in recipes.symptom.items()}
    kinds = [name for name, messages in hits.items() if messages]
    messages = tuple(hits[name][0] for name in kinds)
    ids = {id_ for name in kinds for id_ in recipes.symptom[name].findings}
    explaining = tuple(finding for finding in findings if finding.id in ids)
    if explaining:
        note = f"The log is explained by: {', '.join(dict.fromkeys(finding.id for finding in explaining))}."
    elif kinds:
        usual = "; ".join(
            f'"{message}" usually means: {name.replace("-", " ")}'
            for message, name in zip(messages, kinds, strict=True)
        )
        note = f"No finding explains the log. {usual}. Check that it came from this environment, shell and machine."
    else:
        note = "No finding explains the log: it holds no message that gpuenv knows."
    return Explanation(messages, explaining, note)
