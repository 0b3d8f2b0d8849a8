"""Find the culprits of a conflict by asking uv smaller questions, and say where each came from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gpuenv.errors import Conflict, GpuenvError
from gpuenv.frameworks import FRAMEWORK
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.builds import Build
from gpuenv.model.requested import Requested
from gpuenv.rules.ranges import within
from gpuenv.solve.compiling import Unsolved
from gpuenv.solve.evidence.unrunnable import KEPT_OUT, fault_in_name
from gpuenv.solve.halving import smallest_failing
from gpuenv.solve.listings import PrebuiltWheel
from gpuenv.solve.solution import Packages, Solution
from gpuenv.solve.solving import Solved, Solver
from gpuenv.solve.variants import VariantChoice
from gpuenv.versions import numbers

MOST_QUESTIONS = 60
_MOST_CONFLICTS = 8
_ALONE = ("a package cannot be installed", "Ask for another release of it, or try another --python.")
_TOGETHER = (
    "the packages do not fit together",
    "Loosen a pin, try another --python, or give the packages that collide an environment each.",
)


class Suspect(NamedTuple):
    """One part of what uv was asked."""

    kind: Literal["stack", "root", "constraint", "limit"]
    requested: Requested


@dataclass
class Failure:
    """A solution that uv could not lock, with all that it takes to ask about a part of it."""

    solution: Solution
    error: Unsolved
    solver: Solver
    prebuilt: Mapping[str, PrebuiltWheel]
    builds: Sequence[Build] = ()
    """Those that the framework was free among, if it was."""
    answers: dict[frozenset[Suspect], Unsolved | None] = field(default_factory=dict)

    def solve(self, suspects: Sequence[Suspect]) -> Solved:
        """With these parts alone."""

        def of(kind: str) -> tuple[Requested, ...]:
            return tuple(suspect.requested for suspect in suspects if suspect.kind == kind)

        whole = self.solution
        names = {requested.name for requested in (*of("root"), *of("constraint"))}
        workload = replace(
            whole.workload,
            roots=of("root"),
            users_constraints=of("constraint"),
            own_constraints=tuple(map(str, of("limit"))),
            variants=tuple(choice for choice in whole.workload.variants if choice.distribution in names),
            day=None,
            left_out=frozenset(found.name for found in (*whole.workload.roots, *whole.workload.users_constraints))
            - names,
        )
        part = replace(whole, workload=workload)
        if not of("stack"):
            part = replace(part, packages=Packages(replace=whole.packages.replace), build=None)
        elif self.builds:
            return self.solver.probe(part, self.builds, self.prebuilt)
        return self.solver.exactly(part, self.prebuilt)

    def objection_to(self, suspects: Sequence[Suspect]) -> Unsolved | None:
        """Why these parts cannot be had together. A part that fails in another way proves nothing."""
        if (key := frozenset(suspects)) not in self.answers:
            try:
                self.solve(suspects)
                self.answers[key] = None
            except GpuenvError as error:
                self.answers[key] = error if isinstance(error, Unsolved) else None
        return self.answers[key]


def find_culprits(failure: Failure) -> list[Suspect]:
    """Parts that fail together, of which none can be left out. Empty if the failure lies in none of them."""
    return _culprits_among(_suspects(failure), failure, failure.error)


def _culprits_among(suspects: list[Suspect], failure: Failure, error: Unsolved) -> list[Suspect]:
    """Those that uv's account mentions are tried first, since a question about a few is quick."""
    budget, words = len(failure.answers) + MOST_QUESTIONS, set(re.findall(r"[\w.-]*\w", error.message))

    def fails(part: Sequence[Suspect]) -> bool:
        return len(failure.answers) < budget and failure.objection_to(part) is not None

    mentioned = [suspect for suspect in suspects if suspect.requested.name in words]
    failing = next((part for part in (mentioned, suspects) if part and fails(part)), None)
    if not failing or fails([]):
        return []
    culprits = smallest_failing(failing, fails)
    return culprits if len(failure.answers) < budget else []


def _further_culprits(failure: Failure, found: Sequence[Suspect]) -> Iterator[Sequence[Suspect]]:
    """The conflicts that would be next, so that one run names them all."""
    rest = _suspects(failure)
    for _ in range(_MOST_CONFLICTS):
        own = [culprit for culprit in found if culprit.kind in ("root", "constraint")]
        rest = [*_as_written(own, failure), *(suspect for suspect in rest if suspect not in own)]
        if not own or not (error := failure.objection_to(rest)) or not (found := _culprits_among(rest, failure, error)):
            return
        yield found


def _as_written(culprits: Sequence[Suspect], failure: Failure) -> list[Suspect]:
    """Where gpuenv's variant of a pin fails alone, the pin itself may be at odds with another too."""
    if len(culprits) != 1:
        return []
    choices = (c for c in failure.solution.workload.variants if c.distribution == culprits[0].requested.name)
    plain = (Suspect("root", c.requirement.requested) for c in choices if c.requirement.requested.specifier)
    return [suspect for suspect in plain if suspect not in culprits and not failure.objection_to([suspect])]


def _suspects(failure: Failure) -> list[Suspect]:
    """The user's come first, so that gpuenv's choice is blamed only where the user's requirements go together."""
    solution, workload = failure.solution, failure.solution.workload
    suspects = [Suspect("root", requested) for requested in workload.roots]
    suspects += (Suspect("constraint", requested) for requested in workload.users_constraints)
    if solution.packages.requirements or failure.builds:
        suspects.append(Suspect("stack", _stack_as_requirement(failure)))
    limits = map(parse_requirement, workload.own_constraints)
    return [*suspects, *(Suspect("limit", replace(limit, reason=why_limited(limit, solution))) for limit in limits)]


def why_limited(limit: Requested, solution: Solution) -> str:
    """The reason for one of gpuenv's own constraints."""
    if limit.specifier == KEPT_OUT and (fault := fault_in_name(limit.name, solution.context.needs)):
        return f"gpuenv keeps it out, since {fault.text}"
    is_held = solution.context.goal.stack == "installed"
    return "installed, and to stay" if is_held else f"gpuenv's limit for {solution.stack.runtime}"


def _stack_as_requirement(failure: Failure) -> Requested:
    stack = failure.solution.stack
    reason = f"gpuenv's choice for {stack.runtime}"
    if not stack.build:
        return Requested("the compiler", reason=reason)
    if len(releases := sorted({build.release for build in failure.builds}, key=numbers)) > 1:
        span = f">={releases[0]},<={releases[-1]}"
        return Requested(stack.build.package, specifier=span, reason="the builds that gpuenv knows to run here")
    return Requested(stack.build.package, specifier=f"=={stack.label}", reason=reason)


def has_own_floors(failure: Failure) -> bool:
    """Whether gpuenv asks for a recent release of a package that is only a dependency."""
    return any(not choice.requirement.named and not choice.kept for choice in failure.solution.workload.variants)


def ceilings_for(failure: Failure, culprits: Sequence[Suspect]) -> dict[str, str]:
    """The older releases of GPU packages that end the conflict, if they are dependencies or a pin is at odds."""
    names = {culprit.requested.name for culprit in culprits if culprit.kind == "root"}
    coming = [choice for choice in failure.solution.workload.variants if not choice.kept]
    floored = {c.distribution: c for c in coming if not c.requirement.named and (c.distribution in names or not names)}
    if any(_is_users_pin(culprit, failure.solution) for culprit in culprits):
        floored |= {choice.distribution: choice for choice in coming if choice.distribution in names}
    if not floored:
        return {}
    try:
        solved = failure.solve([_without_floor(suspect, floored) for suspect in _suspects(failure)])
    except GpuenvError:
        return {}
    older = (name for name, choice in floored.items() if not within(solved.packages[name].version, choice.versions))
    return {floored[name].requirement.requested.name: solved.packages[name].version.partition("+")[0] for name in older}


def _is_users_pin(culprit: Suspect, solution: Solution) -> bool:
    situation = solution.context.situation
    theirs = (*situation.requirements, *situation.intent.wanted.constraints)
    return any(found.name == culprit.requested.name and (found.specifier or found.extras) for found in theirs)


def _without_floor(suspect: Suspect, floored: Mapping[str, VariantChoice]) -> Suspect:
    if suspect.kind != "root" or not (choice := floored.get(suspect.requested.name)):
        return suspect
    upper = replace(choice.variant, first="").versions
    return Suspect("root", replace(choice, versions=upper, served=True).root(()))


def refusal_for(failure: Failure, culprits: Sequence[Suspect]) -> GpuenvError:
    """For the first conflict, and those behind it."""
    first = _refusal_for(failure, culprits)
    for further in _further_culprits(failure, culprits):
        refusal = _refusal_for(failure, further)
        first.message += f"\nAlso, {refusal.message}"
        first.culprits += tuple(name for name in refusal.culprits if name not in first.culprits)
    return first


def _refusal_for(failure: Failure, culprits: Sequence[Suspect]) -> GpuenvError:
    """Names the culprits with their origins, then gives uv's account of those alone."""
    solution = failure.solution
    account = ((failure.objection_to(culprits) if culprits else None) or failure.error).neutral
    names = tuple(dict.fromkeys(culprit.requested.name for culprit in culprits if _is_a_package_to_change(culprit)))
    if len(culprits) == 1 and _is_on_no_index(culprits[0], failure):
        hint = "Nothing was changed. Check the name, and your index settings."
        return GpuenvError(f"no index has {names[0]}: {account}", hint, culprits=names)
    lines = [f"  {culprit.requested}: {culprit.requested.provenance}" for culprit in culprits]
    what, way_out = _ALONE if len(culprits) == 1 else _TOGETHER
    return Conflict(
        "\n".join([f"{what} on {solution.context.needs.in_words()}:", *lines, account]),
        f"Nothing was changed. {way_out}",
        failure.error.output,
        culprits=names,
    )


def _is_a_package_to_change(culprit: Suspect) -> bool:
    """A requirement or the framework, as against one of gpuenv's limits on the runtime's wheels."""
    return culprit.kind in ("root", "constraint") or culprit.requested.name in FRAMEWORK.family


def _is_on_no_index(culprit: Suspect, failure: Failure) -> bool:
    if culprit.kind != "root" or culprit.requested.has_its_own_source or failure.solution.context.goal.project:
        return False
    return not failure.solver.anywhere(failure.solution, culprit.requested.name)
