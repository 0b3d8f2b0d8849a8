"""Faults beyond torch's own build: other copies, other GPU packages, the base stack, JITs and the driver's start."""

import os
import re
import shlex
import struct
import sys
from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from gpuenv.backends import backend_named
from gpuenv.doctor.base_stack import executable_stacks
from gpuenv.doctor.examination import inspect
from gpuenv.doctor.jit import python_headers
from gpuenv.doctor.needed import known_packages
from gpuenv.environment.distributions import allows, name_of
from gpuenv.errors import GpuenvError
from gpuenv.host.system import System
from gpuenv.model.goal import Goal
from gpuenv.model.requested import Requested, RequirementSet
from gpuenv.verify.launching import _Causes, _verdict
from gpuenv.workflows.gathering import diagnose, gather
from support.cases import Case
from support.machines import SimulatedSystem
from support.plans import host, installed, plan
from support.tools import check, plain_venv, uv_install, versions
from support.wheels import torch_files

pytestmark = pytest.mark.slow
CU13 = "2.14.1+cu130"


def card(machine, env, index, tmp_path, sm=89, driver="595.45", *defines):
    machine.add_nvidia("card", 0x2684, sm).nvidia_driver(driver, *defines)
    return Case(machine, env, index, tmp_path)


@pytest.fixture
def case(machine, env, index, pypi, tmp_path):
    return card(machine, env, index, tmp_path)


def publish_jax(pypi):
    extras = [f'jax-cuda{n}-plugin[with-cuda]==0.10.2; extra == "cuda{n}"' for n in (12, 13)]
    pypi.add("jax", "0.10.2", requires=["jaxlib==0.10.2", *extras])
    pypi.add("jaxlib", "0.10.2")
    for n in (12, 13):
        pypi.add(f"jax-cuda{n}-plugin", "0.10.2", requires=[f'nvidia-cudnn-cu{n}>=9.8; extra == "with-cuda"'])
        for version in ("9.1.0", "9.10.2", "9.20.0"):
            names = ("libcudnn.so.9", f"libcudart.so.{n}", f"libcublas.so.{n}")
            pypi.add(f"nvidia-cudnn-cu{n}", version, {f"nvidia/cudnn/lib/{name}": version for name in names})


def own_install(case, *requirements):
    check(find_uv_bin(), "pip", "install", "--python", case.env / "bin/python", *requirements, env=case.machine.environ)


@pytest.mark.parametrize(
    ("sm", "driver", "installed", "finding", "after"),
    [
        (89, "595.45", "jax", "package-cpu-build", "jax-cuda13-plugin"),
        (80, "535.183", "jax[cuda13]", "driver-too-old", "jax-cuda12-plugin"),
        (
            89,
            "595.45",
            "jax jax-cuda12-plugin nvidia-cudnn-cu12==9.1.0",
            "package-dependency",
            "nvidia-cudnn-cu12>=9.8",
        ),
        (89, "595.45", "jax jax-cuda12-plugin", "library-missing", "nvidia-cudnn-cu12"),
        (70, "580.95", "jax[cuda12]", "package-no-code", "nvidia-cudnn-cu12<9.11"),
    ],
)
def test_a_jax_that_does_not_fit_is_cured(machine, env, index, pypi, tmp_path, sm, driver, installed, finding, after):
    case = card(machine, env, index, tmp_path, sm, driver)
    publish_jax(pypi)
    own_install(case, *installed.split())
    case.cures(finding)
    assert allows(Requirement(after), versions(env)[name_of(after)])
    assert len([name for name in versions(env) if "cudnn" in name]) == 1 and "torch" not in versions(env)


def test_a_cuda_package_on_a_radeon(machine, env, index, pypi, tmp_path):
    case = Case(machine.add_amd(0x7550, 120001), env, index, tmp_path).install("cudf-cu13", "26.6.0")
    case.advises("package-wrong-backend", "hipDF")


def test_a_library_that_is_opened_by_name_is_brought_and_made_findable(case, pypi):
    pypi.add("nvidia-cublas-cu12", "12.9", {"nvidia/cublas/lib/libcublas.so.12": case.library("libcublas.so.12")})
    files = {"ctranslate2/__init__.py": "import ctypes; ctypes.CDLL('libcublas.so.12')"}
    case.install("ctranslate2", "4.9.4", files).cures("library-missing", "libcublas.so.12")
    check(case.env / "bin/python", "-c", "import ctranslate2")


def llama_linking(case, runtime, *flags):
    files = {
        "llama_cpp/__init__.py": "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libggml-cuda.so')",
        "llama_cpp/lib/libggml-cuda.so": case.library("libggml-cuda.so", "", runtime, *flags),
    }
    return case.install("llama-cpp-python", "0.3.38", files)


@pytest.mark.parametrize("wheel_is_there", [False, True])
def test_a_linked_library_is_made_findable_for_the_cuda_that_was_linked(case, pypi, wheel_is_there):
    runtime = case.library("libcudart.so.12")
    wheel = ("nvidia-cuda-runtime-cu12", "12.9", {"nvidia/cuda_runtime/lib/libcudart.so.12": runtime})
    pypi.add(*wheel)
    pypi.add("nvidia-cublas-cu12", "12.9")
    if wheel_is_there:
        case.install(*wheel)
    llama_linking(case, runtime, "-Wl,-rpath,$ORIGIN").cures("library-missing", "libcudart.so.12")
    check(case.env / "bin/python", "-c", "import llama_cpp")


@pytest.fixture
def llama_beside_torch(case):
    blas = case.library("libcublas.so.13")
    case.install("nvidia-cublas", "13.0", {"nvidia/cu13/lib/libcublas.so.13": blas})
    return llama_linking(case.torch(CU13, requires=["nvidia-cublas"]), blas)


def test_a_package_that_loads_only_after_torch_is_an_error_once_a_log_shows_it(llama_beside_torch, tmp_path):
    case = llama_beside_torch
    case.is_silent()
    (note,) = case.machine.json("doctor", "--quick", "--env", case.env)["findings"]
    folder = case.site / "nvidia/cu13/lib"
    assert "loads only after `import torch`" in note["summary"] and f"{folder} on LD_LIBRARY_PATH" in note["remedy"]
    check("env", f"LD_LIBRARY_PATH={folder}", case.env / "bin/python", "-c", "import llama_cpp")
    (tmp_path / "log").write_text("OSError: libcublas.so.13: cannot open shared object file")
    findings = case.machine.json("doctor", "--quick", "--env", case.env, "--error", tmp_path / "log", status=1)[
        "findings"
    ]
    assert any(found["explains_error"] and "nvidia/cu13/lib on LD" in found["remedy"] for found in findings)


def test_a_package_that_loads_only_after_torch_is_cured_once_its_import_fails(llama_beside_torch):
    case = llama_beside_torch
    (found,) = case.machine.json("doctor", "--env", case.env, status=1)["findings"]
    assert found["fixable"] and "libcublas.so.13: cannot open" in str(found["evidence"])
    case.machine.gpuenv("fix", "--yes", "--no-launch", "--pypi-only", "--env", case.env)
    check(case.env / "bin/python", "-c", "import llama_cpp")


def test_a_package_that_was_asked_for_has_to_load_without_torch(llama_beside_torch):
    case = llama_beside_torch
    system = SimulatedSystem(case.machine.environ, str(case.machine.root))
    situation = gather(case.env, Goal(), system)
    asked = situation.intending(wanted=RequirementSet((Requested("llama-cpp-python"),)))
    (before,), (after,) = (known_packages(inspect(given, system)) for given in (situation, asked))
    assert (before.severity, after.severity) == ("info", "error") and after.repair


@pytest.mark.parametrize("tag", ["--enable-new-dtags", "--disable-new-dtags"])
def test_a_library_on_the_run_path_is_found(case, tag):
    blas = case.library("libcublas.so.13")
    case.install("elsewhere", "1", {"elsewhere/libcublas.so.13": blas})
    llama_linking(case, blas, f"-Wl,{tag},-rpath,/nowhere:$ORIGIN/../../elsewhere").is_silent()
    check(case.env / "bin/python", "-c", "import llama_cpp")


def test_an_unknown_package_that_was_compiled_here_does_not_search_the_wheels(case):
    blas = case.library("libcublas.so.13")
    case.install("nvidia-cublas", "13.0", {"nvidia/cu13/lib/libcublas.so.13": blas})
    case.install("mine", "1", {"mine/kernels.abi3.so": case.library("kernels.abi3.so", "", blas)}).is_silent()
    (case.site / "mine-1.dist-info/WHEEL").write_text("Tag: cp39-abi3-linux_x86_64\n")
    case.advises("library-missing", "nvidia/cu13/lib on LD_LIBRARY_PATH")
    case.is_silent(LD_LIBRARY_PATH=f"{case.site}/nvidia/cu13/lib:{case.machine.environ['LD_LIBRARY_PATH']}")


def test_an_unknown_package_is_judged_by_what_its_import_loads(case):
    needy = case.library("kernels.abi3.so", "", case.library("libcudart.so.11.0"))
    case.install("lazy", "1", {"lazy/libplugin.so": needy}).is_silent()
    case.install("eager", "1", {"eager/kernels.abi3.so": needy}).advises("library-missing", "libcudart.so.11.0")


def test_a_library_per_runtime_and_its_stale_variable(case, pypi):
    pypi.add(
        "bitsandbytes",
        "0.50.2",
        {"bitsandbytes/__init__.py": "", "bitsandbytes/libbitsandbytes_cuda132.so": ""},
        ["torch"],
    )
    case.torch(CU13).install("bitsandbytes", "0.46.0", {"bitsandbytes/libbitsandbytes_cuda128.so": ""})
    assert "libbitsandbytes_cuda130" in str(case.findings()["library-missing"])
    case.index.add_torch(CU13, "0.29.1", "2.11.0")
    case.cures("library-missing")
    case.cures("library-missing", "BNB_CUDA_VERSION", BNB_CUDA_VERSION="118")


def test_numpy_2_beside_an_old_torch(case, pypi):
    pypi.add("numpy", "1.26.4")
    case.torch("2.2.2+cu121", archs="sm_80 sm_86").install("numpy", "2.0.0").cures("base-stack-clash", "NumPy 1")


def test_an_executable_stack_on_a_new_glibc(case, tmp_path):
    case.install("faiss-gpu", "1.14.3", {"faiss/_core.so": case.library("_core.so", "", "-Wl,-z,execstack")})
    facts = gather(case.env, Goal(), SimulatedSystem(case.machine.environ, str(case.machine.root)))
    for glibc, expected in (("2.40", []), ("2.41", [("faiss-gpu>1.14.3",)])):
        inspection = inspect(replace(facts, host=facts.host._replace(glibc=glibc)), System())
        assert [p.repair.packages for p in executable_stacks(inspection) if p.id == "executable-stack"] == expected


def test_another_copy_that_python_imports_first(case, tmp_path):
    (other := tmp_path / "other/torch").mkdir(parents=True)
    (other / "__init__.py").touch()
    case.torch(CU13).cures("import-shadowed", str(other.parent), PYTHONPATH=str(other.parent))


def test_a_torch_outside_the_environment_is_the_one_examined(case, tmp_path):
    uv_install(
        sys.executable, "--target", tmp_path / "other", case.index.add("torch", "2.16.0+cpu", torch_files("2.16.0+cpu"))
    )
    assert "torch-wrong-backend" in case.findings(PYTHONPATH=str(tmp_path / "other"))


def test_two_records_of_one_package(case, pypi):
    pypi.add("triton", "3.8.0")
    case.install("triton", "3.8.0")
    (old := case.site / "triton-3.1.0.dist-info").mkdir()
    os.utime(old, (0, 0))
    case.cures("package-twice", "triton-3.1.0")


def test_a_jit_with_a_stale_compiler_or_lock(case, tmp_path):
    case.torch(CU13).install("triton", "3.8.0").cures("host-compiler-unfit", "gcc-3", CC="gcc-3")
    (lock := tmp_path / "extensions/op/lock").parent.mkdir(parents=True)
    lock.touch()
    case.is_silent(TORCH_EXTENSIONS_DIR=str(lock.parents[1]))
    os.utime(lock, (0, 0))
    remedy = case.findings(TORCH_EXTENSIONS_DIR=str(lock.parents[1]))["jit-lock-stale"]["remedy"]
    check("sh", "-c", remedy.split("`")[1])
    case.is_silent(TORCH_EXTENSIONS_DIR=str(lock.parents[1]))


def test_triton_without_python_headers(case, monkeypatch):
    case.torch(CU13).install("triton", "3.8.0")
    inspection = diagnose(case.env, SimulatedSystem(case.machine.environ, str(case.machine.root)))[0]
    monkeypatch.setattr("gpuenv.doctor.jit.has_python_headers", lambda _: False)
    assert [problem.id for problem in python_headers(inspection)] == ["python-headers-missing"]


@pytest.mark.parametrize(
    ("status", "words"), [(100, "MIG"), (802, "fabric"), (803, "Reboot"), (804, "forward"), (999, "nvidia_uvm")]
)
def test_cuinit_fails_while_nvml_answers(case, status, words):
    case.machine.nvidia_driver("595.45", f"STATUS={status}", nvml=False)
    case.advises("cuda-init-failed", words)


def test_a_slow_driver_is_no_fault(case):
    case.machine.nvidia_driver("595.45", "HANGS").nvidia_driver("595.45", nvml=False)
    answer = case.machine.json("doctor", "--env", case.env, GPUENV_TEST_SLEEP="20")
    assert [(f["id"], f["severity"]) for f in answer["findings"]] == [("driver-slow", "info")]


def test_cards_that_are_not_ours_are_left_out(machine):
    machine.add_nvidia("P100", 0x15F8, 60).add_nvidia("A5000", 0x2231, 86).nvidia_driver("580.95", "FORBIDDEN=0")
    host = machine.detect()
    assert [gpu.arch for gpu in host.gpus] == ["sm_86"] and host.nvidia_driver.state == "fine"


def test_a_full_card_among_free_ones_passes_with_a_note():
    full, free = ({"index": n, "name": "H100", "arch": "sm_90"} for n in range(2))
    full |= {"result": "out of memory", "status": 2}
    assert "GPU 0 is full" in _verdict([full, free | {"result": "passed"}], _Causes(None, ""))
    with pytest.raises(GpuenvError, match="memory is full"):
        _verdict([full], _Causes(None, ""))


def test_an_image_build_on_a_gpu_host_installs(machine, env, pypi):
    machine.add_nvidia("A100", 0x20B2, 80).write("/sys/module/nvidia/version", "580.95\n")
    machine.write("/.dockerenv")
    assert backend_named("cuda").was_given_no_gpu(machine.detect())
    machine.write("/dev/nvidiactl")
    assert not backend_named("cuda").was_given_no_gpu(machine.detect())


@pytest.mark.parametrize(
    ("log", "finding"),
    [
        ("libtorch would require __cuda =* *", "conda-sees-no-gpu"),
        ("libnvinfer.so.10: cannot open shared object file", "library-missing"),
    ],
)
def test_a_log_can_make_a_finding(machine, env, tmp_path, log, finding):
    (tmp_path / "log").write_text(log)
    answer = machine.json("doctor", "--env", plain_venv(env), "--error", tmp_path / "log", status=None)
    assert [(f["id"], f["explains_error"]) for f in answer["findings"]] == [(finding, True)]


def test_a_printed_remedy_works_from_anywhere_and_the_last_line_says_what_was_examined(case):
    case.index.add("torch", CU13, torch_files(CU13))
    said = case.torch("2.14.1+cpu").machine.gpuenv("doctor", "--env", case.env, status=1).stdout
    assert said.splitlines()[-1].endswith(f"Examined {case.env}/bin/python: torch 2.14.1+cpu. Loaded torch.")
    command = shlex.split(re.search("`gpuenv (fix.*?)`", said)[1])
    case.machine.gpuenv(*command, "--yes", "--no-launch", "--index-url", case.index.url)
    case.is_silent()


def test_advice_to_keep_a_release_is_given_only_where_it_works():
    old = {"installed": installed("2.5.1+cu124", "cuda", "12.4")}
    assert "--torch" not in str(plan(host("gfx1201"), **old).notes.warnings)
    assert "--torch 2.5.1" in str(plan(host("sm_89", driver="595"), **old).notes.warnings)


def test_doctor_and_install_agree_on_a_card_that_nothing_serves(machine, env):
    machine.add_amd(0x67DF, 80003).gpuenv("install", "--env", env, "--dry-run", status=2)
    assert "gpu-unsupported" in machine.gpuenv("doctor").stdout


def test_a_build_that_states_no_targets_is_judged_by_its_runtime(machine, env, index, pypi, tmp_path):
    files = {"torch/version.py": "__version__ = '2.5.1'\ncuda = '11.8'\n", "torch/lib/libtorch_python.so": ""}
    assert "torch-no-code" in card(machine, env, index, tmp_path, 120, "570.86").torch("2.5.1", files).findings()


def test_a_package_with_no_source_is_never_sent_to_a_source_build(case):
    case.torch("2.3.0.dev1+cu130").install("torchvision", "0.1", requires=["torch==1.0"])
    assert "--no-binary" not in case.findings()["companion-mismatch"]["remedy"]


def test_a_compiler_that_is_slow_is_waited_for(machine):
    machine.program("g++", 'sleep 7; exec /usr/bin/g++ "$@"')
    assert machine.detect().compilers[0].complete


def test_an_active_base_is_read_and_not_changed(case):
    case.torch("2.16.0+cpu")
    base = {"CONDA_PREFIX": str(case.env), "CONDA_DEFAULT_ENV": "base"}
    assert f"gpuenv fix --env {case.env}" in case.machine.gpuenv("doctor", status=1, **base).stdout
    case.machine.gpuenv("fix", "--yes", status=2, **base)


def test_a_driver_that_is_mounted_off_the_loaders_path(machine, env):
    machine.add_nvidia("L4", 0x27B8, 89).write("/sys/module/nvidia/version", "595.45\n")
    machine.write("/usr/local/nvidia/lib64/libcuda.so.1")
    machine.write("/dev/nvidiactl")
    assert "put /usr/local/nvidia/lib64 on LD_LIBRARY_PATH" in machine.gpuenv("doctor", status=1).stdout
    plain_venv(env)
    plan = machine.json("fix", "--dry-run", "--env", env)
    assert plan["variables"]["LD_LIBRARY_PATH"] == "/usr/local/nvidia/lib64"


def test_wrong_results_are_not_blamed_on_a_driver_that_only_looks_old():
    with pytest.raises(GpuenvError, match=r"results differ\. Check the driver"):
        report = {"index": 0, "name": "H100", "arch": "sm_90", "result": "results differ"}
        _verdict([report], _Causes("the driver is too old", ""))


def test_a_torch_that_works_does_not_go_back_for_another_packages_sake(case):
    case.torch(CU13).install("torchtext", "0.18.0", requires=["torch==2.3.0"])
    finding = case.findings()["companion-mismatch"]
    assert not finding["fixable"] and "torchtext` is free to take another torch" in finding["remedy"]


def test_a_library_in_a_wheel_that_the_package_requires_is_not_missing(case):
    core = case.library("libcuframes.so")
    files = {"frames/__init__.py": "from . import ops", "frames/ops.so": case.library("ops.so", "", core)}
    case.torch(CU13).install("libframes", "1.0", {"libframes/lib64/libcuframes.so": core})
    assert "library-missing" in case.install("frames", "1.0", files).findings()
    assert "library-missing" not in case.install("frames", "1.0", files, ["libframes"]).findings()


def test_nvccs_parts_may_differ_while_only_its_ptxas_is_used(case):
    case.torch(CU13).install("nvidia-cuda-nvcc", "13.5.37").install("nvidia-cuda-runtime", "13.0.96")
    assert "nvcc-parts-differ" in case.findings()
    assert "nvcc-parts-differ" not in case.install("jax-cuda13-plugin", "0.10.2").findings()
    assert "nvcc-parts-differ" in case.install("deepspeed", "0.20.3").findings()


def test_kernels_for_other_cards_are_no_fault_where_a_package_that_serves_this_one_brings_them(case):
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 64) + struct.pack("<H2xIQ12xI32x", 2, 64, 0, 90)
    source = f'__attribute__((section(".nv_fatbin"))) const unsigned char code[] = {{{",".join(map(str, fatbin))}}};'
    kernels = case.library("ops.so", source, case.library("libtorch.so"))
    case.torch(CU13).install("hopper-ops", "1.0", {"hopper_ops/ops.so": kernels})
    with (case.site / "hopper_ops-1.0.dist-info/WHEEL").open("a") as wheel:
        wheel.write("Tag: py3-none-manylinux_2_28_x86_64\n")
    assert case.findings()["extension-wrong-gpu"]["severity"] == "error"
    case.install("sglang", "0.5.23", requires=["hopper-ops"])
    assert "extension-wrong-gpu" not in case.findings()


def test_faults_that_only_the_recipes_know(case):
    case.torch(CU13).install("xformers", "0.0.36").install("mslk", "0.0.0").install("cudf-cu13", "0.0.0a0")
    found = case.install("deepspeed", "0.20.3").findings()
    assert "mslk>0.0.0" in str(found["package-dependency"]) and "cudf" in found["placeholder-package"]["summary"]
    assert found["compiler-missing"]["fixable"]


def test_a_release_that_is_excluded_and_a_sibling_of_another_release(case):
    case.install("tensorflow", "2.21.0").install("cudf-cu12", "26.6.0")
    found = case.install("cuml-cu12", "25.10.0", requires=["cudf-cu12==25.10.*"]).findings()
    assert "tensorflow" in found["known-bad"]["summary"] and "cuml" in found["package-dependency"]["summary"]


def test_a_part_of_another_release_is_removed(case, pypi):
    case.torch(CU13).install("flashinfer-python", "0.7.8").install("flashinfer-cubin", "0.6.13")
    case.cures("package-dependency", "0.6.13")


def test_a_numpy_on_the_path_counts_only_where_it_breaks_something(case, tmp_path):
    (info := tmp_path / "other/numpy-2.1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: numpy\nVersion: 2.1.0\n")
    case.torch(CU13).install("numpy", "1.26.4").is_silent(PYTHONPATH=str(info.parent))
    assert "import-shadowed" in case.torch("2.2.2+cu121").findings(PYTHONPATH=str(info.parent))


def test_a_system_library_that_a_package_links(case):
    core = case.library("libtorchcodec_core.so", "", case.library("libavcodec.so.999"))
    case.torch(CU13).install("torchcodec", "0.12.0", {"torchcodec/libtorchcodec_core.so": core})
    assert "FFmpeg" in case.findings()["library-missing"]["summary"]
    case.install("server", "1", requires=["torchcodec"]).is_silent()
