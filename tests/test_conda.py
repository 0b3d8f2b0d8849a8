"""conda environments, made and entered by the real conda and micromamba."""

import json
import os
import shlex
import shutil
import sys

import pytest

from gpuenv.clients.conda_settings import conda_settings
from gpuenv.environment.conda_records import read_conda_packages
from gpuenv.toolchain.binaries import library_targets
from support import consumers
from support.machines import Machine, files_of, statuses
from support.tools import check, from_conda_forge, program, run, site_of, uv_install
from support.wheels import torch_files

pytestmark = pytest.mark.downloads
DUMP = f"{shlex.quote(sys.executable)} -I -c 'import json, os; print(json.dumps(dict(os.environ)))'"


def tool(name):
    return str(from_conda_forge(name) / "bin" / name)


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch, machine):
    """conda lists every environment that it touches in the home folder."""
    for variables in ({"CONDA_REGISTER_ENVS": "false"}, {"MAMBA_ROOT_PREFIX": str(tmp_path / "mamba")}):
        machine.environ |= variables
        monkeypatch.setenv(*next(iter(variables.items())))


@pytest.fixture(scope="module")
def conda_env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conda")
    machine = (
        Machine(folder / "machine")
        .add_nvidia("A100", 0x20B5, 80)
        .add_nvidia("H100", 0x2331, 90)
        .nvidia_driver("535.183")
    )
    command = ("install", "--conda", "--python", "3.12", "--no-torch", "--no-launch", "--env", folder / "env")
    assert (
        statuses(machine.stages(*command)) == "passed passed skipped skipped" and not machine.json(*command)["changed"]
    )
    # Stands for conda's own compiler hook, which sorts late and must still lose.
    (folder / "env/etc/conda/activate.d/~cuda-nvcc_activate.sh").write_text("export CUDAARCHS=50\n")
    (folder / "env/etc/conda/deactivate.d/~cuda-nvcc_deactivate.sh").write_text("unset CUDAARCHS\n")
    yield folder / "env"
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("name", "shell"), [("conda", "bash"), ("micromamba", "bash"), ("micromamba", "zsh"), ("conda", "fish")]
)
def test_activation_builds_for_both_gpus_and_deactivation_restores(conda_env, tmp_path, name, shell):
    hook = f"{tool(name)} " + (f"shell.{shell} hook" if name == "conda" else f"shell hook -s {shell}")
    start = f"{hook} | source" if shell == "fish" else f'eval "$({hook})"'
    (tmp_path / "kernel.cu").write_text(consumers.CUDA_SOURCE)
    targets = " ".join(f"-gencode=arch=compute_{sm},code=sm_{sm}" for sm in (80, 90))
    build = f"nvcc -shared -Xcompiler -fPIC {targets} kernel.cu -o k.so"
    lines = [
        start,
        f"{name} deactivate",
        DUMP,
        f"{name} activate {conda_env}",
        DUMP,
        build,
        f"{name} deactivate",
        DUMP,
        "true",
    ]
    stale = {"CUDA_HOME": "/old", "ROCM_PATH": "/opt/rocm", "CONDA_AUTO_ACTIVATE": "false"}
    output = check(program(shell), "-c", "\n".join(lines), cwd=tmp_path, env=os.environ | stale)
    before, inside, after = (
        {k: v for k, v in json.loads(line).items() if not k.startswith(("_CE_", "CONDA_", "PS1")) or "OVERRIDE" in k}
        for line in output.splitlines()
    )
    assert (inside["CUDAARCHS"], inside["CUDA_HOME"]) == (
        "80;90",
        f"{conda_env}/etc/gpuenv/cuda",
    ) and "ROCM_PATH" not in inside
    assert after == before and library_targets(tmp_path / "k.so") == ("sm_80", "sm_90")


def test_later_solves_are_held_to_the_targets_cuda(conda_env):
    solve = (
        tool("micromamba"),
        "install",
        "--dry-run",
        "--json",
        "-y",
        "-p",
        conda_env,
        "-c",
        "conda-forge",
        "cuda-cudart",
    )
    linked = {package["name"]: package["version"] for package in json.loads(check(*solve))["actions"]["LINK"]}
    assert linked["cuda-version"] == "12.6"
    assert run(conda_env / "bin/python", "-c", "import os; print(os.environ['CONDA_OVERRIDE_CUDA'])").stdout == "12.6\n"


@pytest.mark.parametrize("gcc", ["conda's own", "too new"])
def test_the_host_compiler_of_a_conda_environment(machine, env, tmp_path, gcc):
    own = ["gxx=13"] if gcc == "conda's own" else []
    check(tool("micromamba"), "create", "-qy", "-p", env, "-c", "conda-forge", "python=3.11", *own)
    (site_of(env) / "torch").mkdir()
    for name in ("__init__.py", "version.py"):  # nvcc 12.4 looks for gcc on PATH whatever NVCC_CCBIN says.
        (site_of(env) / "torch" / name).write_text(torch_files("2.6.0+cu124")[f"torch/{name}"])
    if not own:
        machine.program("gcc", f'exec {next(from_conda_forge("gxx_impl_linux-64=15").glob("bin/*-gnu-gcc"))} "$@"')
    stages = machine.stages("install", "--no-torch", "--arch", "sm_80", "--env", env)
    assert statuses(stages) == "passed passed skipped passed"


def give_conda_a_torch(env):
    site = site_of(env).relative_to(env)
    files = {**torch_files("2.8.0+cu129"), "torch-2.8.0.dist-info/METADATA": "Name: torch\nVersion: 2.8.0\n"}
    for name, text in files.items():
        (env / site / name).parent.mkdir(parents=True, exist_ok=True)
        (env / site / name).write_text(text)
    record = json.loads(read_conda_packages(env)["tzdata"].record.read_text())
    paths = [{"_path": f"{site}/{name}", "path_type": "hardlink"} for name in files]
    record |= {"name": "pytorch", "version": "2.8.0", "build": "0", "fn": "pytorch-2.8.0-0.conda", "noarch": None}
    record |= {"files": [path["_path"] for path in paths], "paths_data": {"paths_version": 1, "paths": paths}}
    (env / "conda-meta/pytorch-2.8.0-0.json").write_text(json.dumps({k: v for k, v in record.items() if v is not None}))


@pytest.mark.parametrize("name", ["conda", "micromamba", None])
def test_condas_torch_leaves_through_conda_and_undo_brings_it_back(machine, env, index, pypi, name):
    machine.environ |= {"CONDA_EXE": tool(name)} if name else {}
    created = machine.gpuenv("install", "--cpu", "--conda", "--no-torch", "--env", env)
    assert f"with {name or 'py-rattler'}" in created.stderr
    give_conda_a_torch(env)
    index.add_torch("2.16.0+cpu")
    before = files_of(env)
    replaced = machine.gpuenv("install", "--cpu", "--index-url", index.url, CONDA_PREFIX=str(env))
    assert f"Removing pytorch with {name or 'py-rattler'}" in replaced.stderr and "pytorch" not in read_conda_packages(
        env
    )
    machine.gpuenv("undo", "--env", env)
    assert {k: v for k, v in files_of(env).items() if before.get(k) != v and "__pycache__" not in k} == {}
    assert "pytorch" in read_conda_packages(env) and (site_of(env) / "torch/version.py").exists()


@pytest.mark.parametrize(
    ("text", "channel"),
    [
        ("", "conda-forge"),
        ("channel_alias: https://m.example/c/", "https://m.example/c/conda-forge"),
        ("\ufeffcustom_channels:\r\n  conda-forge: https://m.example/cloud\r\n", "https://m.example/cloud/conda-forge"),
        ("channels: [defaults, 'https://m.example/conda-forge']", "https://m.example/conda-forge"),
        ("mirrored_channels: {conda-forge: ['https://m.example/cf']}", "https://m.example/cf"),
    ],
)
def test_the_users_mirror_is_honoured(tmp_path, text, channel):
    (tmp_path / ".condarc").write_text(text)
    assert conda_settings(tmp_path / "env", {"HOME": str(tmp_path)}).channel == channel


def test_pips_companion_over_condas_torch_is_repaired_through_conda(machine, env, index):
    machine.gpuenv("install", "--cpu", "--conda", "--no-torch", "--env", env)
    give_conda_a_torch(env)
    uv_install(env / "bin/python", "--no-deps", index.add("torchvision", "0.20.1", requires=["torch==2.5.1"]))
    plan = machine.json("fix", "--dry-run", "--env", env)
    assert plan["conda_packages"] == ["torchvision", "pytorch=2.8.0=0"] and "torchvision" in plan["replace"]


@pytest.mark.parametrize("name", ["conda", "micromamba", None])
def test_conda_torch_is_asked_of_conda_and_the_solvers_reason_is_shown(machine, env, name):
    machine.environ |= {"CONDA_EXE": tool(name)} if name else {}
    (machine.root / "environment.yml").write_text("dependencies: [python=3.12, no-such-package]\n")
    said = machine.gpuenv("install", "--cpu", "--conda-torch", "-r", "environment.yml", "--env", env, status=1).stderr
    asked, reason = said.partition("error: ")[2].split("\n", 1)
    assert "pytorch[build=cpu*]" in asked and "no-such-package" in reason and not env.exists()


@pytest.mark.parametrize("head", ["name: base", "name: null\nprefix: {}"])
def test_a_file_changes_base_only_if_the_command_line_agrees(machine, env, pypi, head):
    machine.gpuenv("install", "--cpu", "--conda", "--no-torch", "--env", env)
    machine.environ["MAMBA_ROOT_PREFIX"] = str(env)
    (machine.root / "environment.yml").write_text(f"{head.format(env)}\ndependencies:\n- pip: [toy]\n")
    pypi.add("toy", "1")
    command, before = ("install", "--cpu", "--no-torch", "-r", "environment.yml"), files_of(env)
    assert "conda's base" in machine.gpuenv(*command, status=1).stderr and files_of(env) == before
    machine.gpuenv(*command, *(["--yes"] if "prefix" in head else ["-n", "base"]))
    assert (site_of(env) / "toy").is_dir()


def test_condas_package_is_replaced_only_if_it_is_named_or_agreed_to(machine, env, pypi):
    (machine.root / "environment.yml").write_text("dependencies: [python=3.12, six]\n")
    machine.gpuenv("install", "--cpu", "--no-torch", "-r", "environment.yml", "--env", env)
    pypi.add("six", "9"), pypi.add("toy", "1", requires=["six>=9"])
    for command in (["add"], ["install", "--no-torch"]):
        assert "conda's six" in machine.gpuenv(*command, "toy", "--env", env, status=1).stderr
    assert "six" in read_conda_packages(env)
    for arguments in (["toy", "--yes"], ["toy", "six"]):
        assert machine.json("add", *arguments, "--env", env)["added"] == {"six": "9", "toy": "1"}
        machine.gpuenv("undo", "--env", env)
