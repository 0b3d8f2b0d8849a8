"""The ROCm route, with a real clang and HIP runtime packed as AMD packs them and served on loopback."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from gpuenv.backends.kernels import KERNELS
from gpuenv.environment.distributions import read_distributions
from gpuenv.toolchain.binaries import library_targets
from support import consumers, rocm
from support.machines import Machine, files_of, statuses
from support.tools import (
    activated,
    from_conda_forge,
    from_pypi,
    path_without_compilers,
    plain_venv,
    run,
    site_of,
    uv_install,
)
from support.wheels import Index, torch_files

pytestmark = pytest.mark.downloads
FIND_HIP = "find_package(hip 6 REQUIRED)\nadd_library(kernel SHARED kernel.cpp)\ntarget_link_libraries(kernel hip::{})"
HIP_LANGUAGE = "enable_language(HIP)\nadd_library(kernel SHARED kernel.hip)"
HOST_SOURCE = consumers.HIP_SOURCE.replace("__global__", "//")
FLYDSL = """
import sys
class Anything(type):
    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return Anything(name, (), {})
sys.modules["torch"] = Anything("torch", (), {})  # FlyDSL imports torch without needing it here.
import flydsl.compiler as flyc

@flyc.kernel
def nothing():
    pass

@flyc.jit
def launch():
    nothing().launch(grid=(1, 1, 1), block=(64, 1, 1))

launch()
"""


def radeon(machine):
    return machine.add_amd(0x7550, 120001)


@pytest.fixture(scope="module", params=["pinned", "unpinned"])
def core_env(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rocm")
    with Index(folder / "index") as index:
        flags = ("--env", folder / "env", "--index-url", rocm.fill_index(index, request.param == "pinned").url)
        machine = radeon(Machine(folder / "machine"))
        stages = machine.stages("install", "--no-launch", *flags, UV_CACHE_DIR=str(folder / "cache"))
    assert statuses(stages) == "passed passed skipped passed" and "gfx1201" in stages["compile"][1]
    yield folder / "env"
    shutil.rmtree(folder)


@pytest.fixture
def amd(index, env, pypi):
    return ("install", "--no-launch", "--env", env, "--index-url", rocm.fill_index(index).url)


def fails_then_builds(env, folder, script, error, **variables):
    """First as users try it, with ROCM_PATH at the wheel; then with nothing but activation."""
    core = site_of(env) / "_rocm_sdk_core"
    by_hand = {"ROCM_PATH": str(core), "PATH": f"{env}/bin:{os.environ['PATH']}", "GPUENV_NO_HOOK": "1"}
    first = run("bash", "-euc", script, cwd=folder, env=os.environ | by_hand | variables)
    assert first.returncode and error in " ".join(first.output.split()), first.output
    second = activated(env, script, cwd=folder, env=os.environ | by_hand | variables)
    assert second.returncode == 0, second.output


def test_find_package_hip(core_env, tmp_path):
    script = consumers.cmake(tmp_path, "kernel.cpp", HOST_SOURCE, FIND_HIP.format("host"))
    fails_then_builds(core_env, tmp_path, script, 'package configuration file provided by "hip"')
    script = consumers.cmake(
        tmp_path, "kernel.cpp", consumers.HIP_SOURCE, FIND_HIP.format("device"), '-DCMAKE_CXX_COMPILER="$HIPCXX"'
    )
    result = activated(core_env, script, cwd=tmp_path)
    assert library_targets(tmp_path / "out/libkernel.so") == ("gfx1201",) and result.returncode == 0, result.output


@pytest.mark.parametrize("newest", [False, True])
def test_enable_language_hip(core_env, tmp_path, newest):
    executable = str(from_conda_forge("cmake") / "bin/cmake") if newest else None
    script = consumers.cmake(tmp_path, "kernel.hip", consumers.HIP_SOURCE, HIP_LANGUAGE, executable=executable)
    clang = str(site_of(core_env) / "_rocm_sdk_core/lib/llvm/bin/clang++")
    fails_then_builds(core_env, tmp_path, script, "HIP compiler identification is unknown", HIPCXX=clang)
    assert library_targets(tmp_path / "out/libkernel.so") == ("gfx1201",)


def test_linking_ahead_of_time(core_env, tmp_path):
    (tmp_path / "main.cpp").write_text(
        HOST_SOURCE + "int main() { return devices() != hipErrorNoDevice && devices(); }"
    )
    script = 'g++ -D__HIP_PLATFORM_AMD__ -I"$ROCM_PATH/include" main.cpp -L"$ROCM_PATH/lib" -lamdhip64; ./a.out'
    fails_then_builds(core_env, tmp_path, script, "cannot find -lamdhip64")


def test_flydsl(core_env, tmp_path):
    (tmp_path / "fly.py").write_text(FLYDSL)
    settings = {"COMPILE_ONLY": "1", "FLYDSL_RUNTIME_ENABLE_CACHE": "0", "FLYDSL_GPU_ARCH": "gfx1201"}
    packages = str(from_pypi("flydsl==0.5.0", "numpy"))
    fails_then_builds(core_env, tmp_path, "python fly.py", "lld invocation failed", PYTHONPATH=packages, **settings)


def test_a_tvm_ffi_kernel_that_built_but_did_not_load(core_env, tmp_path):
    # A linker name and the bitcode are as far as users get by hand.
    core = site_of(core_env) / "_rocm_sdk_core"
    (tmp_path / "libamdhip64.so").symlink_to(core / "lib/libamdhip64.so.6")
    settings = {"TVM_FFI_GPU_BACKEND": "hip", "TVM_FFI_ROCM_ARCH_LIST": "gfx1201", "LIBRARY_PATH": str(tmp_path)}
    settings |= {
        "HIP_DEVICE_LIB_PATH": f"{core}/lib/llvm/amdgcn/bitcode",
        "PYTHONPATH": str(from_pypi("apache-tvm-ffi==0.1.16")),
    }
    # The stand-in torch is too thin for tvm-ffi, which uses torch if it can import it.
    script = "rm -f kernel.so; " + consumers.python("import sys; sys.modules['torch'] = None" + consumers.TVM_FFI)
    fails_then_builds(core_env, tmp_path, script, "libamdhip64.so.6: cannot open", **settings)
    assert library_targets(tmp_path / "kernel.so") == ("gfx1201",)


def test_real_code_for_every_family_and_placeholders_never_win(machine, env, amd, pypi):
    for name in ("rocm", "rocm-sdk-core", "amd-torch-device-gfx1100", "torch", "torchvision"):
        pypi.add(name, "99.0")
    uv_install(
        plain_venv(env) / "bin/python", "--no-cache", "--default-index", pypi.url, "rocm", "amd-torch-device-gfx1100"
    )
    arguments = (*amd, "--arch", " ".join(rocm.TARGETS))
    assert (
        ", ".join(rocm.TARGETS)
        in machine.stages(*arguments, UV_INDEX=pypi.url, PIP_EXTRA_INDEX_URL=pypi.url)["compile"][1]
    )
    assert "99.0" not in {dist.version for dist in read_distributions(site_of(env)).values()}
    assert machine.json("install", "--dry-run", *arguments[1:])["torch"] == "2.15.0+rocm10.2.0"


@pytest.mark.parametrize(("fault", "status"), [((), "passed"), (("-DWRONG",), "failed")])
def test_the_launch_through_a_stand_in_runtime(machine, env, amd, fault, status):
    radeon(machine).gpuenv(*amd, "--no-torch")
    flags = [
        "-D__HIP_PLATFORM_AMD__",
        f"-I{rocm.hip_headers()}",
        f'-DKERNEL="{KERNELS}/kernel.cu"',
        "-Wl,-soname,libamdhip64.so.6",
    ]
    machine.compile("hip_runtime.cpp", "stand-in.so", *flags, '-DTARGET="gfx1201"', "-DELF_MACHINE=0x4e", *fault)
    os.replace(machine.root / "lib/stand-in.so", site_of(env) / "_rocm_sdk_core/lib/libamdhip64.so.6")
    stages = machine.stages("verify", "--env", env, status=int(status == "failed"))
    assert statuses(stages) == f"passed passed {status} skipped" and "results" in stages["launch"][1]


def test_a_missing_device_wheel_leaves_nothing(machine, env, index, pypi):
    url = rocm.fill_index(index, devices=["gfx1100"]).url
    error = radeon(machine).json("install", "--env", env, "--index-url", url, status=1)["error"]
    assert "amd-torch-device-gfx1201 is missing" in error and not env.exists()


def test_an_sdk_in_the_environment_is_adopted_with_no_download(machine, env, pypi):
    uv_install(plain_venv(env) / "bin/python", "--no-cache", next(rocm.core_wheel(True).glob("*.whl")))
    command = ("install", "--no-torch", "--no-launch", "--env", env, "--index-url", pypi.url)
    assert statuses(radeon(machine).stages(*command)) == "passed passed skipped skipped" and not pypi.requests
    assert not list(site_of(env).rglob("libamdhip64.so")) and not machine.json(*command)["changed"]


def test_devel_is_added_at_the_same_version_expanded_and_undone(machine, env, amd, index, tmp_path):
    radeon(machine).gpuenv(*amd)
    before, devel = files_of(env), tmp_path / "_rocm_sdk_devel"
    devel.mkdir()
    (devel / "__init__.py").touch()
    for entry in (env / "etc/gpuenv/rocm").iterdir():  # The overlay is a complete root, as devel is.
        (devel / entry.name).symlink_to(
            entry.resolve() if entry.name not in ("lib", "llvm") else tmp_path / "root" / entry.name
        )
    shutil.copytree(
        env / "etc/gpuenv/rocm/lib",
        tmp_path / "root/lib",
        copy_function=lambda s, d: Path(d).symlink_to(Path(s).resolve()),
    )
    (tmp_path / "root/llvm").symlink_to("lib/llvm")
    for name in ("clang", "clang++"):
        (tmp_path / f"root/lib/llvm/bin/{name}").unlink()
        text = (env / f"etc/gpuenv/rocm/lib/llvm/bin/{name}").read_text()
        (tmp_path / f"root/lib/llvm/bin/{name}").write_text(
            text.replace(f"{env}/etc/gpuenv/rocm", f"{site_of(env)}/{devel.name}")
        )
        (tmp_path / f"root/lib/llvm/bin/{name}").chmod(0o755)
    with tarfile.open(tmp_path / "_devel.tar", "w") as tar:
        tar.add(devel, devel.name)
    index.add("rocm-sdk-devel", rocm.VERSION, {"rocm_sdk_devel/_devel.tar": tmp_path / "_devel.tar"})
    answer = machine.json(*amd, "--devel")
    assert (
        answer["variables"]["ROCM_HOME"] == f"{site_of(env)}/_rocm_sdk_devel"
        and answer["stages"][1]["status"] == "passed"
    )
    assert "rocm-sdk-devel" in [toolkit.layout for toolkit in machine.detect(env).toolkits]
    assert not machine.json(*amd)["changed"]
    machine.gpuenv("undo", "--env", env)
    assert files_of(env) == before


def test_wsl_is_checked_first_and_gets_the_bridge(machine, env, amd, index):
    machine.wsl(("AMD Radeon RX 7900 XTX", 0x1002, 0x744C, "32.0.12033.1030"))
    (machine.root / "dev/dxg").unlink()
    refusal = machine.gpuenv(amd[0], *amd[2:], status=2).stderr
    assert "Adrenalin 26.2.2" in refusal and "wsl --update" in refusal and not index.requests
    machine.gpuenv(*amd)
    assert os.readlink(site_of(env) / "_rocm_sdk_core/lib/librocdxg.so") == "librocdxg.so.1"


def test_pytorchs_own_build_gets_the_override_and_no_compiler(machine, env, index, pypi):
    index.add_torch("2.10.0+rocm7.0", "0.25.0", "2.10.0")
    machine.add_amd(0x73DF, 100301)
    stages = machine.stages("install", "--torch", "2.10", "--no-launch", "--env", env, "--index-url", index.url)
    assert statuses(stages) == "skipped skipped skipped passed"
    assert activated(env, "echo $HSA_OVERRIDE_GFX_VERSION $PYTORCH_ROCM_ARCH").stdout == "10.3.0 gfx1030\n"


def test_a_per_family_index_needs_no_device_extras(machine, env, index, pypi):
    index.add("torch", "2.11.0+rocm7.13.0", torch_files("2.11.0+rocm7.13.0"), ["rocm[libraries]==7.13.0"])
    index.add("torchvision", "0.26.0+rocm7.13.0"), index.add("torchaudio", "2.11.0+rocm7.13.0")
    rocm.add_hollow_core(index, "7.13.0")
    index.add("rocm", "7.13.0", requires=["rocm-sdk-core", "rocm-sdk-libraries-gfx110X-all; extra == 'libraries'"])
    index.add("rocm-sdk-libraries-gfx110x-all", "7.13.0")
    command = ("install", "--torch", "2.11.0+rocm7.13.0", "--env", env, "--index-url", index.url)
    assert "does not cover gfx1201" in radeon(machine).json(*command, status=1)["error"]


def test_a_host_compiler_is_fetched_where_there_is_none(machine, env, amd, tmp_path):
    path = path_without_compilers(tmp_path / "bare")
    answer = radeon(machine).json(*amd, PATH=path)
    assert "gxx_impl" in str(answer["conda_packages"])
    assert [stage["status"] for stage in answer["stages"][:2]] == ["passed", "passed"]
    assert "No errors or warnings" in machine.gpuenv("doctor", "--env", env, PATH=path).stdout
