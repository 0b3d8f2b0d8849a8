"""Say of each named package whether it will use the GPU."""

from collections.abc import Iterator

from gpuenv.environment.distributions import name_of
from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Line
from gpuenv.model.lock import Lock
from gpuenv.model.notes import Notebook, Outlook
from gpuenv.model.vendors import CPU
from gpuenv.rules.gpu_names import gpu_extras, line_in_name, line_of_requirement
from gpuenv.solve.candidates import Candidate
from gpuenv.solve.context import Discoveries
from gpuenv.solve.evidence.examining import is_undescribed
from gpuenv.solve.evidence.studies import Study, line_of_stack
from gpuenv.wording import some_of

_WITHOUT_GPU_CODE = {
    "none": "its wheel has no GPU code",
    "opencl": "its wheel has code for OpenCL alone, which the system's own driver must serve",
}


def note_outlooks(candidate: Candidate, discoveries: Discoveries, lock: Lock, notes: Notebook) -> None:
    """A file's packages and dependencies are spoken of only where they were made for a GPU and will not use this."""
    if candidate.context.targets.backend == CPU:
        return
    judge = _Judge(candidate, discoveries, lock)
    for study in (study for study in discoveries.studies.values() if study.name in lock.packages):
        if study.passed_over and study.limit:
            notes.decide(study.name, f"{study.name} {lock.packages[study.name].version}, {study.passed_over}")
        if extra := study.extra_on(candidate.stack):
            notes.decide(study.name, f"{study.name}[{extra}]: that extra brings its GPU build")
        if judge.disappoints(study):
            notes.warnings.append(f"{judge.of_study(study)}{_suggestion(study, lock)}")
        elif siblings := _missing_siblings(study, lock, line_of_stack(candidate.stack)):
            notes.warnings.append(f"{study.name} may need {some_of(siblings)} for the GPU, as its description says")
    notes.outlooks += judge.of_typed()


class _Judge:
    def __init__(self, candidate: Candidate, discoveries: Discoveries, lock: Lock) -> None:
        self._candidate, self._studies, self._lock = candidate, discoveries.studies, lock

    def of_typed(self) -> Iterator[Outlook]:
        context = self._candidate.context
        variants = {choice.requirement.requested.name: choice.variant for choice in self._candidate.variants}
        for name in (found.name for found in context.situation.requirements if found.is_typed):
            if name in self._lock.packages and self._lock.packages[name].stays:
                continue
            if variant := variants.get(name):
                yield Outlook(name, "no", variant.note) if variant.on_cpu else Outlook(name, "yes", "")
            elif name in self._studies:
                yield self.of_study(self._studies[name])
            elif name in FRAMEWORK.family:
                yield Outlook(name, "yes", "")
            elif is_undescribed(name, context) and name in self._lock.packages:
                yield Outlook(name, "unknown", "it has no wheel that could be read before installing")

    def disappoints(self, study: Study) -> bool:
        """Whether someone could have expected it on the GPU."""
        if self._lock.packages[study.name].stays or self.of_study(study).gpu != "no":
            return False
        has_code = bool(study.facts and study.facts.code == "gpu")
        return has_code or (
            study.is_typed and (study.declared.mentions_gpus or bool(gpu_extras(study.declared.extras)))
        )

    def of_study(self, study: Study) -> Outlook:
        name, code = study.name, study.facts.code if study.facts else "unknown"
        if self._lock.packages[name].version != study.version:
            return Outlook(name, "unknown", f"{self._lock.packages[name].version} was not read")
        if faults := study.misfits(self._candidate.context.needs, self._candidate.stack if code == "gpu" else None):
            return Outlook(name, "no", faults[0].text)
        if code == "gpu":
            return Outlook(name, "yes", "its wheel has GPU code")
        if through := self._backends_of(study):
            return Outlook(name, "yes", f"through {some_of(through)}")
        return self._without_gpu_code(study, code)

    def _without_gpu_code(self, study: Study, code: str) -> Outlook:
        if code == "maybe":
            return Outlook(study.name, "unknown", "its binaries look for a GPU's driver, and have no kernels")
        if code in _WITHOUT_GPU_CODE:
            return Outlook(study.name, "no", _WITHOUT_GPU_CODE[code])
        if self._lock.packages[study.name].from_source:
            return Outlook(study.name, "unknown", "it has no wheel that could be read before installing")
        if others := self._gpu_packages():
            return Outlook(study.name, "unknown", f"only its dependencies could, such as {others[0]}")
        if code == "unknown" and study.declared.mentions_gpus:
            return Outlook(study.name, "unknown", "its wheel was not read")
        return Outlook(study.name, "no", "nothing that it comes with is known to have GPU code")

    def _backends_of(self, study: Study) -> list[str]:
        """The GPU packages that it requires itself, or that gpuenv brings for it."""
        extras = (*study.requested.extras, study.extra_on(self._candidate.stack) or "")
        needs = list(study.declared.with_extras(extras))
        requirements = self._candidate.requirements
        beside = (*requirements.family, *requirements.others, *(found.requested for found in requirements.gpu))
        needs += (requested.name for requested in beside if requested.brought_for == study.name)
        known = self._candidate.context.situation.recipes.packages_by_name
        names = {known[name][0] if name in known else name for name in map(name_of, needs)}
        unread = {name_of(text) for text in needs if line_of_requirement(text)} - self._studies.keys()
        return sorted(names & {*self._gpu_packages()} or unread & self._lock.packages.keys())

    def _gpu_packages(self) -> list[str]:
        """Those in the answer that compute on this GPU."""
        candidate = self._candidate
        names = [name for name in FRAMEWORK.family if name in self._lock.packages and candidate.stack.build]
        names += (choice.requirement.name for choice in candidate.variants if not choice.variant.on_cpu)
        for study in self._studies.values():
            has_code = study.facts and study.facts.code in ("gpu", "maybe") and study.name in self._lock.packages
            names += [study.name] if has_code and not study.misfits(candidate.context.needs, None) else []
        return names


def _missing_siblings(study: Study, lock: Lock, line: Line) -> list[str]:
    """Those for this line of runtime, where it has no GPU code itself and the answer has none of them."""
    siblings = study.declared.siblings
    if not study.is_typed or (study.facts and study.facts.code == "gpu") or lock.packages.keys() & siblings:
        return []
    return [name for name in siblings if line_in_name(name) == line]


def _suggestion(study: Study, lock: Lock) -> str:
    """gpuenv installs no guessed name, since anyone can own one."""
    if siblings := [name for name in study.declared.siblings if name not in lock.packages]:
        return f". Its description names {some_of(siblings)}, which you can ask for in its place"
    if extras := list(gpu_extras(study.declared.extras)):
        return f". Its GPU extras do not go with this machine and these packages: {some_of(extras)}"
    return ""
