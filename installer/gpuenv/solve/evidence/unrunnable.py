"""Dependencies whose very names say that this driver cannot run them, such as NAME-cu13 on a driver for CUDA 12."""

import re
from collections.abc import Collection

from gpuenv.model.needs import Misfit, Needs
from gpuenv.rules.fit import RUNTIME_DRIVER, first_about, misfits
from gpuenv.rules.gpu_names import line_in_name
from gpuenv.rules.wheel_facts import WheelFacts

KEPT_OUT = "<0"
"""A specifier that no release meets."""


def fault_in_name(name: str, machines: Needs) -> Misfit | None:
    """Only where the driver that it needs is known."""
    line = line_in_name(name)
    if not line or not line.major:
        return None
    fault = first_about(misfits(WheelFacts(sources=("metadata",), lines=(line,)), machines, None), RUNTIME_DRIVER)
    return fault if fault and fault.cure else None


def unrunnable(names: Collection[str], machines: Needs) -> list[str]:
    """Some packages bring a build for each line and pick one when they load. Those do no harm."""
    faulty = [name for name in names if fault_in_name(name, machines)]
    served = {_without_digits(name) for name in names if name not in faulty and line_in_name(name)}
    return [name for name in faulty if _without_digits(name) not in served]


def _without_digits(name: str) -> str:
    return re.sub(r"\d+", "", name)
