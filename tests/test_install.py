"""The installer's mechanics, with small stand-in wheels on loopback."""

import shutil
import socket

import pytest

from gpuenv.clients.disk import check_space
from gpuenv.clients.index_settings import uv_variables
from gpuenv.errors import GpuenvError
from support.machines import files_of, statuses
from support.tools import activated, check, plain_venv, site_of, uv_install, versions
from support.wheels import Index, torch_files


@pytest.fixture
def cpu(index, env, pypi):
    index.add_torch("2.16.0+cpu", requires=["sympy>=1"])
    index.add("sympy", "2.0", scripts="isympy = sympy:VERSION.title")
    return ("install", "--cpu", "--env", env, "--index-url", index.url)


@pytest.fixture
def users_env(env, pypi):
    """A venv with a CUDA torch and the user's own packages."""
    pypi.add("torch", "2.16.0", torch_files("2.16.0+cu132") | {"torch/old.py": ""}, ["nvidia-cublas", "nvidia-nccl"])
    pypi.add("jax", "1.0", requires=["nvidia-nccl; extra == 'cuda'"])
    for name in ("sympy", "nvidia-cublas", "nvidia-nccl"):
        pypi.add(name, "1.0")
    uv_install(plain_venv(env) / "bin/python", "--no-cache", "--default-index", pypi.url, "torch", "jax", "sympy")
    check(env / "bin/python", "-c", "import torch.old")
    return env


def test_a_new_venv_is_made_with_pip_and_a_second_run_changes_nothing(machine, env, cpu, index, pypi):
    assert statuses(machine.stages(*cpu)) == "skipped skipped skipped passed"
    assert versions(env).items() >= {"torch": "2.16.0+cpu", "pip": "1.0", "sympy": "2.0"}.items()
    assert (env / "bin/isympy").read_text().startswith(f"#!{env}/bin/python")
    before, requests = files_of(env), len(index.requests + pypi.requests)
    assert machine.json(*cpu)["changed"] is False
    assert files_of(env) == before and len(index.requests + pypi.requests) == requests


def test_another_build_is_replaced_whole_and_the_users_packages_stay(machine, users_env, cpu):
    machine.gpuenv(*cpu)
    found = versions(users_env)
    assert (found["torch"], found["sympy"], found["jax"]) == ("2.16.0+cpu", "1.0", "1.0")
    assert "nvidia-nccl" in found and "nvidia-cublas" not in found
    assert not list(site_of(users_env).rglob("old*")) and not (site_of(users_env) / "nvidia_cublas").exists()


def test_the_users_extra_indexes_and_constraints_do_not_reach_the_gpu_stack(machine, env, cpu, pypi, tmp_path):
    pypi.add("sympy", "9.0")
    (tmp_path / "cap.txt").write_text("torch<2\n")
    with Index(tmp_path / "extra") as extra:
        extra.add("torch", "2.16.0+cpu", {"torch/impostor.py": ""})
        (tmp_path / "pip.conf").write_text(
            f"\ufeff[global]\r\nindex_url = {pypi.url}\r\nextra-index-url = {extra.url}\r\n"
        )
        del machine.environ["UV_DEFAULT_INDEX"]
        machine.environ.pop("PIP_INDEX_URL", None)
        settings = dict.fromkeys(("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"), extra.url)
        machine.gpuenv(*cpu, PIP_CONFIG_FILE=f"{tmp_path}/pip.conf", UV_CONSTRAINT=f"{tmp_path}/cap.txt", **settings)
    assert not extra.requests and "/pip/" in pypi.requests and versions(env)["sympy"] == "2.0"


def test_pips_connection_settings_reach_uv(tmp_path):
    (tmp_path / "pip.conf").write_text(
        f"[global]\nproxy = http://a\ntimeout = 60\n[install]\nproxy = http://b\ncert = {__file__}\n"
    )
    variables = uv_variables(
        tmp_path, {"XDG_CONFIG_DIRS": str(tmp_path), "PIP_TRUSTED_HOST": "h", "UV_TORCH_BACKEND": "cpu"}
    )
    assert (variables["HTTPS_PROXY"], variables["SSL_CERT_FILE"], variables["UV_INSECURE_HOST"]) == (
        "http://b",
        __file__,
        "h",
    )
    assert variables["UV_HTTP_TIMEOUT"] == "60" and "UV_TORCH_BACKEND" not in variables


def test_an_unreachable_index_leaves_nothing_and_shows_no_password(machine, users_env, tmp_path):
    before = files_of(users_env)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}/"
        for target in (users_env, tmp_path / "new/env"):
            result = machine.gpuenv(
                "install", "--cpu", "--env", target, "--index-url", url, status=1, UV_HTTP_RETRIES="0"
            )
            assert (
                result.stderr.count("error:") == 1
                and "cannot download" in result.stderr
                and "secret" not in result.output
            )
    assert files_of(users_env) == before and not (tmp_path / "new").exists()


def test_a_cut_off_wheel_removes_nothing(machine, users_env, cpu, index):
    wheel = next(index.folder.glob("torchaudio/*.whl"))
    wheel.write_bytes(wheel.read_bytes()[:100])
    before = files_of(users_env)
    assert "torchaudio" in machine.json(*cpu, status=1, UV_HTTP_RETRIES="0")["error"]
    assert files_of(users_env) == before


def test_too_little_space_is_refused_unless_the_cache_has_everything(tmp_path):
    too_much = (shutil.disk_usage(tmp_path).free >> 20) * 2
    with pytest.raises(GpuenvError, match="not enough disk space"):
        check_space(tmp_path / "env", tmp_path / "cache", too_much, False, {})
    check_space(tmp_path / "env", tmp_path / "cache", too_much, True, {})


def test_a_folder_that_is_not_an_environment_is_left_alone(machine, env):
    env.mkdir()
    (env / "thesis.tex").write_text("years of work")
    before = files_of(env)
    for command in (("install", "--cpu"), ("verify",)):
        assert "not an environment" in machine.json(*command, "--env", env, status=2)["error"]
    assert "is a file" in machine.json("install", "--cpu", "--env", env / "thesis.tex", status=2)["error"]
    assert files_of(env) == before


@pytest.mark.parametrize(
    "flags", ["--arch sm_99", "--cuda --rocm", "--cpu --python nonsense", "--cpu --index-url x", "--host none", "--x"]
)
def test_bad_usage_is_one_json_error_with_status_2(machine, flags):
    answer = machine.json("install", *flags.split(), status=2)
    assert answer["error"] and answer["hint"] and not (machine.root / ".venv").exists()


def test_the_default_environment_is_the_active_one_but_never_condas_base(machine, tmp_path):
    def chosen(**variables):
        return machine.json("install", "--cpu", "--dry-run", **variables)["env"]

    assert chosen(CONDA_PREFIX=str(tmp_path), CONDA_DEFAULT_ENV="base") == f"{machine.root}/.venv"
    assert chosen(VIRTUAL_ENV=f"{tmp_path}/a", CONDA_PREFIX=f"{tmp_path}/b") == f"{tmp_path}/a"


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "damaged"), ('{"schema": 1}', "damaged"), ('{"schema": 2}', "Upgrade")]
)
def test_an_unreadable_state_is_reported_and_kept(machine, env, cpu, text, cause):
    machine.gpuenv(*cpu)
    (env / "etc/gpuenv/state.json").write_text(text)
    assert cause in machine.gpuenv(*cpu, status=1).stderr and (env / "etc/gpuenv/state.json").read_text() == text


def test_install_in_a_copied_venv_points_it_at_its_new_place(machine, env, cpu, tmp_path):
    machine.gpuenv(*cpu)
    before = (env / "bin/activate").read_text()
    shutil.copytree(env, tmp_path / "copy", symlinks=True)
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", tmp_path / "copy")
    assert str(env) not in (tmp_path / "copy/bin/activate").read_text()
    assert (env / "bin/activate").read_text() == before


def test_verify_notices_a_torch_that_was_swapped_or_does_not_import(machine, env, cpu):
    machine.gpuenv(*cpu)
    (site_of(env) / "torch/version.py").unlink()
    (site_of(env) / "torch/version.py").write_text(torch_files("2.16.0+cu132")["torch/version.py"])
    assert "is a cuda build" in machine.stages("verify", "--env", env, status=1)["torch"][1]
    (site_of(env) / "torch/version.py").write_text("import os; os.abort()")
    assert "crashed" in machine.stages("verify", "--env", env, status=1)["torch"][1]


def test_gpuenv_is_found_after_activation_where_it_is_not_on_path(machine, env, pypi):
    machine.gpuenv("install", "--cpu", "--no-torch", "--env", env)
    assert activated(env, "gpuenv --version").stdout.startswith("gpuenv ")
