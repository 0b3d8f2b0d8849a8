"""Intel GPUs. The launch code runs for real, on Intel's OpenCL runtime for the CPU."""

import json
import os
import sys

import pytest

import gpuenv
from gpuenv.backends import backend_named
from gpuenv.testing import spoof_gpu
from support.cases import Case
from support.plans import host, plan
from support.tools import activated, cached, check, uv_install
from support.wheels import torch_files


def with_intel(machine, device=0xE20B, driver="xe", user_space="1.6.33578"):
    address = machine.pci(0x8086, device, driver)
    machine.write("/dev/dri/renderD129")
    if user_space:
        machine.write("/usr/lib64/libze_loader.so.1")
        machine.write(f"/usr/lib64/libze_intel_gpu.so.{user_space}")
    return address


def xpu_torch(version="2.16.0+xpu"):
    return torch_files(version) | {
        "torch/version.py": f"__version__ = {version!r}\ncuda = None\nhip = None\nxpu = '20260100'\n"
    }


@pytest.mark.parametrize(
    ("gpus", "backend"),
    [
        (["gfx1036", "bmg"], "xpu"),
        (["mtl-h", "gfx1100"], "rocm"),
        (["bmg", "gfx1100", "sm_86"], "cuda"),
        (["bmg", "gfx1100"], "rocm"),
        (["lnl-m"], "xpu"),
    ],
)
def test_a_discrete_card_beats_any_integrated_one(gpus, backend):
    assert plan(host(*gpus)).state.backend == backend


def test_other_intel_display_devices_are_no_gpus(machine):
    with_intel(machine, 0x9A49, "i915")
    assert machine.detect().gpus == ()


def test_install_pins_the_backend_and_doctor_is_content(machine, env, index, pypi):
    with_intel(machine.add_amd(0x164E, 100306))
    index.add_torch("2.16.0+xpu")
    index.add("torch", "2.16.0+xpu", xpu_torch())
    machine.gpuenv("install", "--xpu", "--env", env, "--index-url", index.url, "--no-launch")
    assert activated(env, 'echo "$GPUENV_BACKEND $TORCH_XPU_ARCH_LIST"').stdout == "xpu bmg\n"
    assert "No errors or warnings" in machine.gpuenv("doctor", "--env", env).stdout
    assert machine.stages("verify", "--env", env, status=1)["launch"][0] == "failed"


@pytest.mark.parametrize(
    ("facts", "finding"),
    [
        ({"user_space": None}, "intel-userland"),
        ({"user_space": "1.3.24595"}, "intel-userland"),
        ({"device": 0x56A0}, "intel-driver-absent"),
        ({"driver": None}, "intel-driver-absent"),
    ],
)
def test_the_driver_stack(machine, env, index, tmp_path, facts, finding):
    with_intel(machine, **facts)
    assert list(Case(machine, env, index, tmp_path).install("torch", "2.16.0+xpu", xpu_torch()).findings()) == [finding]


def test_a_small_bar_access_a_sourced_oneapi_and_the_wrong_build(machine, env, index, pypi, tmp_path):
    address, case = with_intel(machine), Case(machine, env, index, tmp_path)
    index.add("torch", "2.16.0+xpu", xpu_torch())
    case.torch("2.16.0+cpu").cures("torch-wrong-backend")
    (env / "lib/libur_loader.so.0").touch()
    case.cures("library-shadowed", "oneapi", LD_LIBRARY_PATH=str(machine.write("/oneapi/libur_loader.so.0").parent))
    machine.write(f"/sys/bus/pci/devices/{address}/resource", "0x80000000 0x80ffffff 0x0\n0x90000000 0x9fffffff 0x0\n")
    machine.write("/dev/dri/renderD129").chmod(0)
    assert set(case.findings()) == {"small-bar", "device-no-access"}


def test_the_api_says_xpu_on_an_intel_gpu():
    with spoof_gpu("Arc B580", torch=False) as card:
        assert card.arch == "bmg" and gpuenv.resolve_backend().backend == "xpu"
        with gpuenv.Target.parse("xpu -arch=bmg"):
            assert gpuenv.resolve_backend().backend == "xpu" and os.environ["TORCH_XPU_ARCH_LIST"] == "bmg"


@pytest.mark.downloads
def test_the_kernel_computes_on_intels_runtime_and_the_cpu_never_passes_for_a_gpu(recipes):
    wheels = ("intel-opencl-rt", "intel-cmplr-lib-rt")
    home = cached(" ".join(wheels), lambda folder: uv_install(sys.executable, "--prefix", folder, *wheels))
    variables = {"LD_LIBRARY_PATH": str(home / "lib"), "OCL_ICD_FILENAMES": str(home / "lib/libintelocl.so")}
    backend = backend_named("xpu")
    launcher, source = backend.launcher(None, recipes), backend.kernel_source.read_bytes()
    script = (
        "import ctypes, runpy, sys; child = runpy.run_path(sys.argv[1]); library = ctypes.CDLL('libOpenCL.so.1')\n"
        "print(child['launch'](library, child['devices'](library, 2)[0], sys.argv[2].encode()))"
    )
    assert check(sys.executable, "-c", script, launcher.child, source.decode(), env=variables) == "passed\n"
    assert "results differ" in check(
        sys.executable, "-c", script, launcher.child, source.decode().replace("+ i)", "- i)"), env=variables
    )
    job = {
        "libraries": launcher.libraries,
        "code": {"bmg": str(backend.kernel_source), "unknown": str(backend.kernel_source)},
        **launcher.job,
    }
    assert json.loads(check(sys.executable, launcher.child, json.dumps(job), env=variables)) == {"gpus": []}
