"""Whether ranges of versions meet, and whether a package fits."""

import pytest

from gpuenv.backends import backend_named
from gpuenv.backends.coverage import line_faults
from gpuenv.doctor.audit import audit
from gpuenv.doctor.examination import examine, inspect
from gpuenv.model.builds import Build, Line, Runtime, Stack
from gpuenv.model.goal import Goal
from gpuenv.model.intent import Intent
from gpuenv.model.needs import Driver, Needs
from gpuenv.rules.fit import misfits
from gpuenv.rules.ranges import could_meet
from gpuenv.rules.wheel_facts import WheelFacts, facts_of_metadata, facts_of_variant
from gpuenv.workflows.gathering import gather
from support.cases import Case
from support.machines import SimulatedSystem
from support.plans import RECIPES, host, plan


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


@pytest.mark.parametrize(
    ("runtime", "bundled", "named_driver", "objection", "finding"),
    [
        ("libcudart.so.13", True, None, None, None),
        ("libcudart.so.13", True, "535", "cannot run on this driver: CUDA 13 needs driver 580", "driver-too-old"),
        ("libamdhip64.so.7", True, None, "is built for rocm", "package-wrong-backend"),
        ("libcudart.so.11.0", False, None, "which this environment does not have", "library-missing"),
    ],
)
def test_the_audit_and_doctor_agree_on_a_packages_binaries(
    machine, env, index, tmp_path, runtime, bundled, named_driver, objection, finding
):
    case = Case(machine.add_nvidia("A100", 0x20B2, 80).nvidia_driver("595.45"), env, index, tmp_path)
    library = case.library(runtime)
    files = {"mine/kernels.abi3.so": case.library("kernels.abi3.so", "", library)}
    case.install("mine", "1", files | ({f"mine/{runtime}": library} if bundled else {}))
    system = SimulatedSystem(machine.environ, str(machine.root))
    inspection = inspect(gather(env, Goal(Intent(driver=named_driver)), system), system)
    errors = audit(inspection, plan(host("sm_80", driver="595")).state, ["mine"], ["mine"]).errors
    assert [objection in error for error in errors] == ([True] if objection else [])
    assert [problem.id for problem in examine(inspection) if "mine" in problem.subjects] == (
        [finding] if finding else []
    )
