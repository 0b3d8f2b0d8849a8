"""Which releases of a framework a wheel's binaries were built for."""

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, timedelta

from packaging.requirements import InvalidRequirement, Requirement

from gpuenv.catalog.survey import LinkedFramework, load_signs
from gpuenv.environment.distributions import normalise
from gpuenv.facts.binary_evidence import Evidence
from gpuenv.rules.ranges import could_meet
from gpuenv.rules.wheel_facts import WheelFacts
from gpuenv.versions import numbers

_HEAD_START = timedelta(days=10)
"""A framework's companions are built against its release candidate, shortly before it is published."""


def with_framework(facts: WheelFacts, binaries: Sequence[Evidence], metadata: str, built: date | None) -> WheelFacts:
    """Add what the binaries' links to a framework tell. `built` is the day on which the wheel was made."""
    linking = [binary for binary in binaries if binary.frameworks]
    if not linking:
        return facts
    name = linking[0].frameworks[0]
    entry, declared = load_signs().framework[name], _declared(name, metadata)
    symbols = {symbol for binary in linking for symbol in binary.framework_symbols}
    allowed = _allowed_by(symbols, entry)
    # A binary that uses the stable C interface alone is not tied to the release of its day.
    likely = _release_of_the_day(entry, built, allowed, declared or "") if symbols and built else ""
    return replace(facts, extends=name, undeclared=declared is None, framework=allowed, likely_framework=likely)


def _declared(name: str, metadata: str) -> str | None:
    """The range in which the metadata asks for the framework. None if it does not, or only in an extra."""
    for line in re.findall(r"(?m)^Requires-Dist: (.*)$", metadata):
        with contextlib.suppress(InvalidRequirement):
            requirement = Requirement(line.strip())
            if normalise(requirement.name) == name and "extra" not in str(requirement.marker):
                return str(requirement.specifier)
    return None


def _allowed_by(symbols: Collection[str], entry: LinkedFramework) -> str:
    """Empty where the symbols disagree, as in a wheel that holds a library for each of several releases."""
    clauses = {clause for symbol, text in entry.symbols.items() if symbol in symbols for clause in text.split(",")}
    if not could_meet(*clauses):
        return ""
    ordered = sorted(clauses, key=lambda clause: numbers(clause.lstrip("<>=")))
    floors = [clause for clause in ordered if clause.startswith(">")]
    ceilings = [clause for clause in ordered if clause.startswith("<")]
    return ",".join([*floors[-1:], *ceilings[:1]])


def _release_of_the_day(entry: LinkedFramework, built: date, *limits: str) -> str:
    """The newest minor release within the limits that was out by then."""
    if built > date.fromisoformat(entry.reviewed):
        return ""
    for release, day in sorted(entry.released.items(), key=lambda item: item[1], reverse=True):
        if date.fromisoformat(day) <= built + _HEAD_START and could_meet(f"=={release}.*", *limits):
            return f"=={release}.*"
    return ""
