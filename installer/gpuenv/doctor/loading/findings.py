"""Turn failures into findings. Where a rule explains a failure, the two are one finding."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuenv.doctor import logs, needed
from gpuenv.doctor.dlls.needed import problem_behind
from gpuenv.doctor.examination import with_honest_remedy
from gpuenv.doctor.loading.failures import Failure
from gpuenv.doctor.loading.movable import movable, provider_of
from gpuenv.doctor.loading.runner import Runner
from gpuenv.facts.inspection import Inspection
from gpuenv.facts.reports import DROP_REMEDY
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.activation import LIBRARY_PATH
from gpuenv.model.problem import BY_FIX, Problem, Repair
from gpuenv.wording import some_of

# Any error at all may follow from these, in the package that they are about.
_BREAK_A_PACKAGE = (
    *("import-shadowed", "package-twice", "placeholder-package", "package-damaged", "packages-overlap"),
    *(f"{FRAMEWORK.name}-damaged", "package-wrong-backend", "package-dependency", "base-stack-clash"),
    *("executable-stack", "companion-mismatch", "function-missing"),
)
_SEARCH_PATHS = (LIBRARY_PATH, "LD_PRELOAD", "PYTHONPATH")
_ENTRIES_TRIED = 4


def with_failures(
    problems: Sequence[Problem], failures: Sequence[Failure], inspection: Inspection, runner: Runner
) -> tuple[list[Problem], dict[Problem, Failure]]:
    """All the findings, and those among them that no rule cures, each with its failure."""
    found, uncured = list(problems), {}
    for group in _by_cause(failures):
        failure = group[0]
        rule = _explaining(found, failure, inspection)
        if rule and (rule.repair or rule.severity != "info"):
            found.remove(rule)
            problem = rule
        else:
            problem = _shadowing(failure, inspection, runner) or _own_finding(failure, inspection)
            found = [other for other in found if other != rule]
        problem = with_honest_remedy(_showing(problem, group, inspection), inspection)
        found.append(problem)
        if problem.id in ("import-fails", "command-fails"):
            uncured[problem] = failure
    return found, uncured


def _by_cause(failures: Sequence[Failure]) -> list[list[Failure]]:
    """What fails at one place is one finding. The user's command leads it, or else the shortest way there."""
    groups: dict[object, list[Failure]] = {}
    for failure in sorted(failures, key=lambda failure: (not failure.is_command, len(failure.chain))):
        groups.setdefault((failure.raiser, failure.signature), []).append(failure)
    return list(groups.values())


def _explaining(problems: Sequence[Problem], failure: Failure, inspection: Inspection) -> Problem | None:
    said = "\n".join(failure.lines)
    usual = logs.usual_findings(said, inspection.recipes)
    for problem in problems:
        is_about_it = not set(problem.subjects).isdisjoint((failure.raiser, failure.lacking))
        if any(gap.cause in problem.clues for gap in failure.gaps):
            return problem
        if problem.severity == "info":
            if is_about_it and _misses_the_same(problem, failure):
                return problem
        elif logs.holds_a_clue(said, problem, inspection) or _follows_from(problem, failure, usual, is_about_it):
            return problem
    return None


def _misses_the_same(problem: Problem, failure: Failure) -> bool:
    missing = failure.trace.missing
    return problem.id == "library-missing" and (not missing or missing.kind == "library")


def _follows_from(problem: Problem, failure: Failure, usual: set[str], is_about_it: bool) -> bool:
    missing = failure.trace.missing
    if is_about_it and problem.id in _BREAK_A_PACKAGE:
        return True
    if failure.gaps or (missing and missing.kind == "library"):  # A rule about another library explains nothing.
        return False
    if missing and missing.kind == "symbol" and failure.lacking in problem.subjects:
        return True
    return problem.id in usual and (is_about_it or not problem.subjects)


def _showing(problem: Problem, group: list[Failure], inspection: Inspection) -> Problem:
    """The finding as an error, with what was seen."""
    failure = group[0]
    others = list(dict.fromkeys(other.what for other in group if other.what != failure.what))
    # What was imported in a package's place says nothing of that package.
    seen = [] if problem.id == "import-shadowed" else [*_who(failure, inspection), *failure.notes]
    if others:
        seen.append(f"{some_of(others)} {'fail' if others[1:] else 'fails'} in the same way")
    if failure.what not in problem.summary:
        seen.insert(0, f"so {failure.what} fails")
    evidence = tuple(dict.fromkeys((*problem.evidence, *seen, *failure.lines)))
    return replace(problem, severity="error", evidence=evidence, seen=(*problem.seen, failure.signature))


def _label(name: str, inspection: Inspection) -> str:
    return f"{name} {inspection.distributions[name].version}"


def _who(failure: Failure, inspection: Inspection) -> Iterator[str]:
    if failure.raiser:
        way = f", reached through {some_of(failure.chain[:-1])}" if failure.chain[1:] else ""
        yield f"it is raised in {_label(failure.raiser, inspection)}{way}"
    missing = failure.trace.missing
    if missing and failure.lacking and missing.kind != "library":
        yield f"{_label(failure.lacking, inspection)} has no {missing.name}"


def _own_finding(failure: Failure, inspection: Inspection) -> Problem:
    missing = failure.trace.missing
    if failure.gaps and failure.raiser:
        return problem_behind(list(failure.gaps), failure.raiser, inspection)
    if missing and missing.kind == "library" and failure.raiser:
        return _library_missing(failure.raiser, missing.name, inspection)
    summary = f"{failure.what} fails"
    if failure.raiser:
        summary += f" in {_label(failure.raiser, inspection)}"
    if failure.lacking and failure.lacking != failure.raiser:
        summary += f", {'under' if failure.raiser else 'with'} {_label(failure.lacking, inspection)}"
    name = "command-fails" if failure.is_command else "import-fails"
    return Problem(name, "error", summary, (), _remedy(failure, inspection), subjects=failure.involved)


def _remedy(failure: Failure, inspection: Inspection) -> str:
    names = movable(failure.triable, inspection)
    trial = f"{_fix_with_the_same(failure)} to try other releases of {some_of(names)}"
    if failure.driver_wanted:
        return f"{trial}, or install {failure.driver_wanted}." if names else f"Install {failure.driver_wanted}."
    if module := failure.absent_module:
        return _for_absent_module(module, trial if names else "", failure, inspection)
    if names:
        return f"{trial} beside the environment."
    if failure.involved:
        return f"Follow that message. gpuenv tries no other release of {some_of(failure.involved)}."
    return "No installed package takes part in it. Look at the command's own code and arguments."


def _fix_with_the_same(failure: Failure) -> str:
    """Without the command or the log, `fix` would see nothing."""
    if failure.is_command:
        return f"{BY_FIX} with the same command"
    return f"{BY_FIX} with the same --error" if failure.is_from_a_log else BY_FIX


def _for_absent_module(module: str, trial: str, failure: Failure, inspection: Inspection) -> str:
    if provider := provider_of(failure, inspection):
        return f"{_fix_with_the_same(failure)} to try {provider}, which should have {module}."
    how = "add the one that does with `gpuenv add`" if inspection.state else "install the one that does"
    add = f"No installed package has the module {module}: {how}."
    return f"{add} {trial}, if it should need none." if trial else add


def _library_missing(name: str, soname: str, inspection: Inspection) -> Problem:
    summary, evidence = f"{_label(name, inspection)} needs {soname}", (f"the loader finds no {soname}",)
    repair = needed.repair_for(name, soname, inspection)
    remedy = f"{BY_FIX} to provide it, and to make it findable." if repair else _how_to_get(soname, name, inspection)
    return Problem("library-missing", "error", summary, evidence, remedy, repair, (name,), (soname,))


def _how_to_get(soname: str, name: str, inspection: Inspection) -> str:
    if needed.is_gpu_library(soname, inspection.recipes) or soname.startswith(f"lib{FRAMEWORK.name}"):
        return f"Install a release of {name} for this environment's runtime, or the wheel that holds that library."
    known = inspection.recipes.system_library.get(soname)
    step = _root_step(soname, known.packages if known else {}, inspection)
    return f"{step} {known.advice if known else ''}".strip()


def _root_step(soname: str, packages: Mapping[str, str], inspection: Inspection) -> str:
    commands = inspection.root_commands
    if commands and commands.package_format in packages:
        return f"Run `{commands.install.replace('{package}', packages[commands.package_format])}`."
    if commands and commands.find_library:
        return f"Install the package that `{commands.find_library.replace('{library}', soname)}` names."
    return f"Install {soname} with your distribution's or conda's packages."


def _shadowing(failure: Failure, inspection: Inspection, runner: Runner) -> Problem | None:
    """An entry of a search path is the cause if the same probe passes without it."""
    for name, entries in _suspect_entries(inspection) if failure.probe else ():
        assert failure.probe
        if runner.alone(failure.probe, _without(runner.variables, name, entries)).state == "passed":
            summary = f"{' and '.join(entries)} in {name} keeps {failure.probe.package} from loading"
            evidence = ("it loads without that entry", inspection.setting(name))
            repair = Repair(drops=tuple((name, entry) for entry in entries))
            kind = "import-shadowed" if name == _SEARCH_PATHS[-1] else "library-shadowed"
            return Problem(kind, "error", summary, evidence, DROP_REMEDY, repair, clues=tuple(entries))
    return None


def _suspect_entries(inspection: Inspection) -> Iterator[tuple[str, list[str]]]:
    """Each alone, and then all together, since dropping one may uncover the next."""
    for name in _SEARCH_PATHS:
        entries = [entry for entry in inspection.entries(name) if _may_shadow(entry, inspection)]
        yield from ((name, [entry]) for entry in entries[:_ENTRIES_TRIED])
        if entries[1:]:
            yield name, entries


def _may_shadow(entry: str, inspection: Inspection) -> bool:
    """The driver's folder is never dropped."""
    drivers = filter(None, (libraries.driver for libraries in inspection.recipes.libraries.values()))
    return Path(entry).exists() and not any(Path(entry, driver).exists() for driver in drivers)


def _without(variables: Mapping[str, str], name: str, entries: list[str]) -> dict[str, str]:
    kept = [entry for entry in variables[name].split(os.pathsep) if entry not in entries]
    return {**variables, name: os.pathsep.join(kept)}
