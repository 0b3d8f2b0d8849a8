"""Doctor on Windows, each fault beside its healthy twin. The files are made up, so any system runs this."""

import pytest

from gpuenv.doctor.dlls.needed import problem_behind
from gpuenv.doctor.examination import examine
from gpuenv.doctor.loading.excuses import excuse_for
from gpuenv.doctor.loading.failures import Failure, attributed
from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.tracebacks import read_trace
from gpuenv.model.host import AmdDriver, Host
from gpuenv.model.problem import Repair
from gpuenv.rules.lines import line_of_library
from support.dlls import LaidOut, dll
from support.plans import RECIPES, gpu
from support.wheels import torch_files

RTX_5090 = Host((gpu("sm_120"),), platform="windows")
LONG_NAME = "?add@at@@" + "V?$optional@" * 60
MUTEX = {"MSVCP140.dll": ["_Mtx_lock"]}


@pytest.fixture
def windows_env(tmp_path):
    return LaidOut(tmp_path)


def add_torch(laid_out, version="2.16.0+cu132", requires=(), **libraries):
    system = {"KERNEL32.dll": ["Sleep"], "api-ms-win-crt-heap-l1-1-0.dll": ["free"], "python312.dll": ["Py_IncRef"]}
    libraries = {
        "c10": dll(system, ["make", LONG_NAME]),
        "torch_cpu": dll({"C10.dll": ["make", LONG_NAME], "nvcuda.dll": ["cuInit"]}),
        **libraries,
    }
    files = {name: text for name, text in torch_files(version).items() if name.endswith(".py")}
    laid_out.add("torch", version, files | {f"torch/lib/{n}.dll": data for n, data in libraries.items()}, requires)


def found(laid_out, host=RTX_5090, **variables):
    return {problem.id: problem for problem in examine(laid_out.inspect(host, **variables))}


def test_a_sound_environment_has_no_finding_whatever_toolkits_the_machine_names(windows_env):
    add_torch(windows_env)
    windows_env.add("torchvision", "0.29.2+cu132", {"torchvision/_C.pyd": dll({"c10.dll": [LONG_NAME]})})
    assert found(windows_env, CUDA_PATH=str(windows_env.system32)) == {}


def test_pypis_torch_beside_a_gpu_is_replaced_and_is_right_without_one(windows_env):
    add_torch(windows_env, "2.16.0+cpu")
    problem = found(windows_env)["torch-wrong-backend"]
    assert (problem.severity, problem.repair) == ("error", Repair(build=True))
    assert found(windows_env, Host((), platform="windows")) == {}


def test_torchs_own_list_of_targets_is_read_from_its_dll(windows_env):
    add_torch(windows_env, torch_python=dll() + b"\0sm_75 sm_86\0")
    assert "sm_75, sm_86" in str(found(windows_env)["torch-no-code"])


def test_a_missing_dll_is_named_with_the_dll_that_needs_it(windows_env):
    add_torch(windows_env, fbgemm=dll({"libomp140.x86_64.dll": ["fork"]}))
    problem = found(windows_env)["library-missing"]
    assert "fbgemm.dll needs libomp140.x86_64.dll" in str(problem) and "Visual Studio" in problem.remedy
    (windows_env.system32 / "libomp140.x86_64.dll").write_bytes(dll())
    assert found(windows_env) == {}


def test_a_dll_that_torch_has_lost_is_one_finding(windows_env):
    add_torch(windows_env)
    (windows_env.site / "torch/lib/c10.dll").unlink()
    (problem,) = found(windows_env).values()
    assert (problem.id, problem.repair.vendor) == ("torch-damaged", ("torch==2.16.0+cu132",))


def test_an_absent_wheel_of_torchs_comes_back(windows_env):
    add_torch(windows_env, requires=["nvidia-cublas==13.2.0"], torch_cuda=dll({"cublas64_13.dll": ["gemm"]}))
    assert found(windows_env)["library-missing"].repair.pypi == ("nvidia-cublas==13.2.0",)
    windows_env.add("nvidia-cublas", "13.2.0", {"nvidia/cu13/bin/x86_64/cublas64_13.dll": dll(exports=["gemm"])})
    assert found(windows_env) == {}


def test_a_missing_function_is_named_only_if_no_copy_has_it(windows_env):
    add_torch(windows_env, torch_cuda=dll({"cudnn64_9.dll": ["cudnnNew", "cudnnOld"]}))
    windows_env.add("nvidia-cudnn-cu13", "9.1", {"nvidia/cudnn/bin/cudnn64_9.dll": dll(exports=["cudnnOld"])})
    problem = found(windows_env)["function-missing"]
    assert problem.severity == "error" and "torch_cuda.dll needs cudnnNew, which" in str(problem)
    windows_env.add("other", "1", {"other/cudnn64_9.dll": dll(exports=["cudnnNew", "cudnnOld"])})
    assert found(windows_env) == {}


@pytest.mark.parametrize(
    ("imports", "said"), [({"c10.dll": ["gone"]}, "such as gone"), ({"c10_hip.dll": ["a"]}, "hip")]
)
def test_an_extension_of_another_torch(windows_env, imports, said):
    add_torch(windows_env)
    windows_env.add("ops", "1", {"ops/_C.pyd": dll(imports)})
    (problem,) = found(windows_env).values()
    assert (problem.id, problem.severity) == ("companion-mismatch", "error") and said in str(problem)


def test_one_module_that_can_load_is_enough(windows_env):
    optional = {"kernels/_trt.pyd": dll({"cudart64_13.dll": ["cudaFree"]})}
    windows_env.add("kernels", "1", optional)
    assert found(windows_env)["library-missing"].severity == "warning"
    windows_env.add("kernels", "1", optional | {"kernels/_core.pyd": dll(), "kernels/damaged.dll": b"MZ" + bytes(99)})
    assert found(windows_env) == {}


def test_a_dll_that_is_opened_by_name_must_be_where_its_package_looks(windows_env):
    windows_env.add("ctranslate2", "4.9.5", {"ctranslate2/__init__.py": ""})
    assert found(windows_env)["library-missing"].repair == Repair(packages=("ctranslate2",))
    windows_env.add("nvidia-cublas-cu12", "12.9", {"nvidia/cublas/bin/cublas64_12.dll": dll()})
    assert found(windows_env)["library-missing"].repair == Repair(pins=True)
    assert found(windows_env, PATH=str(windows_env.site / "nvidia/cublas/bin")) == {}


def test_the_vc_runtime_missing_then_too_old_then_right(windows_env):
    add_torch(windows_env, shm=dll(MUTEX, linker=(14, 42)))
    windows_env.add("other", "1", {"other/msvcp140.dll": dll(exports=["_Mtx_lock"], version=(14, 44))})
    assert found(windows_env)["vc-runtime"].summary.endswith("missing")
    (windows_env.system32 / "msvcp140.dll").write_bytes(dll(exports=["_Mtx_lock"], version=(14, 36)))
    assert "is version 14.36.0" in str(found(windows_env)["vc-runtime"])
    (windows_env.system32 / "msvcp140.dll").write_bytes(dll(exports=["_Mtx_lock"], version=(14, 40)))
    assert found(windows_env) == {}
    (windows_env.home / "msvcp140.dll").write_bytes(dll())
    assert f"rename {windows_env.home / 'msvcp140.dll'}" in found(windows_env)["vc-runtime"].remedy


@pytest.mark.parametrize(
    "built", [dll(MUTEX), dll({"msvcp140.dll": ["_Mtx_lock", "_Mtx_init_in_situ"]}, linker=(14, 44))]
)
def test_an_old_vc_runtime_serves_what_asks_no_more(windows_env, built):
    add_torch(windows_env, shm=built)
    old = dll(exports=["_Mtx_lock", "_Mtx_init_in_situ"], version=(14, 29))
    (windows_env.system32 / "msvcp140.dll").write_bytes(old)
    assert found(windows_env) == {}


def test_two_openmp_runtimes(windows_env):
    runtime, user = dll(exports=["fork"]), dll({"libiomp5md.dll": ["fork"]})
    add_torch(windows_env, libiomp5md=runtime, fbgemm=user)
    windows_env.add("idle", "1", {"idle/libiomp5md.dll": runtime})
    assert found(windows_env) == {}
    windows_env.add("busy", "1", {"busy/libiomp5md.dll": runtime, "busy/core.dll": user})
    assert found(windows_env)["openmp-twice"].summary.startswith("busy, torch")
    assert found(windows_env, KMP_DUPLICATE_LIB_OK="TRUE") == {}


def test_triton_needs_pythons_headers_and_its_own_torch(windows_env):
    add_torch(windows_env, "2.14.1+cu130")
    assert found(windows_env) == {}
    windows_env.add("triton-windows", "3.8.0.post29", {"triton/__init__.py": ""})
    assert "include and libs of a full Python 3.12" in found(windows_env)["python-headers-missing"].remedy
    for part in ("include/Python.h", "libs/python312.lib"):
        (windows_env.home / part).parent.mkdir()
        (windows_env.home / part).touch()
    assert found(windows_env) == {}


def test_jax_beside_a_gpu_is_sent_to_wsl(windows_env):
    windows_env.add("jax", "0.12.2", {"jax/__init__.py": ""})
    (problem,) = found(windows_env).values()
    assert (problem.id, problem.repair) == ("package-cpu-build", None) and "wsl --install" in problem.remedy


def test_no_advice_for_a_driver_is_linuxs(windows_env):
    lost = gpu("sm_120", usable=False, sources={"usable": "it is disabled in Device Manager"})
    problem = found(windows_env, Host((lost,), platform="windows"))["nvidia-driver-absent"]
    assert "disabled in Device Manager" in str(problem) and "restart Windows" in problem.remedy
    assert found(windows_env, Host((gpu("bmg"),), platform="windows")) == {}
    radeon = Host(
        (gpu("gfx1151", windows_driver="31.0.1"),), None, AmdDriver("fine"), kernel="10.0", platform="windows"
    )
    assert found(windows_env, radeon) == {}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("cudart64_110.dll", "CUDA 11"),
        ("nvrtc64_130_0.dll", "CUDA 13"),
        ("amdhip64_7.dll", "ROCm"),
        ("cufft64_11.dll", "None"),
    ],
)
def test_a_dlls_name_tells_its_runtime(name, line):
    assert str(line_of_library(name, RECIPES.on("windows"))) == line


def failure_of(message, laid_out):
    inspection = laid_out.inspect(RTX_5090)
    frame = r'  File "C:\Users\ann\v\Lib\site-packages\tool\__init__.py", line 1, in <module>'
    trace = read_trace(f"Traceback (most recent call last):\r\n{frame}\r\n{message}\r\n")
    return attributed(Failure("`import tool`", trace), inspection, Owners(inspection.distributions)), inspection


@pytest.mark.parametrize(
    "message",
    [
        "ImportError: DLL load failed while importing _core: Das angegebene Modul wurde nicht gefunden.",
        r'OSError: [WinError 126] Le module est introuvable. Error loading "C:\my env\tool\_core.pyd" or one of its',
        r"FileNotFoundError: Could not find module 'C:\v\tool\helper.dll' (or one of its dependencies).",
    ],
)
def test_a_failed_import_is_traced_to_its_dll_in_any_language(windows_env, message):
    files = {"tool/_core.pyd": dll({"helper.dll": ["go"]}), "tool/helper.dll": dll({"zstd.dll": ["a"]}, ["go"])}
    windows_env.add("tool", "1", {"tool/__init__.py": "", **files})
    failure, inspection = failure_of(message, windows_env)
    assert problem_behind(list(failure.gaps), failure.raiser, inspection).summary == "tool 1 needs zstd.dll"
    windows_env.add("packer", "1", {"packer/zstd.dll": dll(exports=["a"])})
    failure, inspection = failure_of(message, windows_env)
    repair = problem_behind(list(failure.gaps), failure.raiser, inspection).repair
    assert repair == Repair(library_folders=(str(windows_env.site / "packer"),))


def test_an_import_that_misses_only_the_driver_is_excused(windows_env):
    windows_env.add("tool", "1", {"tool/__init__.py": "", "tool/_core.pyd": dll({"nvcuda.dll": ["cuInit"]})})
    failure, inspection = failure_of("ImportError: DLL load failed while importing _core: no", windows_env)
    assert excuse_for(failure, "", inspection) == "a GPU and its driver"
