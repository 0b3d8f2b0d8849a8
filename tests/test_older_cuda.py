"""CUDA 12 and 11, host compilers and fetched Pythons, with the real packages of conda-forge and PyPI."""

import os
import socket
from pathlib import Path

import pytest

from gpuenv.environment.distributions import read_distributions
from gpuenv.toolchain.binaries import library_targets
from support import consumers
from support.machines import files_of, statuses
from support.tools import (
    activated,
    check,
    from_conda_forge,
    from_pypi,
    path_without_compilers,
    plain_venv,
    run,
    site_of,
    uv_install,
)

pytestmark = pytest.mark.downloads
TOOLCHAIN = ("install", "--no-torch", "--no-launch")


def builds_with_tvm_ffi(env, folder, **variables):
    script = consumers.python(consumers.TVM_FFI)
    variables = os.environ | variables | {"PYTHONPATH": str(from_pypi("apache-tvm-ffi==0.1.16"))}
    result = activated(env, script, cwd=folder, env=variables)
    assert result.returncode == 0, result.output
    return library_targets(folder / "kernel.so")


@pytest.mark.parametrize(
    ("device", "sm", "driver", "cuda"), [(0x1DB5, 70, "580.95.05", "12.6"), (0x2B85, 120, "570.133.07", "12.8")]
)
def test_cuda_12_in_a_plain_venv(machine, env, tmp_path, device, sm, driver, cuda):
    machine.add_nvidia("card", device, sm).nvidia_driver(driver)
    stages = machine.stages(*TOOLCHAIN, "--env", env)
    assert statuses(stages) == "passed passed skipped skipped" and f"nvcc {cuda}" in stages["compile"][1]
    assert not machine.json(*TOOLCHAIN, "--env", env)["changed"]
    result = activated(env, consumers.cmake_cuda(tmp_path, links="CUDA::cudart"), cwd=tmp_path)
    assert result.returncode == 0, result.output
    assert library_targets(tmp_path / "out/libkernel.so") == builds_with_tvm_ffi(env, tmp_path) == (f"sm_{sm}",)


def test_a_system_toolkit_is_adopted_and_sees_the_wheels(machine, env):
    toolkit = from_conda_forge("cuda-version=12.6", "cuda-nvcc-impl", "cuda-cudart-dev")
    uv_install(plain_venv(env) / "bin/python", "nvidia-nvtx-cu12", "nvidia-cuda-runtime-cu12==12.6.*")
    command = (*TOOLCHAIN, "--arch", "sm_80", "--driver", "535", "--env", env)
    answer = machine.json(*command, CUDA_HOME=str(toolkit))
    assert answer["ok"] and answer["toolchain"]["path"] == str(toolkit) and not answer["conda_packages"]
    root = env / "etc/gpuenv/cuda"
    assert (root / "include/nvtx3").is_dir() and (root / "lib/libcudart.so").resolve().is_relative_to(site_of(env))
    assert not machine.json(*command)["changed"]


def test_cuda_11_verifies_through_nvrtc_and_holds_consumers_back(machine, env):
    machine.add_nvidia("NVIDIA A10", 0x2236, 86).nvidia_driver("470.82.01")
    uv_install(plain_venv(env) / "bin/python", "pip", "apache-tvm-ffi==0.1.16")
    result = machine.gpuenv(*TOOLCHAIN, "--env", env)
    assert (
        "NVRTC 11.8 built sm_86" in result.stdout
        and "load     skipped" in result.stdout
        and "CUDA_HOME" in result.stderr
    )
    assert read_distributions(site_of(env))["apache-tvm-ffi"].version.startswith("0.1.15")
    assert "release 11.8" in activated(env, '"$TRITON_PTXAS_PATH" --version').stdout
    assert "constraint" in run(env / "bin/pip", "install", "apache-tvm-ffi==0.1.16").output
    ask = consumers.python("from tvm_ffi.cpp.extension import _get_cuda_target; print(_get_cuda_target())")
    old = os.environ | {"PYTHONPATH": str(from_pypi("apache-tvm-ffi==0.1.8.post2")), "GPUENV_NO_HOOK": "1"}
    assert "sm_70" in check("sh", "-c", f"{env}/bin/{ask}", env=old) and "sm_86" in activated(env, ask, env=old).stdout


@pytest.mark.parametrize("hosts_gcc", ["too new", "too new, beside one that fits", "none"])
def test_a_host_compiler_that_fits_is_found_or_fetched(machine, env, tmp_path, hosts_gcc):
    path = os.environ["PATH"] if "beside" in hosts_gcc else path_without_compilers(tmp_path / "bare")
    if hosts_gcc != "none":
        (tmp_path / "new").mkdir()
        for name in ("gcc", "g++", "c++"):
            real = next(from_conda_forge("gxx_impl_linux-64=15").glob(f"bin/*-gnu-{name}"))
            (tmp_path / "new" / name).symlink_to(real)
        path = f"{tmp_path}/new:{path}"
    command = (*TOOLCHAIN, "--arch", "sm_80", "--driver", "535", "--env", env)
    answer = machine.json(*command, PATH=path)
    assert [stage["status"] for stage in answer["stages"][:2]] == ["passed", "passed"]
    assert ("gxx_impl" in str(answer["conda_packages"])) == ("beside" not in hosts_gcc)
    assert builds_with_tvm_ffi(env, tmp_path, PATH=path) == ("sm_80",)
    again = activated(env, " ".join(map(str, machine.command(*command))), env=machine.environ | {"PATH": path})
    assert "Nothing to change" in again.stderr


def test_a_missing_python_comes_from_conda_forge(machine, env, tmp_path):
    path = path_without_compilers(tmp_path / "bare")
    for found in Path(path).glob("python*"):
        found.unlink()
    machine.gpuenv(
        "install", "--cpu", "--no-torch", "--python", "3.12", "--env", env, PATH=path, UV_PYTHON_INSTALL_DIR=path
    )
    assert check(env / "bin/python", "-c", "import ssl, sys; print(sys.version_info[:2], sys.base_prefix)").startswith(
        f"(3, 12) {env}/"
    )


@pytest.mark.parametrize("fault", ["unreachable", "no such package"])
def test_a_failed_solve_leaves_the_environment(machine, env, tmp_path, fault):
    before = files_of(plain_venv(env))
    for subdir in ("noarch", "linux-64"):
        (tmp_path / "mirror/conda-forge" / subdir).mkdir(parents=True)
        (tmp_path / "mirror/conda-forge" / subdir / "repodata.json").write_text('{"packages": {}}')
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = (
            f"http://127.0.0.1:{closed.getsockname()[1]}" if fault == "unreachable" else (tmp_path / "mirror").as_uri()
        )
        (tmp_path / "condarc").write_text(f"channel_alias: {mirror}\n")
        error = machine.json(*TOOLCHAIN, "--arch", "sm_70", "--env", env, status=1, CONDARC=str(tmp_path / "condarc"))[
            "error"
        ]
    assert mirror in error and "cuda-nvcc-impl" in error and files_of(env) == before
