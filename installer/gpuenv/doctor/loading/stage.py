"""Verification's last stage: import the user's own packages."""

import time
from collections.abc import Collection, Sequence

from gpuenv.doctor.loading.diagnosis import Diagnosis, load_named
from gpuenv.doctor.loading.probes import asked_for, probes_for, required_by_nothing, suspects_among
from gpuenv.facts.inspection import Inspection
from gpuenv.frameworks import FRAMEWORK
from gpuenv.progress import Progress
from gpuenv.verify.model import StageResult, timed
from gpuenv.wording import some_of

NAME = "imports"


def to_be_loaded(inspection: Inspection) -> set[str]:
    """The suspects, and what was named to gpuenv or, in an environment that others made, what nothing else requires."""
    on_top = asked_for(inspection) if inspection.state else required_by_nothing(inspection)
    return on_top | suspects_among(inspection.distributions, inspection)


def imports_stage(
    names: Collection[str], earlier: Sequence[StageResult], inspection: Inspection, progress: Progress
) -> list[StageResult]:
    """The stage for those packages that no earlier one has loaded, if there are any."""
    started = time.monotonic()
    ran = {stage.name for stage in earlier if stage.status != "skipped"}
    diagnosis = load_named(set(names) - _imported_by(ran, inspection), inspection, progress)
    if not diagnosis.loaded and not diagnosis.not_loaded and not diagnosis.failures:
        return []
    return [timed(started, _result(diagnosis))]


def has_no_other_stage(names: Collection[str], inspection: Inspection) -> bool:
    """Whether any of these is left to this stage, however the others end."""
    every_stage = {FRAMEWORK.name, *(found.name for found in inspection.gpu_packages)}
    return bool(probes_for(set(names) - _imported_by(every_stage, inspection), inspection))


def _imported_by(stages: Collection[str], inspection: Inspection) -> set[str]:
    known = {found.dist.name for found in inspection.gpu_packages if found.name in stages and found.package.loads}
    return known | set(FRAMEWORK.family if FRAMEWORK.name in stages else ())


def _result(diagnosis: Diagnosis) -> StageResult:
    if diagnosis.failures:
        lines = (f"{failure.what}: {' '.join(failure.lines[-3:])}" for failure in diagnosis.failures)
        return StageResult(NAME, "failed", "\n".join(lines))
    parts = [f"{name} {why}" for name, why in diagnosis.not_loaded.items()]
    if not diagnosis.loaded:
        return StageResult(NAME, "skipped", "; ".join(parts))
    loaded = some_of([probe.package for probe in diagnosis.loaded], most=9)
    return StageResult(NAME, "passed", "; ".join([f"{loaded} can be imported", *parts]))
