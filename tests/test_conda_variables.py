"""An environment.yml's variables are conda's own, and their values are in conda-meta/state alone.

tests/released/conda-variables was written by 4994547 for /srv/example/env. Never write it again with a newer gpuenv.
"""

import json
import os
import shutil

import pytest

from gpuenv.journal.transaction import transaction
from support.tools import CHECKOUT, check, from_conda_forge, plain_venv, program, run, site_of
from test_activation import DUMP, source, started

pytestmark = [pytest.mark.downloads, pytest.mark.slow]
SECRET = 'it\'s "s3cret" $HOME é'
RELEASED = CHECKOUT / "tests/released/conda-variables"
RELEASED_SECRET = 's3cret it\'s "q" é \\x00 s3cret\nmore s3cret'
TOOLS = [("conda", "bash"), ("conda", "dash"), ("conda", "zsh"), ("conda", "fish"), ("micromamba", "bash")]


@pytest.fixture
def install(machine, env, tmp_path):
    """Installs an environment.yml with these variables."""
    machine.environ |= {"CONDA_REGISTER_ENVS": "false", "MAMBA_ROOT_PREFIX": str(tmp_path / "mamba")}

    def installing(variables, *flags):
        (file := tmp_path / "environment.yml").write_text(
            json.dumps({"dependencies": ["python=3.12"], "variables": variables})
        )
        return machine.gpuenv("install", "-r", file, "--env", env, "--cpu", "--no-torch", *flags)

    return installing


def condas_own(env):
    return json.loads((env / "conda-meta/state").read_text())["env_vars"]


def holding_the_secret(*folders):
    return check("sh", "-c", 'grep -rlI s3cret "$@" || true', "sh", *folders).split()


def with_conda(machine, *lines, tool="conda", shell="bash"):
    """The variables at each DUMP among these lines, in which `conda` stands for the tool."""
    path, family = from_conda_forge(tool) / "bin" / tool, "posix" if shell == "dash" else shell
    hook = f"{path} shell.{family} hook" if tool == "conda" else f"{path} shell hook -s {shell}"
    start = f"{hook} | source" if shell == "fish" else f'eval "$({hook})"'
    script = "\n".join([start, *(f"{tool}{line[5:]}" if line.startswith("conda ") else line for line in lines)])
    result = run(program(shell), "-c", script, env=machine.environ | {"CONDA_AUTO_ACTIVATE": "false"})
    assert (result.returncode, result.stderr) == (0, "")
    return list(map(json.loads, result.stdout.splitlines()))


def through_run(machine, env):
    return json.loads(machine.gpuenv("run", "--env", env, "--", "sh", "-c", DUMP).stdout)


def test_the_values_reach_every_way_in_and_are_stored_and_shown_nowhere_else(machine, env, install, tmp_path):
    said = install({"HF_TOKEN": f"first {SECRET}"}, "-v").output
    machine.environ["HF_TOKEN"] = f"first {SECRET}"
    for flags in (["--dry-run", "-v"], ["--dry-run", "--json"], ["--json"]):
        said += install({"HF_TOKEN": SECRET}, *flags).output
    del machine.environ["HF_TOKEN"]
    said += "".join(machine.gpuenv(command, "--env", env, "--json").output for command in ("status", "doctor"))
    packing = machine.gpuenv("pack", "--env", env, tmp_path / "pack").output
    unpacking = machine.gpuenv("install", "--from-pack", tmp_path / "pack", "--env", tmp_path / "copy").output
    assert "set HF_TOKEN" in packing and "set HF_TOKEN" in unpacking and "s3cret" not in said + packing + unpacking
    assert holding_the_secret(env, tmp_path / "pack", tmp_path / "copy") == [f"{env}/conda-meta/state"]

    views = [started(env), through_run(machine, env)]
    views.append(json.loads(machine.gpuenv("env", "--env", env, "--format", "json").stdout)["variables"])
    assert [view["HF_TOKEN"] for view in views] == [SECRET] * 3
    assert started(env, HF_TOKEN="chosen")["HF_TOKEN"] == "chosen"


def test_what_conda_would_garble_arrives_as_it_was_written(machine, env, install):
    variables = {"PLAIN": "a b", "ODD": f"{SECRET} $(false) `false` \\n\nnext", "http_thing": "lower"}
    install(variables)
    for tool, shell in TOOLS:
        inside, after = with_conda(
            machine, f"conda activate {env}", DUMP, "conda deactivate", DUMP, tool=tool, shell=shell
        )
        assert inside.items() >= variables.items() and not any(map(after.get, variables)), (tool, shell)
    machine.gpuenv("detach", "--yes", "--env", env)
    assert with_conda(machine, f"conda activate {env}", DUMP)[0]["ODD"] == variables["ODD"]


def test_a_deleted_variable_goes_and_undo_reverses_each_change(machine, env, install):
    install({"KEPT": "1", "GONE": "2"})
    assert not json.loads(install({"GONE": "2", "KEPT": "1"}, "--json").stdout)["changed"]
    assert not machine.json("install", "--no-torch", "--env", env)["changed"]
    install({"KEPT": "3", "NEW": "4"})
    assert condas_own(env) == {"KEPT": "3", "NEW": "4"} and "GONE" not in started(env) | through_run(machine, env)
    install({})
    assert condas_own(env) == {}
    for expected in ({"KEPT": "3", "NEW": "4"}, {"KEPT": "1", "GONE": "2"}):
        machine.gpuenv("undo", "--env", env)
        assert condas_own(env) == expected
    machine.gpuenv("undo", "--env", env)
    assert not env.exists()


def test_they_stay_after_detach_beside_those_that_the_user_gave_conda(machine, env, install):
    install({"KEPT": "1", "GONE": SECRET})
    check(program("conda"), "env", "config", "vars", "set", "-p", env, "MINE=5", env=machine.environ)
    install({"KEPT": "1", "CUDA_HOME": "/mine"})
    assert with_conda(machine, f"conda activate {env}", DUMP)[0]["CUDA_HOME"] == started(env)["CUDA_HOME"] == "/mine"
    machine.gpuenv("detach", "--yes", "--env", env)
    for tool in ("conda", "micromamba"):
        (seen,) = with_conda(machine, f"conda activate {env}", DUMP, tool=tool)
        assert (seen["KEPT"], seen["MINE"]) == ("1", "5") and "GONE" not in seen
    assert holding_the_secret(env) == []


def test_a_damaged_file_of_condas_is_named_and_python_still_starts(machine, env, install):
    install({"KEPT": "1"})
    (env / "conda-meta/state").write_text("[")
    assert "conda-meta/state" in machine.gpuenv("run", "--env", env, "true", status=1).stderr
    assert started(env)["GPUENV_BACKEND"] == "cpu" and run(env / "bin/python", "-c", "").stderr == ""


@pytest.fixture
def released(env, install):
    """An environment whose last change wrote what the release wrote."""
    install({})
    with transaction(env, "install") as changes:
        for file in RELEASED.iterdir():
            folder = site_of(env) if file.suffix == ".pth" else env / "etc/gpuenv"
            changes.write(folder / file.name, file.read_text().replace("/srv/example/env", str(env)))
    return env


def test_a_released_state_opens_whole_and_moves_its_values_to_conda(machine, released, tmp_path):
    assert through_run(machine, released)["HF_TOKEN"] == RELEASED_SECRET
    assert "set HF_TOKEN" in machine.gpuenv("pack", "--env", released, tmp_path / "pack").stderr
    assert "s3cret" not in machine.gpuenv("install", "--no-torch", "--env", released, "--json", "-v").output
    assert holding_the_secret(released, tmp_path / "pack") == [f"{released}/conda-meta/state"]
    assert with_conda(machine, f"conda activate {released}", DUMP)[0]["HF_TOKEN"] == RELEASED_SECRET
    assert started(released).items() >= {"HF_TOKEN": RELEASED_SECRET, "PYTHONNOUSERSITE": "1"}.items()

    machine.gpuenv("undo", "--env", released)
    assert through_run(machine, released)["HF_TOKEN"] == RELEASED_SECRET
    assert started(released)["PYTHONNOUSERSITE"] == "1"
    for shell in ("bash", "fish"):
        assert with_conda(machine, f"conda activate {released}", DUMP, shell=shell)[0]["GPUENV_BACKEND"] == "cpu"
    for _ in range(2):
        machine.gpuenv("undo", "--env", released)
    assert not released.exists()


def test_a_released_states_variable_goes_when_it_is_deleted(released, install):
    install({"NEW": "1"})
    assert condas_own(released) == {"NEW": "1"} and "HF_TOKEN" not in started(released)


def test_a_released_states_variable_stays_after_detach(machine, released):
    machine.gpuenv("detach", "--yes", "--env", released)
    assert with_conda(machine, f"conda activate {released}", DUMP)[0]["HF_TOKEN"] == RELEASED_SECRET


def test_conda_activation_yields_to_a_venv_and_to_the_next_environment(machine, env, install, tmp_path):
    install({})
    plain, other = plain_venv(tmp_path / "plain"), tmp_path / "other"
    (other / "conda-meta").mkdir(parents=True)
    (other / "conda-meta/history").touch()
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", own := plain_venv(tmp_path / "own"))
    machine.environ["CUDA_HOME"] = "/mine"
    for tool, shell in TOOLS:
        inside, above, back, in_own, back_again, next_one = with_conda(
            machine,
            *(f"conda activate {env}", DUMP, source(shell, plain), DUMP, "deactivate", DUMP),
            *(source(shell, own), DUMP, "deactivate", DUMP, f"conda activate {other}", DUMP),
            tool=tool,
            shell=shell,
        )
        assert shutil.which("uv", path=inside["PATH"]) == f"{env}/etc/gpuenv/bin/uv" and "CUDA_HOME" not in inside
        assert in_own["GPUENV_ACTIVE"] == str(own)
        for seen in (back, back_again):
            assert (seen["PATH"], seen.get("GPUENV_ACTIVE")) == (inside["PATH"], str(env)), (tool, shell)
        for seen in (above, next_one):
            assert seen["CUDA_HOME"] == "/mine" and "GPUENV_ACTIVE" not in seen, (tool, shell)
            assert "etc/gpuenv" not in seen["PATH"] and os.environ["PATH"] in seen["PATH"], (tool, shell)
