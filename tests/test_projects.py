"""uv and Poetry projects, environment.yml, and Pythons that lie in no environment."""

import shutil
import sys

import pytest
from uv import find_uv_bin

from gpuenv.digests import sha256_of
from gpuenv.textfiles import read_toml
from support.machines import statuses
from support.tools import activated, check, from_conda_forge, from_pypi, plain_venv, program, uv_install, versions
from support.wheels import Index, torch_files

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
            == "passed passed skipped passed passed"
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
    assert "install --project ." in machine.gpuenv("install", "--cpu", "--dry-run").stderr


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


PRIVATE = {
    "uv": '[project]\nname = "a"\nversion = "1"\ndependencies = ["corp", "six"]\n[tool.uv.sources]\n'
    'corp = {{ index = "ours" }}\n[[tool.uv.index]]\nname = "ours"\nurl = "{url}"\nexplicit = true\n',
    "poetry": '[tool.poetry.dependencies]\ncorp = {{ version = "^1", source = "ours" }}\nsix = ">=0 <3 || ^1"\n'
    'win = {{ version = "*", platform = "win32" }}\n'
    '[[tool.poetry.source]]\nname = "ours"\nurl = "{url}"\npriority = "explicit"\n',
    "pylock": 'lock-version = "1.0"\ncreated-by = "a"\n'
    + "".join(
        f'[[packages]]\nname = "{name}"\nwheels = [{{{{ url = "{{{place}}}{name}/{name}-1-py3-none-any.whl", '
        f'hashes = {{{{ sha256 = "{{{name}}}" }}}} }}}}]\n'
        for name, place in (("corp", "url"), ("six", "public"), ("helper", "public"))
    ),
}


@pytest.mark.parametrize("kind", PRIVATE)
def test_a_package_comes_from_the_index_that_its_project_names_and_no_other_does(machine, env, project, pypi, kind):
    with Index(project / "private") as private:
        private.add("corp", "1", {"corp.py": "origin = 'ours'"}, requires=["helper"])
        private.add("six", "1.5")
        for name, version in (("corp", "1"), ("corp", "1.9"), ("helper", "1")):
            pypi.add(name, version, {f"{name}.py": "origin = 'public'"})
        folders = {"corp": private.folder, "six": pypi.folder, "helper": pypi.folder}
        hashes = {name: sha256_of(folder / name / f"{name}-1-py3-none-any.whl") for name, folder in folders.items()}
        (file := project / "pyproject.toml").write_text(
            PRIVATE[kind].format(url=private.url, public=pypi.url, **hashes)
        )
        command = ("install", "-r", file, "--cpu", "--no-torch", "--env", env)
        machine.gpuenv(*command)
    assert check(env / "bin/python", "-c", "import corp, helper; print(corp.origin)") == "ours\n"
    assert versions(env)["six"] == "1" and not machine.json(*command)["changed"]


def test_groups_markers_and_workspaces_are_read_as_uv_reads_them(machine, project):
    (member := project / "packages/lib").mkdir(parents=True)
    (member / "pyproject.toml").write_text('[project]\nname = "lib"\nversion = "1"\ndependencies = ["six"]\n')
    (project / "pyproject.toml").write_text(
        '[project]\nname = "app"\nversion = "1"\ndependencies = ["mac; sys_platform == \'darwin\'"]\n'
        '[dependency-groups]\ndev = [{ include-group = "lint" }]\nlint = ["lib[all]"]\n'
        '[tool.uv.sources]\nlib = { workspace = true }\nmac = { path = "packages/lib" }\n'
        '[tool.uv.workspace]\nmembers = ["packages/*"]\n'
    )
    wanted = machine.json("install", "--project", project, "--cpu", "--dry-run")["requirements"]
    assert wanted == ["six"]
    assert machine.json("install", "--project", member, "--cpu", "--dry-run")["env"] == str(project / ".venv")


def test_the_users_own_source_goes_on_serving_other_systems(machine, project, index):
    theirs = f'[tool.uv.sources]\ntorch = {{ index = "cpu" }}\n[[tool.uv.index]]\nname = "cpu"\nurl = "{index.url}"\n'
    (file := project / "pyproject.toml").write_text(f"{PROJECT}\n{theirs}explicit = true\n")
    command = ("install", "--project", project, "--cpu", "--index-url", index.url, "--yes")
    machine.gpuenv(*command)
    mine, ours = read_toml(file)["tool"]["uv"]["sources"]["torch"]
    assert (mine["index"], ours["index"]) == ("cpu", "gpuenv") and "sys_platform != 'linux'" in mine["marker"]
    assert not machine.json(*command)["changed"]
    uv(machine, project, "lock")


def test_a_copied_project_undoes_its_own_edit_and_leaves_uv_working(machine, project, index, tmp_path):
    machine.gpuenv("install", "--project", project, "--cpu", "--index-url", index.url, "--yes")
    machine.gpuenv("add", "six", "--env", project / ".venv")
    assert '"six' in (project / "pyproject.toml").read_text()
    machine.gpuenv("undo", "--env", project / ".venv")
    shutil.copytree(project, copy := tmp_path / "copy", symlinks=True)
    (copy / ".venv/bin/mine").write_text("kept")
    (copy / ".venv/.lock").touch()
    machine.gpuenv("undo", "--force", "--env", copy / ".venv")
    assert (copy / "pyproject.toml").read_text() == PROJECT != (project / "pyproject.toml").read_text()
    assert not (copy / ".venv").exists() and (copy / ".venv-rescued/1/bin/mine").read_text() == "kept"


def test_an_exported_environment_file(machine, tmp_path):
    (machine.root / "environment.yml").write_text(
        f"prefix: {tmp_path}/lab\nchannels: [pytorch, defaults]\nvariables: {{DATA: it's $HOME}}\ndependencies:\n"
        "- python=3.10\n- ffmpeg=4.3=hf484d3e_0\n- pytorch >=2.0, <2.6 cpu*\n"
    )
    plan = machine.json("install", "-r", "environment.yml", "--dry-run")
    assert (plan["env"], plan["torch"], plan["conda_packages"]) == (f"{tmp_path}/lab", "2.5.1+cpu", ["ffmpeg=4.3"])
    assert plan["variables"]["DATA"] == "****"


def test_a_moved_venv_that_gpuenv_never_saw_is_repaired(machine, env, tmp_path):
    plain_venv(tmp_path / "first").rename(env)
    assert "the venv has moved" in machine.gpuenv("doctor", "--env", env).stdout
    assert "Repaired" in machine.gpuenv("fix", "--yes", "--env", env).stdout
    assert activated(env, 'echo "$VIRTUAL_ENV"').stdout == f"{env}\n"
