"""The CUDA 13 route with the real nvcc from PyPI, and launches against a stand-in driver."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.backends.kernels import KERNELS
from gpuenv.frameworks import FRAMEWORK
from gpuenv.toolchain.binaries import bundle_targets, device_code_target, fatbin_targets, library_targets
from gpuenv.toolchain.loader import trace
from support import consumers
from support.machines import Machine, files_of, statuses
from support.tools import activated, check, from_conda_forge, run, site_of, uv_install

pytestmark = pytest.mark.downloads


@pytest.fixture(scope="module")
def toolchain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    stages = Machine(folder / "machine").stages("install", "--arch", "8.6,9.0a", "--no-torch", "--env", folder / "env")
    assert statuses(stages) == "passed passed skipped skipped"
    yield folder / "env"
    shutil.rmtree(folder)


def with_driver(machine, toolchain, *defines, sms=(86, 90)):
    for sm in sms:
        machine.add_nvidia("Stand-in", 0x7777, sm)
    flags = [
        f"-DSMS={','.join(map(str, sms))}",
        f'-DKERNEL="{KERNELS}/kernel.cu"',
        f"-I{toolchain}/etc/gpuenv/cuda/include",
    ]
    machine.nvidia_driver("595.45.04").compile("cuda_driver.cpp", "libcuda.so.1", *flags, *(f"-D{d}" for d in defines))
    return machine


def test_a_correct_driver_passes_on_every_gpu(machine, toolchain):
    before = files_of(toolchain)
    status, detail = with_driver(machine, toolchain).stages("verify", "--require-gpu", "--env", toolchain)["launch"]
    assert status == "passed" and "sm_86" in detail and "sm_90" in detail and files_of(toolchain) == before


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("WRONG", "1 of 4099 results differ"), ("INIT_STATUS=CUDA_ERROR_SYSTEM_NOT_READY", "fabric manager")],
)
def test_a_faulty_driver_fails_with_the_cause(machine, toolchain, fault, cause):
    stages = with_driver(machine, toolchain, fault).stages("verify", "--env", toolchain, status=1)
    assert statuses(stages) == "passed passed failed skipped" and cause in stages["launch"][1]


def test_a_missing_or_foreign_gpu_fails_only_when_required(machine, toolchain):
    assert "GPU is required" in machine.stages("verify", "--require-gpu", "--env", toolchain, status=1)["launch"][1]
    status, detail = with_driver(machine, toolchain, sms=(120,)).stages("verify", "--env", toolchain)["launch"]
    assert status == "skipped" and "not among the targets" in detail


def test_a_driver_that_is_too_old_is_named(machine, toolchain):
    machine.add_nvidia("NVIDIA A10", 0x2236, 86).nvidia_driver("470.82.01")
    assert "needs driver 580" in machine.stages("verify", "--env", toolchain, status=1)["launch"][1]


def test_a_compiler_that_builds_another_arch_is_caught(machine, toolchain):
    stages = machine.stages("verify", "--env", toolchain, status=1, NVCC_APPEND_FLAGS="--dryrun")
    assert statuses(stages) == "failed skipped skipped skipped" and "no GPU code" in stages["compile"][1]


def test_a_failing_gpu_leaves_the_environment_installed(machine, toolchain, env):
    with_driver(machine, toolchain, "WRONG", sms=(89,))
    assert "stays installed" in machine.gpuenv("install", "--no-torch", "--env", env, status=1).stderr
    before = files_of(env)
    assert (
        statuses(machine.stages("install", "--no-torch", "--no-launch", "--env", env))
        == "passed passed skipped skipped"
    )
    assert files_of(env) == before


@pytest.mark.parametrize("newest", [False, True])
def test_cmake_builds_after_activation_alone(toolchain, tmp_path, newest):
    script = consumers.cmake_cuda(tmp_path, executable=str(from_conda_forge("cmake") / "bin/cmake") if newest else None)
    result = activated(toolchain, script, cwd=tmp_path)
    assert result.returncode == 0, result.output
    assert library_targets(tmp_path / "out/libkernel.so") == ("sm_86", "sm_90a")


def test_a_cmake_package_with_a_run_path_of_its_own_finds_the_runtime(machine, tmp_path):
    env, source = tmp_path / "my env", consumers.cmake_package(tmp_path / "source")
    machine.gpuenv("install", "--arch", "sm_89", "--no-torch", "--env", env, source)
    library = site_of(env) / "demo/libkernel.so"
    (runtime,) = (path for path in trace([library], []).loaded if path.name == "libcudart.so.13")
    assert runtime.is_relative_to(env) and library_targets(library) == ("sm_89",)


def test_tvm_ffi_builds_without_activation_despite_a_stray_rocm(machine, env, tmp_path):
    stray = os.environ | {"ROCM_PATH": "/nowhere"}
    machine.gpuenv("install", "--arch", "sm_120", "--no-torch", "--env", env, ROCM_PATH="/nowhere")
    uv_install(env / "bin/python", "apache-tvm-ffi==0.1.12", "numpy")
    build = (env / "bin/python", "-c", consumers.TVM_FFI)
    assert "ROCm GPU architecture" in run(*build, cwd=tmp_path, env=stray | {"GPUENV_NO_HOOK": "1"}).stderr
    check(*build, cwd=tmp_path, env=stray)
    assert library_targets(tmp_path / "kernel.so") == ("sm_120",)


def test_the_recipes_agree_with_nvcc_itself(toolchain, recipes):
    root, release = toolchain / "etc/gpuenv/cuda", recipes.cuda["13.2"]
    assert sorted(map(int, re.findall(r"\d+", check(root / "bin/nvcc", "--list-gpu-code")))) == sorted(release.targets)
    assert f"__GNUC__ > {release.max_gcc}" in (root / "include/crt/host_config.h").read_text()


def test_a_wheel_without_code_for_the_target_is_rolled_back(machine, env, index):
    index.add_torch("2.16.0+cu132", archs="sm_75 sm_80 compute_80")
    error = machine.json("install", "--arch", "sm_90", "--env", env, "--index-url", index.url, status=1)["error"]
    assert "no code for sm_90" in error and not env.exists()


@given(st.sampled_from([b"", b"\x7fELF", b"\x50\xed\x55\xba", b"__CLANG_OFFLOAD_BUNDLE__"]), st.binary(max_size=200))
def test_damaged_binaries_never_crash_the_readers(recipes, magic, rest):
    found = [*fatbin_targets(magic + rest), *bundle_targets(magic + rest), device_code_target(magic + rest, recipes)]
    assert all(target is None or target.startswith(("sm_", "gfx", "compute_")) for target in found)


@pytest.mark.torch
@pytest.mark.parametrize(("flags", "arch"), [((), "sm_86"), (("--torch", "2.10.0"), "sm_70")])
def test_a_real_torch_extension_builds_and_loads(machine, env, tmp_path, flags, arch):
    assert statuses(machine.stages("install", "--arch", arch, "--env", env, *flags)) == "passed passed skipped passed"
    assert list(env.glob("lib/*/site-packages/torch/__pycache__/__init__.*")), "the first import's work is kept"
    check(env / "bin/python", "-I", FRAMEWORK.bytecode_child)
    result = activated(env, consumers.python(consumers.TORCH), cwd=tmp_path)
    assert result.returncode == 0, result.output
    assert library_targets(tmp_path / "kernel.so") == (arch,)
    # The comparison that runs on a GPU must at least agree with itself on the CPU, and notice a fault.
    compare = f"import runpy, torch; wrong = runpy.run_path({str(FRAMEWORK.verify_child)!r})['wrong_operations']\n"
    compare += "assert wrong(torch, 'cpu') == []\nconv, noise = torch.nn.functional.conv2d, iter([0, 1])\n"
    compare += (
        "torch.nn.functional.conv2d = lambda *a: conv(*a) + next(noise)\nassert 'convolution' in wrong(torch, 'cpu')"
    )
    check(env / "bin/python", "-c", compare)


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [("--no-torch",), pytest.param((), marks=pytest.mark.torch)])
def test_on_a_real_gpu(env, flags):
    if not Path("/dev/nvidiactl").exists() and not os.environ.get("GPUENV_TEST_TORCH"):
        pytest.skip("this GPU's packages are a large download; set GPUENV_TEST_TORCH=1")
    check(sys.executable, "-m", "gpuenv", "install", "--env", env, *flags)
    assert "launch   passed" in check(sys.executable, "-m", "gpuenv", "verify", "--require-gpu", "--env", env)
