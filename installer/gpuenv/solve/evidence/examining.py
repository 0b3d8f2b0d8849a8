"""Study the packages that no recipe describes, going back to the newest release that fits."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from gpuenv.environment.distributions import Distribution, matches
from gpuenv.errors import Conflict, GpuenvError
from gpuenv.facts.declarations import Declared, read_declared
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model import archs
from gpuenv.model.builds import Stack
from gpuenv.model.lock import Locked
from gpuenv.model.needs import Misfit
from gpuenv.model.requested import Requested
from gpuenv.model.vendors import CPU
from gpuenv.progress import Progress
from gpuenv.rules.fit import BACKEND, RUNTIME, RUNTIME_DRIVER
from gpuenv.rules.gpu_names import line_in_name, lines_of
from gpuenv.rules.ranges import within
from gpuenv.rules.surveyed import survey_of
from gpuenv.solve.compiling import Unsolved
from gpuenv.solve.context import Context
from gpuenv.solve.evidence.studies import Study
from gpuenv.solve.evidence.unrunnable import KEPT_OUT, unrunnable
from gpuenv.solve.evidence.wheels import WheelReader, is_pure
from gpuenv.solve.solution import Solution
from gpuenv.solve.solving import Solver
from gpuenv.versions import feature_release, numbers

MOST_DOWNLOADS = 6
"""Of one package's wheels, to find a release that fits."""
_MOST_RELEASES = 20
_MOST_ROUNDS = 3
_LARGE = 20 * 10**6
"""A dependency that is smaller is left to the audit, unless its name or the survey marks it."""


def is_undescribed(name: str, context: Context) -> bool:
    """Whether it is neither the framework's, the runtime's nor in the recipes."""
    recipes = context.situation.recipes
    is_described = name in FRAMEWORK.family or name in recipes.packages_by_name
    return bool(name) and not is_described and not matches(name, recipes.names("gpu-stack"))


def takes_evidence(context: Context) -> bool:
    """A project's own files say what it gets."""
    if context.targets.backend == CPU or context.goal.project:
        return False
    names = (requested.name for requested in context.situation.requirements)
    return bool(context.goal.doubted) or any(is_undescribed(name, context) for name in names)


class Examiner:
    def __init__(self, solution: Solution, solver: Solver, folder: Path, progress: Progress) -> None:
        self._solution, self._solver, self._context = solution, solver, solution.context
        self._reader = WheelReader(solution.context, solution.workload.sources, folder, progress)

    def typed(self) -> dict[str, Study]:
        """The packages on the command line, before any stack is chosen. Raises for one that cannot run here."""
        roots = (root for root in self._solution.workload.roots if self._is_typed(root))
        studies = {root.name: study for root in roots if (study := self._of_typed(root))}
        for study in studies.values():
            self._refuse_if_unfit(study)
        return studies

    def _is_typed(self, root: Requested) -> bool:
        return root.is_typed and not root.has_its_own_source and is_undescribed(root.name, self._context)

    def _of_typed(self, root: Requested) -> Study | None:
        dist = self._solution.staying.get(root.name)
        if dist and within(dist.version, root.specifier) and not self._context.goal.upgrades(root.name):
            return self._of_installed(root, dist)
        newest = self._newest(root, "")
        return self._fitting(root, newest, None, is_typed=True) if newest else None

    def _of_installed(self, root: Requested, dist: Distribution) -> Study:
        declared = read_declared(dist.header, self._context.wheel_target)
        return Study(requested=root, version=dist.version, declared=declared, is_typed=True)

    def _refuse_if_unfit(self, study: Study) -> None:
        """What merely lacks code for the GPU may still serve on the CPU, and gets a warning."""
        stack, goal = self._solution.stack, self._context.goal
        if goal.force or study.name in self._solution.staying:
            return
        for misfit in study.misfits(self._context.needs, None) + study.misfits(None, stack):
            cannot_load = misfit.constraint == BACKEND and study.facts and study.facts.libraries
            if cannot_load or (misfit.constraint == RUNTIME_DRIVER and misfit.cure):
                cure = f"What would help: {misfit.cure}. " if misfit.cure else ""
                raise Conflict(
                    f"{study.requested} cannot run here: {misfit.text}. No earlier release that was read does better",
                    f"Nothing was changed. {cure}--force installs it all the same.",
                    culprits=(study.name,),
                )

    def after(self, studies: Mapping[str, Study], packages: Collection[Locked], stack: Stack) -> dict[str, Study]:
        """With what an answer holds. Raises Unsolved for one that went back to a release without its GPU build."""
        if kept_out := self._kept_out(packages):
            return {**studies, **kept_out}  # The rest of this answer will change with them.
        staying, found = self._solution.staying, dict(studies)
        for package in packages:
            if package.name in staying and staying[package.name].version == package.version:
                continue
            if earlier := studies.get(package.name):
                found[package.name] = self._again(earlier, package, stack)
            elif self._is_worth_studying(package):
                found[package.name] = self._first(package)
        return found

    def _kept_out(self, packages: Collection[Locked]) -> dict[str, Study]:
        """What depends on one of these must go back to a release that does not."""
        situation, workload = self._context.situation, self._solution.workload
        chosen = {*(root.name for root in workload.roots), *situation.standing, *situation.recipes.packages_by_name}
        names = [] if self._context.goal.force else unrunnable([p.name for p in packages], self._context.needs)
        return {
            package.name: replace(_unread(Requested(package.name), package), ceiling=KEPT_OUT)
            for package in packages
            if package.name in names and package.name not in chosen
        }

    def _is_worth_studying(self, package: Locked) -> bool:
        if package.origin or package.direct or package.name in FRAMEWORK.family:
            return False
        if package.name in self._context.goal.doubted or self._reader.was_read(package):
            return True
        if package.exact or not is_undescribed(package.name, self._context):
            return False
        if line_in_name(package.name) or survey_of(package.name) or self._is_typed_source(package):
            return True
        if (package.size or 0) < _LARGE or is_pure(package) or package.from_source:
            return False
        declared = self._reader.declared(package)
        return bool(declared and declared.is_about_gpus)

    def _is_typed_source(self, package: Locked) -> bool:
        return package.from_source and self._is_typed(self._root_of(package))

    def _root_of(self, package: Locked) -> Requested:
        roots = (root for root in self._solution.workload.roots if root.name == package.name)
        return next(roots, Requested(package.name, reason="a dependency"))

    def _first(self, package: Locked) -> Study:
        requested = self._root_of(package)
        return self._fitting(requested, package, None, self._is_typed(requested)) or _unread(requested, package)

    def _again(self, earlier: Study, package: Locked, stack: Stack) -> Study:
        """The answer has another release than was studied, or the best stack that there is does not suit it."""
        is_unsuited = any(misfit.constraint != BACKEND for misfit in earlier.misfits(None, stack))
        if package.version == earlier.version and (not is_unsuited or earlier.rounds > 1):
            return earlier
        if not (study := self._fitting(earlier.requested, package, stack, earlier.is_typed)):
            # A wheel from long ago says nothing of a later release that comes as a source.
            is_later = numbers(package.version) > numbers(earlier.version)
            return replace(_unread(earlier.requested, package), is_typed=earlier.is_typed) if is_later else earlier
        if earlier.is_typed and (loss := _loss(earlier, study, stack)):
            raise Unsolved(f"the other packages leave only {study.name} {study.version}, which {loss}")
        if earlier.rounds >= _MOST_ROUNDS:
            return earlier
        return replace(
            study,
            ceiling=study.ceiling or earlier.ceiling,
            passed_over=earlier.passed_over or study.passed_over,
            is_insisted_on=earlier.is_insisted_on,
            rounds=earlier.rounds + 1,
        )

    def _fitting(self, requested: Requested, newest: Locked, stack: Stack | None, is_typed: bool) -> Study | None:
        """The newest release that fits, from this one down. If none does, this one."""
        if not (first := self._study(requested, newest, is_typed)):
            return None
        if not (faults := self._faults(first, stack)) or not _an_earlier_may_do(first, faults[0]):
            return first
        study, downloads = first, 1
        for _ in range(_MOST_RELEASES):
            ceiling = "<" + ".".join(map(str, feature_release(study.version)))
            if not (package := self._newest(requested, ceiling)) or downloads >= MOST_DOWNLOADS:
                break
            is_free = bool(self._reader.facts_at_hand(package))
            if not (earlier := self._study(requested, package, is_typed)) or _loss(first, earlier, None):
                break
            if not self._faults(study := earlier, stack):
                return replace(study, ceiling=ceiling, passed_over=f"not {first.version}: {faults[0].text}")
            downloads += bool(study.facts) and not is_free
        return first

    def _faults(self, study: Study, stack: Stack | None) -> list[Misfit]:
        """A runtime that is newer than the recipes is no fault that could be told."""
        found = study.misfits(self._context.needs, stack)
        if study.facts and study.facts.backends and self._context.targets.backend not in study.facts.backends:
            return []
        return [misfit for misfit in found if misfit.cure or misfit.constraint != RUNTIME_DRIVER]

    def _study(self, requested: Requested, package: Locked, is_typed: bool) -> Study | None:
        """Its binaries are fetched only if its metadata speaks of GPUs, and does not rule it out already."""
        if not (declared := self._reader.declared(package)):
            return None
        facts = self._reader.facts_at_hand(package)
        study = Study(requested=requested, version=package.version, declared=declared, facts=facts, is_typed=is_typed)
        if self._faults(study, None):
            return study
        study = replace(study, imports=self._reader.imports(package, declared) if is_typed else ())
        if not declared.mentions_gpus and package.name not in self._context.goal.doubted:
            return study
        return replace(study, facts=self._reader.facts(package), modules=self._reader.modules(package))

    def _newest(self, requested: Requested, ceiling: str) -> Locked | None:
        constraints = (found for found in self._solution.workload.users_constraints if found.name == requested.name)
        clauses = filter(None, (requested.specifier, ceiling, *(found.specifier for found in constraints)))
        with contextlib.suppress(GpuenvError):  # Solving tells what is wrong with it.
            return self._solver.newest_wheel(self._solution, requested.name, ",".join(clauses))
        return None


def _unread(requested: Requested, package: Locked) -> Study:
    """Only its name can tell."""
    return Study(requested=requested, version=package.version, declared=Declared())


def _an_earlier_may_do(study: Study, fault: Misfit) -> bool:
    """Not where its name tells the runtime, nor for a GPU that is newer than all that the release has code for."""
    if fault.constraint in (RUNTIME, RUNTIME_DRIVER) and lines_of([study.name]):
        return False
    if not study.facts or not archs.CANONICAL.fullmatch(fault.constraint):
        return True
    built = [target for target in study.facts.targets if archs.CANONICAL.fullmatch(target)]
    return archs.oldest_first([*built, fault.constraint])[-1] != fault.constraint


def _loss(newer: Study, older: Study, stack: Stack | None) -> str | None:
    """What going back to the older release would cost."""
    if numbers(older.version) >= numbers(newer.version):
        return None
    if lost := [e for e in newer.requested.extras if e in newer.declared.extras and e not in older.declared.extras]:
        return f"has no extra named {lost[0]}"
    if numbers(older.version)[:2] == (0, 0) != numbers(newer.version)[:2] and not older.declared.requires:
        return "is a placeholder" if newer.declared.requires or _has_gpu_build(newer, stack) else None
    is_known = bool(older.facts) or not older.declared.mentions_gpus
    return (
        "has no GPU build" if _has_gpu_build(newer, stack) and is_known and not _has_gpu_build(older, stack) else None
    )


def _has_gpu_build(study: Study, stack: Stack | None) -> bool:
    if study.facts and study.facts.code in ("gpu", "maybe"):
        return True
    return bool(lines_of(study.declared.with_extras(study.requested.extras)) or (stack and study.extra_on(stack)))
