"""Whether ranges of versions meet, and whether a package fits."""

import pytest

from gpuenv.backends import backend_named
from gpuenv.backends.coverage import line_faults
from gpuenv.model.builds import Build, Line, Runtime, Stack
from gpuenv.model.needs import Driver, Needs
from gpuenv.rules.fit import misfits
from gpuenv.rules.ranges import could_meet
from gpuenv.rules.wheel_facts import WheelFacts, facts_of_metadata, facts_of_variant
from support.plans import RECIPES


@pytest.mark.parametrize(
    ("ranges", "meet"),
    [
        ((">=0.7,!=0.7.*", ">=0.7.2"), True),
        ((">=0.7,!=0.7.*", "<0.8"), False),
        (("", ""), True),
        ((">=0.20", "<0.20"), False),
        (("==2.10.*", ">2.10.0"), True),
        (("~=1.4", ">=2"), False),
        (("==2.5.1+cu121", ">=2.5,<2.6"), True),
    ],
)
def test_ranges_meet_where_a_version_lies_in_all(ranges, meet):
    assert could_meet(*ranges) is meet


CUDA_12, CUDA_13, ROCM = Line("cuda", 12), Line("cuda", 13), Line("rocm")
TORCH_CU128 = Stack.of(Build("torch", "2.10.0", "cu128", Runtime("cuda", "12.8")))


def machines(*archs, driver="535.183"):
    drivers = (Driver(driver),)
    faults = line_faults(backend_named("cuda"), drivers, RECIPES)
    return Needs(archs, "x86_64", "2.31", "3.12.3", drivers, line_faults=faults)


def binaries(*lines, **facts):
    return WheelFacts(sources=("binaries",), backends=tuple(line.backend for line in lines), lines=lines, **facts)


@pytest.mark.parametrize(
    ("facts", "broken"),
    [
        (binaries(), []),
        (binaries(CUDA_12, targets=("sm_80", "sm_90")), []),
        (binaries(ROCM, targets=("gfx942",)), ["backend"]),
        (binaries(CUDA_13), ["runtime-driver", "runtime"]),
        (binaries(CUDA_13, ROCM, CUDA_12), []),
        (binaries(CUDA_12, targets=("sm_86", "sm_90a")), ["sm_80"]),
        (binaries(CUDA_12, targets=("compute_75",)), []),
        (binaries(CUDA_12, targets=("sm_80", "compute_80"), ptx_driver="570"), ["driver"]),
        (binaries(oldest="sm_100", glibc="2.34"), ["sm_80", "sm_90", "glibc"]),
        (facts_of_metadata(tag="cu128torch2.10", framework="==2.10.0+cu128", python=">=3.10"), []),
        (facts_of_metadata(tag="cu130"), ["runtime"]),
        (facts_of_metadata(framework=">=2.11", python="<3.12"), ["python", "framework"]),
        (facts_of_variant(RECIPES.package["rapids"].variants[0]), []),
        (facts_of_variant(RECIPES.package["sglang"].variants[1]), ["glibc", "runtime"]),
    ],
)
def test_a_wheel_is_judged_alike_whoever_told_its_facts(facts, broken):
    assert [misfit.constraint for misfit in misfits(facts, machines("sm_80", "sm_90"), TORCH_CU128)] == broken


def test_either_side_can_be_left_out():
    facts = binaries(CUDA_13)
    (driver,), (runtime,) = misfits(facts, machines("sm_80"), None), misfits(facts, None, TORCH_CU128)
    assert (driver.text, driver.cure) == (
        "CUDA 13 needs driver 580 or newer, not 535.183",
        "NVIDIA driver 580 or newer",
    )
    assert runtime.text == "it is built for CUDA 13, not CUDA 12.8"
    assert misfits(facts, machines("sm_80", driver="580.95"), None) == []


def test_a_runtime_that_the_recipes_do_not_know_is_not_said_to_fit():
    (misfit,) = misfits(binaries(Line("cuda", 99)), machines("sm_80", driver="595"), None)
    assert "do not know" in misfit.text and not misfit.cure
