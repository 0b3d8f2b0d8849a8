"""The guard against later installs, and `gpuenv add`."""

import json
import os
import shlex

import pytest
from uv import find_uv_bin

from gpuenv.apply.sources import parallel_jobs
from gpuenv.toolchain.binaries import library_targets
from support.cases import Case
from support.machines import files_of
from support.tools import activated, check, run, site_of, uv_install, versions

SETUP = """
import os, subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Nvcc(build_ext):
    def build_extension(self, extension):
        assert os.environ["MAX_JOBS"].isdigit()
        targets = [f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in os.environ["CUDAARCHS"].split(";")]
        os.makedirs(self.build_lib, exist_ok=True)
        output = self.get_ext_fullpath(extension.name)
        subprocess.check_call(["nvcc", "-shared", "-Xcompiler", "-fPIC", *targets, "kernel.cu", "-o", output])

setup(name="my-kernel", version="1", ext_modules=[Extension("my_kernel", ["kernel.cu"])], cmdclass={"build_ext": Nvcc})
"""
TORCH_SETUP = """
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
modules = [CUDAExtension("my_kernel", ["kernel.cu"])]
setup(name="my-kernel", version="1", ext_modules=modules, cmdclass={"build_ext": BuildExtension})
"""


@pytest.fixture
def guarded(machine, tmp_path, index, pypi):
    """A CPU torch in a folder with spaces, and a PyPI that holds a tempting other one."""
    env = tmp_path / "my env"
    index.add_torch("2.16.0+cpu", requires=["sympy>=2"])
    index.add("sympy", "2")
    machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url)
    for name, version, needs in [
        ("torch", "2.13.0", []),
        ("old", "1", ["torch==2.13.0"]),
        ("nice", "1", ["torch", "six"]),
        ("six", "1", []),
        ("six", "2", []),
    ]:
        pypi.add(name, version, requires=needs)
    return env


@pytest.mark.downloads
def test_neither_pip_nor_uv_replaces_torch_and_other_packages_still_install(guarded, pypi, tmp_path):
    uv_install(guarded / "bin/python", "--upgrade", "pip")
    (tmp_path / "mine.txt").write_text("six<2\n")
    variables = os.environ | {
        "PIP_INDEX_URL": pypi.url,
        "UV_DEFAULT_INDEX": pypi.url,
        "UV_NO_CACHE": "1",
        "PATH": f"{os.path.dirname(find_uv_bin())}:{os.environ['PATH']}",
        "PIP_CONSTRAINT": f"{tmp_path}/mine.txt",
    }
    for requested in ("old", "torch==2.13.0"):
        assert "constraint" in run(guarded / "bin/pip", "install", requested, env=variables).output
        assert "No solution" in activated(guarded, f"uv pip install {requested}", env=variables).stderr
    check(guarded / "bin/pip", "install", "nice", env=variables)
    assert versions(guarded).items() >= {"torch": "2.16.0+cpu", "six": "1"}.items()
    assert activated(guarded, "uv pip install six==2", env=variables).returncode == 0
    (guarded / "etc/gpuenv/constraints.txt").write_text("")
    check(guarded / "bin/pip", "install", "old", env=variables)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_add_installs_a_requirements_file_and_undo_removes_it(machine, guarded, tmp_path, encoding):
    before = files_of(guarded)
    (tmp_path / "my requirements.txt").write_text("# mine\r\n\r\nNice\r\n", encoding=encoding)
    command = ("add", "--env", guarded, "-r", tmp_path / "my requirements.txt")
    assert "Added nice 1, six 2" in machine.gpuenv(*command).stdout and "already" in machine.gpuenv(*command).stdout
    machine.gpuenv("undo", "--env", guarded)
    assert files_of(guarded) == before


def test_a_conflict_names_the_package_and_the_torch_that_would_do(machine, guarded, index):
    before = files_of(guarded)
    refusal = machine.json("add", "--env", guarded, "nice", "old", status=2)
    assert (refusal["culprits"], refusal["next"]) == (["old", "torch"], None) and "torch==2.13.0" in refusal["error"]
    assert files_of(guarded) == before
    index.add_torch("2.9.0+cpu", "0.24.0", "2.9.0")
    assert "--torch 2.9.0" in machine.gpuenv("add", "--env", guarded, "torchvision==0.24.0", status=2).stderr
    index.add_torch("2.13.0+cpu", "0.28.0", "2.11.0")
    command = machine.json("add", "--env", guarded, "nice", "old", status=2)["next"]
    assert machine.json(*shlex.split(command)[1:])["torch"] == "2.13.0+cpu"


def test_add_keeps_what_torch_itself_needs(machine, guarded, pypi):
    pypi.add("sympy", "1")
    assert "sympy>=2" in machine.gpuenv("add", "--env", guarded, "sympy==1", status=1).stderr


@pytest.mark.downloads
def test_a_source_package_gets_build_tools_that_the_environment_lacks(machine, with_real_pypi, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "plain.py").write_text("")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
        '[project]\nname = "plain"\nversion = "1"\n'
    )
    machine.gpuenv("add", "--env", with_real_pypi, source)
    assert "plain" in versions(with_real_pypi) and "hatchling" not in versions(with_real_pypi)


def setup_folder(folder, name, first_line="", needs=()):
    folder.mkdir()
    (folder / f"{name}.py").touch()
    arguments = f"name={name!r}, version='1', py_modules=[{name!r}], install_requires={list(needs)}"
    (folder / "setup.py").write_text(f"{first_line}\nfrom setuptools import setup\nsetup({arguments})\n")
    return folder


@pytest.fixture
def with_real_pypi(machine, guarded):
    del machine.environ["UV_DEFAULT_INDEX"]
    machine.environ |= {name: os.environ[name] for name in ("UV_DEFAULT_INDEX",) if name in os.environ}
    return guarded


@pytest.mark.downloads
@pytest.mark.parametrize("flags", [(), ("-e",)])
def test_folders_that_tell_their_names_only_beside_torch_are_built(machine, with_real_pypi, tmp_path, flags):
    repo = setup_folder(tmp_path / "repo", "outer", needs=["iniconfig"])
    first, second = (setup_folder(repo / name, name, "import torch") for name in ("raster_more", "raster"))
    arguments = ("add", "--env", with_real_pypi, repo, first, *flags, second)
    assert "iniconfig" in {package["name"] for package in machine.json(*arguments, "--resolve")["packages"]}
    machine.gpuenv(*arguments)
    check(with_real_pypi / "bin/python", "-c", "import outer, raster, raster_more, iniconfig")


@pytest.mark.downloads
def test_a_nameless_folder_builds_beside_an_installed_setuptools(machine, with_real_pypi, tmp_path):
    machine.gpuenv("add", "--env", with_real_pypi, "setuptools")
    machine.gpuenv("add", "--env", with_real_pypi, setup_folder(tmp_path / "source", "plain"))
    assert "plain" in versions(with_real_pypi)


@pytest.mark.downloads
def test_a_nameless_folder_that_cannot_build_says_why_and_changes_nothing(machine, with_real_pypi, tmp_path):
    before, source = files_of(with_real_pypi), setup_folder(tmp_path / "source", "plain", "import not_there")
    assert "not_there" in machine.gpuenv("add", "--env", with_real_pypi, source, status=1).stderr
    assert files_of(with_real_pypi) == before


@pytest.mark.parametrize("setup", [SETUP, pytest.param(TORCH_SETUP, marks=pytest.mark.torch)], ids=["nvcc", "torch"])
@pytest.mark.downloads
def test_a_cuda_extension_holds_exactly_the_targets_of_two_profiles(machine, env, index, tmp_path, setup):
    for arch in ("sm_80", "sm_120"):
        (tmp_path / arch).write_text(json.dumps({"gpus": [{"vendor": "nvidia", "name": "card", "arch": arch}]}))
    machine.gpuenv(
        "install",
        "--env",
        env,
        "--host",
        tmp_path / "sm_80",
        "--host",
        tmp_path / "sm_120",
        *(["--no-torch"] * (setup == SETUP)),
    )
    machine.environ["UV_CACHE_DIR"] = str(tmp_path / "cache")
    (source := tmp_path / "source").mkdir()
    (source / "setup.py").write_text(setup)
    (source / "kernel.cu").write_text("__global__ void fill(float *x) { x[0] = 1; }\n")
    machine.gpuenv("add", "--env", env, source)
    assert library_targets(next(site_of(env).glob("my_kernel*.so"))) == ("sm_80", "sm_120")

    before, case = files_of(env), Case(machine, tmp_path / "other", index, tmp_path)
    check(
        env / "etc/gpuenv/cuda/bin/nvcc",
        "-shared",
        "-Xcompiler",
        "-fPIC",
        "-gencode=arch=compute_90,code=sm_90",
        "kernel.cu",
        "-o",
        "k.so",
        cwd=source,
    )
    for library, cause in (
        (source / "k.so", "no code for sm_80, sm_120"),
        (case.library("a.so", "", case.library("libamdhip64.so.7")), "is built for rocm"),
        (case.library("b.so", "", case.library("libnvrtc.so.12")), "libnvrtc.so.12"),
    ):
        wheel = index.add("prebuilt", "1", {"prebuilt.so": library})
        assert cause in machine.gpuenv("add", "--env", env, wheel, status=1).stderr and files_of(env) == before


def test_jobs_are_sized_to_memory():
    available = f"MemTotal: 1 kB\nMemAvailable: {64 << 20} kB\n"
    assert [
        parallel_jobs(cpus, available, limit)
        for cpus, limit in ((64, "max\n"), (8, ""), (64, f"{9 << 30}\n"), (64, "1"))
    ] == [16, 8, 2, 1]
