"""A guard belongs to one environment: real uv, real pip and real shells, on toy indexes."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.tools import activated, check, from_conda_forge, from_pypi, plain_venv, run, site_of, versions
from test_activation import DUMP, SHELLS, dumps, session, source

GPU_BUILD = "2.16.0+cpu"


@pytest.fixture
def guarded(machine, tmp_path, index, pypi):
    """An environment with a space in its name, and a PyPI whose `old` would replace its torch."""
    env = tmp_path / "my env"
    index.add_torch(GPU_BUILD)
    machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url)
    pypi.add("torch", "2.13.0")
    tool = {"old.py": "import torch\ndef main(): print(torch.VERSION)"}
    pypi.add("old", "1", tool, requires=["torch==2.13.0"], scripts="old = old:main")
    for version in "123":
        pypi.add("six", version)
    (tools := tmp_path / "tools").mkdir()
    (tools / "uv").symlink_to(find_uv_bin())
    machine.environ |= {
        "PATH": f"{tools}:{os.environ['PATH']}",
        "PIP_INDEX_URL": pypi.url,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_TOOL_DIR": str(tmp_path / "uv-tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "uv-tools-bin"),
    }
    plain_venv(tmp_path / "other")
    return env


@pytest.fixture
def inside(guarded, machine, tmp_path):
    """Runs a script under the guarded environment's activation."""
    return lambda script, **variables: activated(guarded, script, env=machine.environ | variables, cwd=tmp_path)


def test_uv_gives_no_other_target_the_guard(inside, guarded, tmp_path):
    (tmp_path / "uv.toml").write_text('[pip]\npython = "other/bin/python"\n')
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    for command in (
        "uv pip install --dry-run --python other old",
        "uv pip install --dry-run old --python=other/bin/python",
        "uv pip install --dry-run -Up other old",
        "uv --color never pip install --dry-run -pother old",
        "uv --directory other pip install --dry-run -p . old",
        "uv pip install --dry-run --target folder old",
        "uv pip install --dry-run --prefix folder old",
        "uv pip install --dry-run --config-file uv.toml old",
        "UV_PYTHON=other/bin/python uv pip install --dry-run old",
        'VIRTUAL_ENV="$PWD/other" uv pip install --dry-run old',
        "echo old | uv pip compile -",
        "uv tool run old",
        "uv tool install old",
        "uv add old",
    ):
        result = inside(command)
        assert result.returncode == 0 and "2.13.0" in result.output, (command, result.output)
    assert versions(guarded)["torch"] == GPU_BUILD


def test_uv_is_guarded_however_this_environment_is_named(inside, machine, guarded, tmp_path):
    (tmp_path / "mine.txt").write_text("six<3\n")
    (tmp_path / "link").symlink_to(guarded)
    for command in (
        "uv pip install old",
        "uv -q --color never pip install -U old",
        "uv pip install -c mine.txt old",
        "uv pip install -- old",
        "uv pip install --python python old",
        "uv pip install -p link old",
        "uv pip install --prefix link old",
        'UV_PYTHON=other/bin/python uv pip install -p "my env/bin/python" old',
        'VIRTUAL_ENV="$PWD/other" uv pip install -p link old',
        "echo torch==2.13.0 | uv pip sync -",
    ):
        assert "No solution" in inside(command).stderr, command
    assert "No solution" in machine.gpuenv("run", "--env", guarded, "uv", "pip", "install", "old", status=1).stderr
    variables = machine.gpuenv("env", "--env", guarded).stdout
    assert "No solution" in run("sh", "-c", f"{variables}\nuv pip install old", env=machine.environ).stderr
    child = "import subprocess, sys; subprocess.run(['uv', 'pip', 'install', '-p', sys.executable, 'old'])"
    assert "No solution" in run(guarded / "bin/python", "-c", child, env=machine.environ).stderr
    assert versions(guarded)["torch"] == GPU_BUILD


def test_the_users_own_uv_constraints_stay_in_force(inside, tmp_path):
    (tmp_path / "two.txt").write_text("six<3\n")
    (tmp_path / "one.txt").write_text("six!=2\n")
    assert "six==2" in inside("uv pip install --dry-run -c two.txt six").stderr
    assert "six==2" in inside("uv pip install --dry-run six", UV_CONSTRAINT="two.txt").stderr
    assert "six==1" in inside("uv pip install --dry-run six", UV_CONSTRAINT="two.txt one.txt").stderr
    assert "six==1" in inside("uv pip install --dry-run -c one.txt six", UV_CONSTRAINT="two.txt").stderr
    assert "No solution" in inside("uv pip install old", UV_CONSTRAINT="two.txt").stderr


def test_a_uv_inside_the_environment_is_guarded_too(inside, guarded):
    shutil.copytree(Path(find_uv_bin.__code__.co_filename).parent, site_of(guarded) / "uv")
    (guarded / "bin/uv").symlink_to(find_uv_bin())
    for command in ("uv", "python -m uv"):
        assert "No solution" in inside(f"{command} pip install old", PATH=os.environ["PATH"]).stderr
        assert inside(f"{command} pip install --dry-run -p other old", PATH=os.environ["PATH"]).returncode == 0


def test_with_no_uv_on_path_gpuenvs_own_serves_or_the_cause_is_named(inside, guarded):
    assert "No solution" in inside("uv pip install old", PATH=os.environ["PATH"]).stderr
    (guarded / "bin/gpuenv").unlink()
    result = inside("uv --version", PATH=os.environ["PATH"])
    assert result.returncode == 127 and "pip install uv" in result.stderr


def test_two_launchers_on_path_guard_the_inner_environment(inside, machine, index, tmp_path):
    machine.gpuenv("install", "--cpu", "--env", tmp_path / "other", "--index-url", index.url)
    command = shlex.join(map(str, machine.command("run", "--env", "other", "uv", "pip", "install", "old")))
    assert "No solution" in inside(command).stderr


def test_uv_still_runs_in_a_shell_after_detach(inside, machine):
    detach = shlex.join(map(str, machine.command("detach", "--yes")))
    assert inside(f"uv --version; {detach}; uv pip install old").returncode == 0


@pytest.mark.parametrize("shell", SHELLS)
def test_a_plain_venv_that_is_activated_next_takes_any_torch(guarded, machine, tmp_path, shell):
    lines = (source(shell, guarded), source(shell, tmp_path / "other"), "uv pip install -q old", "old")
    assert session(shell, *lines, **machine.environ) == ["2.13.0"]


@pytest.mark.downloads
def test_pip_guards_only_what_goes_into_its_own_environment(inside, guarded, tmp_path):
    pip = {"PYTHONPATH": str(from_pypi("pip"))}
    for command in (
        "python -m pip --python other install old",
        "python -m pip install --target folder old",
        "other/bin/python -m pip install --force-reinstall old",
    ):
        assert inside(command, **pip).returncode == 0, command
    for command in (
        "python -m pip install old",
        "python -mpip --timeout 9 --isolated install -i $PIP_INDEX_URL old",
        'other/bin/python -m pip --python "my env" install old',
    ):
        assert "constraint" in inside(command, **pip).output, command
    assert versions(guarded)["torch"] == GPU_BUILD and versions(tmp_path / "other")["torch"] == "2.13.0"


@pytest.mark.downloads
def test_a_constraint_in_pips_settings_counts_as_soon_as_it_is_written(inside, guarded, tmp_path):
    (tmp_path / "two.txt").write_text("six<3\n")
    (tmp_path / "pip.conf").write_text(f"[global]\nconstraint = {tmp_path}/two.txt\n")
    pip = {"PYTHONPATH": str(from_pypi("pip")), "PIP_CONFIG_FILE": f"{tmp_path}/pip.conf"}
    assert "constraint" in inside("python -m pip install old", **pip).output
    assert "six-2" in inside("python -m pip install six", **pip).stdout


@pytest.mark.downloads
@pytest.mark.parametrize("installer", ["uv pip", "python -m pip"])
def test_an_isolated_build_gets_the_guard(inside, tmp_path, installer):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/pyproject.toml").write_text('[build-system]\nrequires = ["old"]\nbuild-backend = "none"\n')
    assert GPU_BUILD in inside(f"{installer} install ./source", PYTHONPATH=str(from_pypi("pip"))).output


def test_a_script_that_is_merely_given_the_word_pip_keeps_its_arguments(guarded, tmp_path):
    (tmp_path / "tool.py").write_text("import sys; print(sys.argv[1:])")
    for how in (["tool.py"], ["-m", "tool"]):
        assert check(guarded / "bin/python", *how, "pip", "install", cwd=tmp_path) == "['pip', 'install']\n"


def store_the_guard_as_variables(env):
    """Turn the state into what release 4994547 stored, and take away the files that it lacked."""
    path, url = env / "etc/gpuenv/state.json", (env / "etc/gpuenv/constraints.txt").as_uri()
    state, names = json.loads(path.read_text()), ["PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"]
    del state["activation"]["guarded"]
    state["activation"] |= {"prepends": {name: [url] for name in names}, "spaced": names, "secret_constraints_in": []}
    state["activation"]["values"]["GPUENV_OTHER_PIP"] = "posix"
    path.write_text(json.dumps(state))
    shutil.rmtree(env / "etc/gpuenv/bin")
    (env / "etc/gpuenv/guard.py").unlink()


@pytest.mark.parametrize("command", [["install"], ["add", "six"]])
def test_a_guard_stored_as_variables_holds_until_the_next_change_replaces_it(inside, machine, guarded, command):
    store_the_guard_as_variables(guarded)
    assert machine.json("doctor", "--env", guarded)["findings"] == []
    assert "No solution" in machine.gpuenv("run", "--env", guarded, "uv", "pip", "install", "old", status=1).stderr
    machine.gpuenv(*command, "--env", guarded)
    assert "No solution" in inside("uv pip install old").stderr and inside("uv tool run old").stdout == "2.13.0\n"
    (seen,) = dumps("bash", source("bash", guarded), DUMP)
    assert not [name for name in seen if "CONSTRAINT" in name or "PIP" in name.removeprefix("PIP_")]


@pytest.mark.downloads
def test_pip_as_a_module_is_guarded_in_a_python_without_orig_argv(machine, env, index, pypi):
    check(from_conda_forge("python=3.9") / "bin/python", "-m", "venv", env)
    index.add_torch("2.8.0+cpu", vision="0.23.0", audio="2.8.0")
    pypi.add("torch", "2.1.0")
    machine.gpuenv("install", "--cpu", "--torch", "2.8.0", "--env", env, "--index-url", index.url)
    assert "constraint" in run(env / "bin/python", "-m", "pip", "install", "-i", pypi.url, "torch==2.1.0").output


def test_uv_with_system_is_not_guarded(inside, tmp_path):
    (tmp_path / "system").mkdir()
    (tmp_path / "system/python3").symlink_to(os.path.realpath(sys.executable))
    command = 'PATH="$PATH:$PWD/system" uv pip install --dry-run --break-system-packages old'
    for result in (inside(f"{command} --system"), inside(command, UV_SYSTEM_PYTHON="1")):
        assert "torch==2.13.0" in result.stderr and result.returncode == 0
