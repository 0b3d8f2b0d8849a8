"""What a wheel's metadata says that bears on the GPU."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement

from gpuenv.catalog.survey import load_signs
from gpuenv.environment.distributions import normalise
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.rules.gpu_names import line_in_name, line_of_requirement

_GPU_WORDS = re.compile(r"\b(?:GPUs?|CUDA|ROCm|NVIDIA)\b", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Declared:
    requires: tuple[str, ...] = ()
    extras: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each extra adds."""
    is_about_gpus: bool = False
    """Its name, summary, keywords, classifiers or requirements say so."""
    mentions_gpus: bool = False
    """At least its description does."""
    siblings: tuple[str, ...] = ()
    """The names of GPU builds, such as NAME-cu12, that its own description gives."""

    def with_extras(self, extras: Iterable[str]) -> tuple[str, ...]:
        """All that it requires then."""
        return (*self.requires, *(text for extra in extras for text in self.extras.get(extra, ())))


def read_declared(metadata: str, target: WheelTarget) -> Declared:
    """Only what holds on that Python and machine counts."""
    fields = parse_email(metadata)[0]
    name, description = normalise(fields.get("name", "")), fields.get("description", "")
    needs = _parsed(fields.get("requires_dist", ()))
    requires = _holding(needs, "", target)
    listed = {normalise(extra): _holding(needs, extra, target) for extra in fields.get("provides_extra", ())}
    added = {extra: [text for text in texts if text not in requires] for extra, texts in listed.items()}
    headline = " ".join([fields.get("summary", ""), *fields.get("keywords", ()), *fields.get("classifiers", ())])
    is_about_gpus = bool(_GPU_WORDS.search(headline) or line_in_name(name) or any(map(_is_gpu_need, requires)))
    return Declared(
        requires=requires,
        extras={extra: _spelt_out(name, extra, added) for extra in added},
        is_about_gpus=is_about_gpus,
        mentions_gpus=is_about_gpus or bool(_GPU_WORDS.search(description)),
        siblings=_siblings(name, description),
    )


def _parsed(lines: Iterable[str]) -> list[Requirement]:
    parsed = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):
            parsed.append(Requirement(line))
    return parsed


def _holding(needs: Iterable[Requirement], extra: str, target: WheelTarget) -> tuple[str, ...]:
    holding = (need for need in needs if target.meets(str(need.marker or ""), extra))
    return tuple(
        normalise(need.name) + (f"[{','.join(sorted(need.extras))}]" if need.extras else "") + str(need.specifier)
        for need in holding
    )


def _spelt_out(name: str, extra: str, added: dict[str, list[str]]) -> tuple[str, ...]:
    """An extra may ask for the package's own other extras."""
    pending, seen, found = [extra], set(), []
    while pending:
        seen.add(current := pending.pop())
        for text in added.get(current, ()):
            if (need := Requirement(text)).name == name:
                pending += set(map(normalise, need.extras)) - seen
            else:
                found.append(text)
    return tuple(dict.fromkeys(found))


def _is_gpu_need(text: str) -> bool:
    return bool(line_of_requirement(text)) or Requirement(text).name in load_signs().framework


def _siblings(name: str, description: str) -> tuple[str, ...]:
    """They begin with the same word as its name, and say more of a runtime than that does."""
    first = name.partition("-")[0]
    named = map(normalise, re.findall(rf"(?i)(?<![\w/-]){re.escape(first)}(?:[-_][a-z\d]+)+(?![\w/-])", description))
    commands = " ".join(re.findall(r"pip3? install .*", description))
    installed = set(map(normalise, re.findall(r"[\w-]+", commands)))
    own = (other for other in named if other in installed or re.fullmatch(rf"{name}-\w+", other))
    return tuple(dict.fromkeys(other for other in own if line_in_name(other.removeprefix(name))))
