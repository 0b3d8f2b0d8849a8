"""uv and Poetry projects, environment.yml, and Pythons that lie in no environment."""

import shutil
import sys

import pytest
from uv import find_uv_bin

from support.machines import statuses
from support.tools import check, from_conda_forge, from_pypi, plain_venv, program, uv_install, versions
from support.wheels import torch_files

pytestmark = pytest.mark.slow
PROJECT = """\
# My project
[project]
name = "app"
version = "1"
requires-python = ">=3.9"   # keep
dependencies = [
    "model",  # needs torch
]
"""


@pytest.fixture
def project(tmp_path, index, pypi):
    index.add_torch("2.16.0+cpu")
    pypi.add_pypis_torch("2.16.0+cu132")
    pypi.add("model", "1", requires=["torch", "torchvision"])
    pypi.add("torchvision", "0.29.2")
    pypi.add("six", "1")
    (folder := tmp_path / "app").mkdir()
    (folder / "pyproject.toml").write_text(PROJECT)
    return folder


def uv(machine, project, *arguments):
    variables = {name: value for name, value in machine.environ.items() if name != "UV_NO_CONFIG"}
    return check(find_uv_bin(), *arguments, cwd=project, env=variables | {"UV_PYTHON_DOWNLOADS": "never"})


def test_uv_keeps_the_build_and_undo_reverses_the_edit(machine, project, index):
    command, file = ("install", "--project", project, "--cpu", "--index-url", index.url), project / "pyproject.toml"
    assert "+explicit = true" in machine.gpuenv(*command, status=1).stdout and file.read_text() == PROJECT
    machine.gpuenv(*command, "--yes")
    assert (written := file.read_text()).startswith(PROJECT)
    assert not machine.json(*command)["changed"] and file.read_text() == written
    machine.gpuenv("undo", "--env", project / ".venv")
    assert file.read_text() == PROJECT
    machine.gpuenv(*command, "--yes")
    for arguments in (["lock"], ["sync"], ["add", "--dev", "six"], ["run", "python", "-c", "import torch"]):
        uv(machine, project, *arguments)
        assert versions(project / ".venv").items() >= {"torch": "2.16.0+cpu", "torchvision": "0.29.2+cpu"}.items()
    machine.gpuenv("undo", "--force", "--env", project / ".venv")
    assert "gpuenv" not in file.read_text() and "six" in file.read_text() and "# keep" in file.read_text()
    uv(machine, project, "lock")


@pytest.mark.downloads
def test_a_uv_project_on_a_v100_keeps_its_build_and_compiler(machine, project, index):
    machine.add_nvidia("V100", 0x1DB5, 70).nvidia_driver("580.95")
    index.add_torch("2.14.1+cu126", "0.29.1", "2.11.0", archs="sm_70 sm_80")
    machine.gpuenv("install", "--project", project, "--index-url", index.url, "--yes", "--no-launch")
    for arguments in (["sync"], ["add", "six"], ["run", "python", "-c", "pass"]):
        uv(machine, project, *arguments)
        assert (
            statuses(machine.stages("verify", "--no-launch", "--env", project / ".venv"))
            == "passed passed skipped passed"
        )
        assert "No errors or warnings" in machine.gpuenv("doctor", "--env", project / ".venv").stdout
    assert "2.14.1+cu126" in (project / "uv.lock").read_text()


@pytest.mark.downloads
@pytest.mark.parametrize(
    "declared",
    [PROJECT.replace("3.9", "3.10"), '[tool.poetry.dependencies]\npython = "^3.10"\nmodel = "*"\n'],
    ids=["project", "classic"],
)
def test_poetry_locks_the_build(machine, project, index, pypi, tmp_path, declared):
    source = f'[[tool.poetry.source]]\nname = "mirror"\nurl = "{pypi.url}"\n'
    (project / "pyproject.toml").write_text(f"{declared}\n[tool.poetry]\npackage-mode = false\n\n{source}")
    machine.gpuenv("install", "--project", project, "--cpu", "--index-url", index.url, "--yes")
    variables = {
        "PYTHONPATH": str(from_pypi("poetry")),
        "POETRY_CACHE_DIR": str(tmp_path),
        "VIRTUAL_ENV": str(project / ".venv"),
    }
    check(
        sys.executable,
        "-m",
        "poetry",
        "lock",
        cwd=project,
        env=machine.environ | variables | {"POETRY_KEYRING_ENABLED": "0"},
    )
    assert '"2.16.0+cpu"' in (project / "poetry.lock").read_text()


def test_a_project_names_its_python_and_a_bare_install_mentions_it(machine, project):
    (project / ".python-version").write_text("# ours\r\n3.13\r\n")
    assert machine.json("install", "--project", project, "--cpu", "--dry-run")["python"] == "3.13"
    (machine.root / "requirements.txt").touch()
    assert "install -r requirements.txt" in machine.gpuenv("install", "--cpu", "--dry-run").stderr


def test_a_research_repositorys_environment_file(machine, tmp_path):
    (tmp_path / "repo/submodules/raster").mkdir(parents=True)
    (tmp_path / "repo/submodules/raster/setup.py").touch()
    (file := tmp_path / "repo/environment.yml").write_text(
        "name: splat\r\nchannels: [pytorch, nvidia, conda-forge]\r\ndependencies:\r\n- python=3.10\r\n- pytorch=2.1\r\n"
        "- pytorch::torchvision>=0.16\r\n- pytorch-cuda=11.8\r\n- tqdm=4.66\r\n- pip\r\n- "
        "pip:\r\n  - submodules/raster\r\n  - plyfile\r\n"
    )
    machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45")
    plan = machine.json("install", "-r", file, "--dry-run", CONDA_ENVS_PATH=str(tmp_path / "envs"))
    assert (plan["env"], plan["kind"], plan["python"], plan["torch"]) == (
        f"{tmp_path}/envs/splat",
        "conda",
        "3.10",
        "2.1.2+cu118",
    )
    assert (
        plan["conda_packages"][:2] == ["tqdm=4.66", "pip"]
        and f"{file.parent.as_uri()}/submodules/raster" in plan["requirements"]
    )
    assert (
        "pytorch=2.1: read as torch==2.1.*" in plan["reasons"]
        and plan["variables"]["CONDA_OVERRIDE_CUDA_ARCH"] == "8.9"
    )
    file.write_text("name: [\n")
    assert "not a conda environment file" in machine.gpuenv("install", "-r", file, status=2).stderr


@pytest.mark.downloads
@pytest.mark.parametrize("tool", ["micromamba", "conda"])
def test_an_environment_file_installs_and_activates_by_name(machine, tmp_path, pypi, tool):
    pypi.add("toy", "1", requires=["six"])
    (tmp_path / "environment.yml").write_text("name: lab\ndependencies:\n- python=3.12\n- six\n- pip:\n  - toy\n")
    machine.environ["CONDA_ENVS_PATH"] = str(tmp_path / "envs")
    command = ("install", "-r", tmp_path / "environment.yml", "--cpu", "--no-torch")
    assert "conda activate lab" in machine.gpuenv(*command).stdout and not machine.json(*command)["changed"]
    hook = "shell hook -s bash" if tool == "micromamba" else "shell.bash hook"
    script = f'eval "$({program(tool)} {hook})"; {tool} activate lab; python -c "import toy, six"; echo $GPUENV_BACKEND'
    assert check("bash", "-ec", script, env=machine.environ | {"MAMBA_ROOT_PREFIX": str(tmp_path)}) == "cpu\n"
    assert machine.json("status", "-n", "lab")["requirements"] == ["toy"]
    assert "-n lab" in machine.gpuenv("doctor", "--env", "lab", status=2).stderr


def test_a_pixi_projects_environment_is_found(machine):
    assert machine.json("doctor")["python"] is None
    plain_venv(machine.root / ".pixi/envs/default")
    assert machine.json("doctor")["python"]


@pytest.mark.downloads
@pytest.mark.parametrize("version", ["3.8", "3.9"])
def test_an_old_python_is_repaired(machine, env, index, pypi, version):
    machine.add_amd(0x164E, 100306).add_amd(0x744C, 110000)
    check(from_conda_forge(f"python={version}") / "bin/python", "-m", "venv", "--without-pip", env)
    uv_install(env / "bin/python", index.add("torch", "2.4.1+rocm6.1", torch_files("2.4.1+rocm6.1")))
    assert "igpu-first" in machine.gpuenv("doctor", "--env", env, status=1).stdout
    assert "Repaired" in machine.gpuenv("fix", "--yes", "--no-launch", "--env", env).stdout


@pytest.mark.downloads
def test_a_system_python_is_changed_only_if_it_is_not_externally_managed(machine, tmp_path, index, pypi):
    shutil.copytree(
        from_conda_forge("python=3.12"),
        root := tmp_path / "usr",
        symlinks=True,
        ignore=shutil.ignore_patterns("conda-meta"),
    )
    machine.add_nvidia("card", 0x2684, 89).nvidia_driver("595.45")
    uv_install(python := root / "bin/python3", "--system", index.add("torch", "2.16.0+cpu", torch_files("2.16.0+cpu")))
    index.add("torch", "2.16.0+cu132", torch_files("2.16.0+cu132"))
    assert f"gpuenv fix --python {python}" in machine.gpuenv("doctor", "--python", python, status=1).stdout
    (marker := root / "lib/python3.12/EXTERNALLY-MANAGED").touch()
    command = ("fix", "--python", python, "--yes", "--no-launch", "--index-url", index.url)
    assert "externally managed" in machine.gpuenv(*command, status=2).stderr
    marker.unlink()
    machine.gpuenv(*command)
    assert (
        check(python, "-c", "import os, torch; print(torch.__version__, os.environ['GPUENV_BACKEND'])")
        == "2.16.0+cu132 cuda\n"
    )
    machine.gpuenv("undo", "--python", python)
    assert machine.json("doctor", "--python", python, status=1)["torch"] == "2.16.0+cpu"
