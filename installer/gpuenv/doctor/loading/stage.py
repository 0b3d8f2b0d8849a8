"""Verification's last stage: import the user's own packages."""

import time
from collections.abc import Collection, Sequence

from gpuenv.doctor.loading.diagnosis import Diagnosis, load_named
from gpuenv.doctor.loading.probes import asked_for, required_by_nothing
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.progress import Progress
from gpuenv.verify.model import StageResult, timed
from gpuenv.wording import some_of

NAME = "imports"


def to_be_loaded(inspection: Inspection) -> set[str]:
    """What the user named to gpuenv or, in an environment that others made, what nothing else requires."""
    return asked_for(inspection) if inspection.state else required_by_nothing(inspection)


def imports_stage(
    names: Collection[str], earlier: Sequence[StageResult], inspection: Inspection, progress: Progress
) -> tuple[list[StageResult], Diagnosis]:
    """The stage for those packages that no earlier one has loaded, if there are any, and what it found."""
    tried = {stage.name for stage in earlier if stage.status != "skipped"}
    tried |= {found.dist.name for found in inspection.gpu_packages if found.name in tried and found.package.loads}
    if FRAMEWORK.name in tried:
        tried.update(FRAMEWORK.family)
    tried -= {found.name for found in inspection.gpu_packages if not found.package.loads}
    started = time.monotonic()
    diagnosis = load_named(set(names) - tried, inspection, progress)
    if not diagnosis.loaded and not diagnosis.not_loaded and not diagnosis.failures:
        return [], diagnosis
    return [timed(started, _result(diagnosis))], diagnosis


def _result(diagnosis: Diagnosis) -> StageResult:
    if diagnosis.failures:
        lines = (f"{failure.what}: {' '.join(failure.lines[-3:])}" for failure in diagnosis.failures)
        return StageResult(NAME, "failed", "\n".join(lines))
    parts = [f"{name} {why}" for name, why in diagnosis.not_loaded.items()]
    if not diagnosis.loaded:
        return StageResult(NAME, "skipped", "; ".join(parts))
    loaded = some_of([probe.package for probe in diagnosis.loaded], most=9)
    return StageResult(NAME, "passed", "; ".join([f"{loaded} can be imported", *parts]))
