"""Whatever stops a change, and wherever, the environment comes back byte for byte."""

import os
import signal
import subprocess
import sys
import time

import pytest

from gpuenv.errors import GpuenvError
from gpuenv.journal import history
from gpuenv.journal.transaction import transaction
from support.machines import files_of
from support.tools import check, plain_venv, run, site_of, uv_install
from support.wheels import torch_files

pytestmark = pytest.mark.slow


@pytest.fixture
def install(env, index, pypi):
    index.add_torch("2.16.0+cpu")
    return ("install", "--cpu", "--env", env, "--index-url", index.url)


@pytest.fixture
def before(env, pypi):
    pypi.add("torch", "2.15.0", torch_files("2.15.0+cu132"))
    uv_install(plain_venv(env) / "bin/python", "--no-cache", "--default-index", pypi.url, "torch")
    return files_of(env)


def broken_runs(machine, command, how, stride=1):
    """Run `command` again and again, breaking it one step later each time, until it gets through."""
    for step in range(1, 200, stride):
        variables = machine.environ | {"GPUENV_TEST_BREAK": f"{step} {how}"}
        result = subprocess.run(machine.command(*command), env=variables, capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        if result.returncode == 0:
            assert step > 10
            return
        yield result
    pytest.fail("the command never got through")


@pytest.fixture(params=["install", "fix"])
def change(request, machine, env, install, index):
    """Both replace the environment's torch: fix, because this driver is too old for it."""
    if request.param == "install":
        return install
    index.add("torch", "2.14.1+cu126", torch_files("2.14.1+cu126"))
    machine.add_nvidia("A100", 0x20B5, 80).nvidia_driver("535.183")
    return ("fix", "--quick", "--yes", "--no-launch", "--env", env, "--index-url", index.url)


def test_a_kill_at_every_step_is_recovered(machine, env, before, change):
    for result in broken_runs(machine, change, "SIGKILL"):
        assert result.returncode == -signal.SIGKILL and history.recover(env)
        assert files_of(env) == before


def test_a_kill_while_creating_leaves_no_environment(machine, env, install):
    for _ in broken_runs(machine, install, "SIGKILL", stride=2):
        history.recover(env)
        assert not [name for name, (_, _, stamp) in files_of(env).items() if stamp]


@pytest.mark.parametrize(("how", "status", "words"), [("SIGINT", 130, "interrupted"), ("ENOSPC", 1, "no space left")])
def test_ctrl_c_and_a_full_disk_roll_back(machine, env, before, change, how, status, words):
    for result in broken_runs(machine, change, how, stride=5):
        assert result.returncode == status and words in result.stderr
        assert files_of(env) == before


def test_a_disk_that_really_fills_part_way(machine, env, before, change, tmp_path):
    if run("unshare", "--mount", "--map-root-user", "true").returncode:
        pytest.skip("mount namespaces are not available")
    # The environment is copied onto a small disk, and what is left of that disk shrinks from run to run.
    script = """
    cp -a "$0" "$0.outside"; mount -t tmpfs -o size=1m none "$0"; cp -a "$0.outside/." "$0"
    for free in 0 4 8 16 24 32 48 64 512; do
        head -c $(( ($(df -k --output=avail "$0" | tail -n 1) - free) * 1024 )) /dev/zero >"$0/ballast"
        "$@" >/dev/null && exit
        rm "$0/ballast"; diff -r --no-dereference "$0.outside" "$0"
    done; exit 1"""
    result = run(
        "unshare",
        "--mount",
        "--map-root-user",
        "sh",
        "-ec",
        script,
        env,
        *machine.command(*change),
        env=machine.environ | {"GPUENV_NO_SPACE_CHECK": "1"},
    )
    assert result.returncode == 0 and result.stderr.count("error: there is no space left") >= 5, result.output


def test_a_killed_gpuenv_takes_its_installer_along(tmp_path):
    script = f"kill -9 $PPID; sleep 0.3; touch {tmp_path}/late"
    killed = run(sys.executable, "-c", f"from gpuenv.processes import run; run(['sh', '-c', {script!r}], timeout=None)")
    assert killed.returncode == -signal.SIGKILL, killed.output
    time.sleep(1)
    assert not (tmp_path / "late").exists()


def test_the_next_install_notices_and_finishes(machine, env, before, install):
    machine.gpuenv(*install, status=-signal.SIGKILL, GPUENV_TEST_BREAK="9 SIGKILL")
    assert "interrupted" in machine.gpuenv(*install, "--dry-run", status=1).stderr
    assert "was found and reversed" in machine.gpuenv(*install).stderr


def test_undo_restores_every_file_even_when_it_is_killed_itself(machine, env, before, install, index):
    machine.gpuenv(*install)
    machine.gpuenv(*install)
    check(env / "bin/python", "-c", "import torch")
    requests = len(index.requests)
    machine.gpuenv("undo", "--env", env, status=-signal.SIGKILL, GPUENV_TEST_BREAK="12 SIGKILL")
    machine.gpuenv("undo", "--env", env)
    assert files_of(env) == before and len(index.requests) == requests
    assert "no change to undo" in machine.gpuenv("undo", "--env", env, status=1).stderr


def test_undoing_the_first_install_removes_the_environment(machine, env, install):
    machine.gpuenv(*install)
    machine.gpuenv("undo", "--env", env)
    assert not env.exists()


def test_undo_stops_where_the_user_has_worked_since(machine, env, before, install):
    machine.gpuenv(*install)
    (site_of(env) / "torch/my_patch.py").write_text("mine")
    after = files_of(env)
    assert "my_patch.py" in machine.gpuenv("undo", "--env", env, status=1).stderr
    assert files_of(env) == after


def test_history_is_bounded(env):
    for number in range(6):
        with transaction(env, "install") as changes:
            changes.write(env / "file", str(number))
    assert [history.undo_last(env) for _ in range(4)] == ["install"] * history.KEPT_CHANGES + [None]
    assert (env / "file").read_text() == "2"


@pytest.mark.parametrize("finished", [False, True])
def test_another_programs_changes_are_reversed(env, finished):
    for name in ("kept", "replaced", "folder/deleted", "RECORD", "becomes-folder"):
        (env / name).parent.mkdir(parents=True, exist_ok=True)
        (env / name).write_text(name)
    before = files_of(env)
    script = (
        "rm -r replaced folder becomes-folder; mkdir becomes-folder; echo x | tee -a RECORD replaced becomes-folder/new"
    )
    with pytest.raises(ZeroDivisionError), transaction(env, "install") as changes:
        with changes.watch(env):
            check("sh", "-c", script, cwd=env)
            assert finished or 1 / 0
        raise ZeroDivisionError
    assert files_of(env) == before


def test_a_second_gpuenv_fails_clearly_and_harms_nothing(machine, env, before, install):
    with transaction(env, "install") as changes:
        changes.write(env / "file", "first")
        assert "another gpuenv" in machine.gpuenv(*install, status=1).stderr
    assert (env / "file").read_text() == "first"


def test_a_damaged_journal_is_left_alone(env):
    journal = env / history.PENDING / "journal.jsonl"
    journal.parent.mkdir(parents=True)
    journal.write_text('{"schema": 1, "command": "install", "created": 0}\n[["place", "a", "../outside"]]\n')
    with pytest.raises(GpuenvError, match="damaged"):
        history.recover(env)
    assert os.path.getsize(journal)
