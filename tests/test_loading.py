"""Doctor's load step: imports, the user's command, logs and the cache."""

import json
import subprocess
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.doctor.loading.modules import Owners
from gpuenv.doctor.loading.probes import Probe
from gpuenv.doctor.loading.retries import retry_of
from gpuenv.doctor.loading.runner import _sharing_children
from gpuenv.doctor.loading.tracebacks import Missing, read_trace
from gpuenv.environment.distributions import Distribution
from support.cases import Case
from support.machines import files_of
from support.tools import check, run
from support.wheels import torch_files

TORCH = "2.14.1+cu126"
LAZY = "import importlib\ndef __getattr__(name):\n    return importlib.import_module('lazy.' + name.lower()).Thing\n"


class Loaded(Case):
    def package(self, name, code="", requires=(), version="1.0", **modules):
        files = {f"{name}/{module}.py": text for module, text in {"__init__": code, **modules}.items()}
        return self.install(name, version, files, requires)

    def doctor(self, *arguments, **variables):
        command = self.machine.command("doctor", "--json", "--env", self.env, *arguments)
        result = subprocess.run(command, env=self.machine.environ | variables, capture_output=True, text=True)
        assert result.stdout, result.stderr
        answer = json.loads(result.stdout)
        answer["alarms"] = [finding for finding in answer["findings"] if finding["severity"] != "info"]
        assert answer["ok"] == all(finding["severity"] != "error" for finding in answer["alarms"])
        return answer

    def extension(self, name, *flags):
        source = f"""#include <Python.h>
            static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{name}"}};
            PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModuleDef_Init(&definition); }}"""
        return self.library(f"{name}.so", source, f"-I{sysconfig.get_path('include')}", *flags)


@pytest.fixture
def case(machine, env, index, tmp_path):
    machine.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return Loaded(machine, env, index, tmp_path)


@pytest.fixture
def gpu_case(case):
    case.machine.add_nvidia("card", 0x2684, 89).nvidia_driver("595.45")
    return case


def test_a_failed_import_names_both_packages_and_writes_nothing(case):
    case.package("base", version="5.0").package("old", "from base import Gone", ["base"])
    case.package("app", "import old", ["old"]).package("tool", "import old", ["old"])
    before = files_of(case.env)
    (finding,) = case.doctor()["alarms"]
    assert (finding["id"], finding["severity"]) == ("import-fails", "error")
    assert finding["summary"] == "`import app` fails in old 1.0, under base 5.0"
    assert "`import tool` fails in the same way" in finding["evidence"]
    assert finding["evidence"][-1].startswith("ImportError: cannot import name 'Gone' from 'base'")
    assert files_of(case.env) == before
    assert "Nothing was loaded" in case.machine.gpuenv("doctor", "--quick", "--env", case.env).stdout


def test_a_crash_is_an_error_and_what_a_sound_machine_may_lack_is_none(case):
    case.package("crashes", "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)")
    case.package("warns", "import sys, warnings; warnings.warn('old'); print('Error: none', file=sys.stderr)")
    case.package("draws", "import os; os.environ['DISPLAY']").package("sleeps", "import time; time.sleep(60)")
    case.package("calls", "import socket; socket.create_connection(('models.invalid', 80))")
    case.package("drives", "raise ImportError('libcuda.so.1: cannot open shared object file')")
    case.package("writes", "open(__path__[0] + '/made', 'w')")
    plugin = {
        "plugin/__init__.py": "import host",
        "plugin-1.0.dist-info/entry_points.txt": "[host.plugins]\na = plugin",
    }
    answer = case.install("plugin", "1.0", plugin).doctor(GPUENV_LOAD_TIMEOUT="5")
    (finding,) = answer["alarms"]
    assert "crashes" in finding["summary"] and "Segmentation fault" in finding["evidence"][-1]
    assert answer["loaded"] == ["warns"] and not (case.site / "writes/made").exists()
    assert sorted(answer["not_loaded"]) == ["calls", "draws", "drives", "plugin", "sleeps", "writes"]


def test_neither_the_framework_nor_a_neighbour_hides_a_fault(gpu_case):
    log = gpu_case.folder / "imports"
    counting = f"import builtins; builtins.loaded = True; open({str(log)!r}, 'a').write('x')\n"
    gpu_case.torch(TORCH, {"torch/__init__.py": counting + torch_files(TORCH)["torch/__init__.py"]})
    gpu_case.package("first", "import torch, builtins; builtins.shim = 1", ["torch"])
    gpu_case.package("second", "import torch; loaded", ["torch"]).package("early", "loaded; import torch", ["torch"])
    assert [finding["summary"] for finding in gpu_case.doctor()["alarms"]] == ["`import early` fails in early 1.0"]
    assert log.read_text() == "x"
    answer = gpu_case.package("third", "import torch; shim", ["torch"]).doctor()
    assert answer["loaded"] == ["first", "second", "torch"] and len(answer["alarms"]) == 2


def test_a_framework_that_fails_is_reported_once(gpu_case):
    gpu_case.torch(TORCH, {"torch/__init__.py": "raise OSError('broken')"}).package("user", "import torch", ["torch"])
    answer = gpu_case.doctor()
    assert len(answer["alarms"]) == 1 and answer["not_loaded"] == {"user": "needs torch"}


def test_an_extension_must_load_unless_it_is_optional(case):
    broken = case.extension("_ops", case.library("libabsent.so.1"))
    case.install("late", "1.0", {"late/__init__.py": "", "late/_ops.so": broken})
    careful = "try:\n    from . import _ops\nexcept ImportError:\n    pass"
    case.install("careful", "1.0", {"careful/__init__.py": careful, "careful/_ops.so": broken})
    case.install(
        "mixed", "1.0", {"mixed/_ops.so": broken, "mixed/__init__.py": "", "mixed/_core.so": case.extension("_core")}
    )
    case.machine.write("/etc/os-release", "ID=debian\n")
    (finding,) = case.doctor()["alarms"]
    assert (finding["id"], finding["summary"]) == ("library-missing", "late 1.0 needs libabsent.so.1")
    assert "apt-file search libabsent.so.1" in finding["remedy"]


def test_a_rule_and_its_failure_are_one_finding(gpu_case):
    gpu_case.torch(TORCH)
    decoder = gpu_case.library("libdecoder.so", "", gpu_case.library("libavcodec.so.999"))
    files = {
        "torchcodec/__init__.py": "raise RuntimeError('Could not load libtorchcodec')",
        "torchcodec/lib.so": decoder,
    }
    gpu_case.install("torchcodec", "0.12.0", files)
    assert gpu_case.findings()["library-missing"]["severity"] == "warning"
    (finding,) = gpu_case.doctor()["alarms"]
    assert finding["severity"] == "error" and "FFmpeg" in finding["summary"]
    assert finding["evidence"][-1] == "RuntimeError: Could not load libtorchcodec"


def test_a_library_path_entry_is_blamed_where_the_import_passes_without_it(gpu_case):
    good = gpu_case.library("own/libdep.so.1", "int newer(){return 0;}")
    rival, harmless = gpu_case.library("toolkit/libdep.so.1").parent, gpu_case.library("other/libx.so").parent
    user = gpu_case.library("libuser.so", "int newer(); int use(){return newer();}", good, "-Wl,-rpath,$ORIGIN")
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/libuser.so')"
    gpu_case.install("uses", "1.0", {"uses/__init__.py": code, "uses/libuser.so": user, "uses/libdep.so.1": good})
    path = f"{harmless}:{rival}:{gpu_case.machine.environ['LD_LIBRARY_PATH']}"
    (finding,) = gpu_case.doctor(LD_LIBRARY_PATH=path)["alarms"]
    assert finding["id"] == "library-shadowed" and finding["fixable"] and "toolkit in" in finding["summary"]
    assert "other" not in finding["summary"].rpartition("libraries")[2]


def test_a_first_use_that_crashes_is_traced_to_a_binary_for_numpy_1(case):
    view = "import os, signal\ndef from_numpy(array):\n    os.kill(os.getpid(), signal.SIGFPE)"
    binary = case.library("core.so", 'const char *name = "numpy.core.multiarray";')
    case.package("numpy", "zeros = lambda *_: 0", version="2.2.6")
    case.install("cumm", "0.4", {"cumm/__init__.py": "", "cumm/tensorview.py": view, "cumm/core.so": binary}, ["numpy"])
    (finding,) = case.doctor()["alarms"]
    assert finding["summary"].endswith("under numpy 2.2.6") and "compiled for NumPy 1" in str(finding["evidence"])
    assert case.package("cumm", version="9.0").doctor()["alarms"] == []  # A release without that name is no fault.


def test_a_lazy_dependent_hides_no_package_that_its_files_put_in_doubt(case):
    binary = case.library("core.so", 'const char *name = "numpy.core.multiarray";')
    case.package("numpy", version="2.2.6").package("base", version="5.0").package("narrow", "", ["base<5"])
    case.install("frames", "1", {"frames/__init__.py": "raise ValueError('size')", "frames/core.so": binary}, ["numpy"])
    case.package("old", "from base import Gone", ["base<5"]).package("app", "", ["frames", "old", "narrow"])
    answer = case.doctor()
    assert [finding["summary"].split()[1] for finding in answer["alarms"]] == ["frames`", "old`"]
    assert answer["loaded"] == ["app", "narrow"]
    assert case.machine.stages("verify", "--env", case.env, status=1)["imports"][0] == "failed"


def test_a_pass_is_remembered_until_a_package_a_file_or_a_variable_changes(case):
    log = case.folder / "imports"
    case.package("counted", f"open({str(log)!r}, 'a').write('x')")

    def imports(**variables):
        assert case.doctor(**variables)["loaded"][0] == "counted"
        return len(log.read_text())

    assert [imports(), imports(), imports(OLDPWD="/elsewhere"), imports(SOME_SWITCH="1"), imports()] == [1, 1, 1, 2, 3]
    case.package("other")
    assert imports() == 4
    for file in (case.folder / "cache/gpuenv/loaded").iterdir():
        file.write_text("[")
    assert imports() == 5
    (case.site / "other/__init__.py").write_text("1 / 0")
    assert case.doctor()["alarms"][0]["evidence"][-1] == "ZeroDivisionError: division by zero"


def test_the_users_command_runs_once_and_its_log_is_retried(case):
    case.package("base", version="5.0").package("lazy", LAZY, ["base"], pipeline="from base import Gone")
    script, runs = case.folder / "app.py", case.folder / "runs"
    script.write_text(f"open({str(runs)!r}, 'a').write('x')\nfrom lazy import Pipeline\n")
    assert case.doctor()["alarms"] == []
    answer = case.doctor("--", "python", script)
    (finding,) = answer["alarms"]
    assert finding["id"] == "command-fails" and finding["summary"].endswith("fails in lazy 1.0, under base 5.0")
    assert runs.read_text() == "x" and answer["command_status"] == 1
    log = case.folder / "log"
    log.write_text(
        f'Traceback (most recent call last):\n  File "app.py", line 2, in <module>\n'
        f"    from lazy import Pipeline; open({str(runs)!r}, 'a').write('y')\n"
        "ImportError: cannot import name 'Gone' from 'base' (/other/site-packages/base/__init__.py)\n"
    )
    (finding,) = case.doctor("--error", log)["alarms"]
    assert finding["summary"].startswith("`from lazy import Pipeline` fails") and finding["explains_error"]
    assert runs.read_text() == "x" and case.doctor("--quick", "--error", log)["alarms"] == []


@pytest.mark.parametrize(("module", "hidden"), [("words", "words 1.0"), ("colorsys", "Python's own colorsys")])
def test_a_file_beside_the_program_that_hides_a_module_is_named(case, module, hidden):
    case.package("words", "ONE_THIRD = 1").package("uses", f"from {module} import ONE_THIRD")
    (script := case.folder / "app.py").write_text("import uses")
    (case.folder / f"{module}.py").touch()
    (log := case.folder / "log").write_text(run(case.env / "bin/python", script).stderr)
    for complaint in (("--", "python", script), ("--error", log)):
        (finding,) = case.doctor(*complaint)["alarms"]
        assert finding["summary"].endswith(f"{module}.py hides {hidden}") and finding["remedy"] == "Rename that file."


def test_a_default_backend_is_missed_only_where_there_is_no_other(case):
    assert len(case.package("keras", "import tensorflow").doctor()["alarms"]) == 1
    assert "KERAS_BACKEND" in case.package("jax").doctor()["not_loaded"]["keras"]


def test_a_library_that_is_cut_short_is_damaged_and_a_stripped_one_is_not(case):
    library = case.library("libwork.so", "int work(){return 0;}", "-g")
    case.install("native", "1.0", {"native/__init__.py": "", "native/libwork.so": library})
    installed, record = case.site / "native/libwork.so", case.site / "native-1.0.dist-info/RECORD"
    record.write_text(f"native/__init__.py,,0\nnative/libwork.so,,{library.stat().st_size}\n")
    installed.unlink()  # It may be a link into uv's cache.
    check("strip", library, "-o", installed)
    assert installed.stat().st_size < library.stat().st_size and case.doctor()["alarms"] == []
    installed.write_bytes(library.read_bytes()[:5000])
    assert [finding["id"] for finding in case.doctor()["alarms"]] == ["package-damaged"]


def test_a_gpu_wheel_that_has_lost_a_library_is_damaged_without_torch_too(case):
    case.install("nvidia-cusolver-cu12", "11.7", {"nvidia/cusolver/lib/libcusolver.so.11": ""})
    assert "package-damaged" not in case.findings()
    (case.site / "nvidia/cusolver/lib/libcusolver.so.11").unlink()
    assert case.findings()["package-damaged"]["summary"] == "nvidia-cusolver-cu12 has lost files"


def test_an_assertion_without_a_message_shows_its_line(case):
    (finding,) = case.package("terse", "home = None\nassert home is not None").doctor()["alarms"]
    assert finding["evidence"][-1] == "AssertionError in `assert home is not None`"


def test_a_command_that_works_or_fails_by_itself_blames_no_package(case):
    case.package("fine")
    assert case.doctor("--", "python", "-c", "import fine")["command_status"] == 0
    (finding,) = case.doctor("--", "python", "-c", "import fine; {}[3]")["alarms"]
    assert finding["evidence"] == ["KeyError: 3"] and "own code" in finding["remedy"]


@pytest.mark.parametrize(
    ("words", "variables", "said"),
    [
        (["stray"], {}, "unrecognized arguments"),
        (["--"], {}, "no command"),
        (["--", "no-such-program"], {}, "no such program"),
        ([], {"GPUENV_LOAD_TIMEOUT": "soon"}, "number of seconds"),
    ],
)
def test_bad_usage_is_refused(case, words, variables, said):
    assert said in case.machine.gpuenv("doctor", "--env", case.env, *words, status=2, **variables).stderr


def test_a_setting_is_a_fault_only_once_a_log_runs_into_it(case):
    case.machine.write("/sys/class/net/eth0/mtu")
    (log := case.folder / "log").write_text("NCCL WARN Bootstrap : no socket interface found")
    assert case.doctor(NCCL_SOCKET_IFNAME="ib0")["alarms"] == []
    assert case.doctor("--error", log, NCCL_SOCKET_IFNAME="eth")["alarms"] == []
    (finding,) = case.doctor("--error", log, NCCL_SOCKET_IFNAME="ib0")["alarms"]
    assert finding["id"] == "machine-limit" and finding["explains_error"]


def test_verify_works_on_an_environment_that_others_made(case):
    stages = (
        case.torch("2.14.1+cpu").package("user", "import torch", ["torch"]).machine.stages("verify", "--env", case.env)
    )
    assert stages["torch"][0] == "passed" and stages["imports"] == ("passed", "user can be imported")
    stages = case.package("broken", "import gone").machine.stages("verify", "--env", case.env, status=1)
    assert stages["imports"] == ("failed", "`import broken`: ModuleNotFoundError: No module named 'gone'")
    assert not (case.env / "etc").exists()


@pytest.mark.parametrize(("free", "status"), [("5", "passed"), ("0", "skipped")])
def test_a_package_is_verified_on_a_free_card_within_the_users_mask(case, free, status):
    for _ in range(6):
        case.machine.add_nvidia("card", 0x2684, 89)
    case.machine.nvidia_driver("595.45")
    code = f"""import os
assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
def llama_backend_init():
    if os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0] != "{free}":
        raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")
llama_supports_gpu_offload = lambda: True
"""
    files = {"llama_cpp/__init__.py": code, "llama_cpp/lib/libggml-cuda.so": ""}
    case.install("llama-cpp-python", "0.3.30", files)
    got = case.machine.stages("verify", "--env", case.env, CUDA_VISIBLE_DEVICES="3,5")["llama-cpp-python"]
    assert got[0] == status and "computes" not in got[1]


WORKER = """[rank0]: Traceback (most recent call last):
[rank0]:   File "/home/train.py", line 1, in <module>
[rank0]:     import json, tool.parts as parts
[rank0]:   File "/env/site-packages/tool/parts.py", line 1, in <module>
[rank0]:     import fast
[rank0]: ImportError: /env/site-packages/fast.so: undefined symbol: ncclNew
Traceback (most recent call last):
  File "/env/bin/torchrun", line 8, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def owners_of_a_tool():
    tool = Distribution("tool", "1", Path("/env/site-packages/tool-1.dist-info"))
    vars(tool)["record"] = ["tool/__init__.py,,", "tool/parts.py,,", "tool/__main__.py,,"]
    return Owners({"tool": tool})


def test_a_workers_failure_is_read_past_its_launchers():
    trace = read_trace(WORKER)
    assert trace.missing == Missing("symbol", "ncclNew", "/env/site-packages/fast.so")
    assert retry_of(trace, owners_of_a_tool()).steps[0].code == "import tool.parts"


PIECES = [*WORKER.splitlines(), "Fatal Python error: Aborted", "During handling of the above exception", "----> 1 x"]
PIECES += [
    "    import tool.__main__",
    "    from tool import (a, b); evil()",
    "    from tool import class",
    "    import ,",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=30), max_size=14))
def test_any_log_gives_at_most_a_plain_import_of_an_installed_package(lines):
    trace = read_trace("\n".join(lines))
    probe = retry_of(trace, owners_of_a_tool())
    assert len(trace.last_lines) <= 7
    assert not probe or probe.steps[0].code in ("import tool.parts", "from tool import a, b")


@pytest.mark.parametrize(("cores", "sizes"), [(1, [6]), (2, [6]), (8, [2, 2, 1, 1])])
def test_more_cores_put_fewer_dependencies_into_one_child(cores, sizes):
    probes = [Probe(f"p{number}", (), is_dependency=number > 0) for number in range(7)]
    groups = _sharing_children(probes, cores)
    assert list(map(len, groups)) == sizes and set().union(*groups) == set(probes[1:])
    assert _sharing_children(probes[:5], cores) == []


def test_a_neighbours_library_of_the_same_name_raises_no_alarm(gpu_case):
    gpu_case.torch(TORCH)
    code = "import torch, ctypes; ctypes.CDLL(__path__[0] + '/libuser.so')"
    # Nine share a child with a neighbour on any number of cores.
    for name in "abcdefghi":
        own = gpu_case.library(f"{name}/libdep.so.1", f"int {name}(){{return 0;}}")
        source = f"int {name}(); int use(){{return {name}();}}"
        user = gpu_case.library(f"{name}/libuser.so", source, own, "-Wl,-rpath,$ORIGIN")
        files = {f"{name}/__init__.py": code, f"{name}/libuser.so": user, f"{name}/libdep.so.1": own}
        gpu_case.install(name, "1.0", files, ["torch"])
    answer = gpu_case.package("app", requires=list("abcdefghi")).doctor()
    assert answer["alarms"] == [] and len(answer["loaded"]) == 11


@pytest.mark.parametrize(
    ("symbol", "number", "is_fault"),
    [("cuGreenCtxCreate", 12040, True), ("cuGreenCtxCreate", 12020, False), ("cuGreenCtxCreate_v2", 4000, True)],
)
def test_a_driver_function_is_a_fault_where_it_came_after_the_driver(case, symbol, number, is_fault):
    case.machine.add_nvidia("card", 0x2684, 89).nvidia_driver("535.183.01", nvml=False)
    header = f"typedef int (*PFN_cuGreenCtxCreate_v12040)(); typedef int (*PFN_cuGreenCtxCreate_v{number})();"
    case.torch(TORCH).install("headers", "1.0", {"include/cudaTypedefs.h": header})
    kernels = case.library("libkernels.so", f"int {symbol}(); int use(){{return {symbol}();}}")
    code = "import ctypes; ctypes.CDLL(__path__[0] + '/libkernels.so')"
    answer = case.install("kernels", "1.0", {"kernels/__init__.py": code, "kernels/libkernels.so": kernels}).doctor()
    assert ("kernels" in answer["not_loaded"], answer["ok"]) == (not is_fault, not is_fault)
    if is_fault:
        (finding,) = answer["alarms"]
        assert "came with CUDA 12.4; this driver has CUDA 12.2" in str(finding["evidence"])
        assert finding["remedy"] == "Install an NVIDIA driver for CUDA 12.4 or newer."
