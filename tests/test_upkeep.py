"""status, clean, detach, report and self update, and what a terminal shows."""

import contextlib
import fcntl
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.machines import files_of
from support.tools import CHECKOUT, activated, check, plain_venv, uv_install, versions

pytestmark = pytest.mark.slow


@pytest.fixture
def scripts(machine, env, index, pypi, tmp_path):
    """An install and three adds. Returns the activation scripts as they first were."""
    check(find_uv_bin(), "venv", "--python", sys.executable, env)
    first = {path: path.read_bytes() for path in env.glob("bin/activate*")}
    index.add_torch("2.16.0+cpu")
    machine.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    machine.gpuenv("install", "--cpu", "--env", env, "--index-url", index.url)
    for name in "abc":
        pypi.add(name, "1")
        machine.gpuenv("add", "--env", env, name)
    return first


def test_detach_leaves_the_scripts_as_they_were_and_the_packages(machine, env, scripts):
    machine.gpuenv("detach", "--env", env, status=1)
    machine.gpuenv("detach", "--env", env, "--yes")
    assert {path: path.read_bytes() for path in env.glob("bin/activate*")} == scripts
    assert not list(env.rglob("*gpuenv*")) and activated(env, "python -c 'import torch, a, b, c'").returncode == 0


def test_status_and_clean(machine, env, scripts):
    facts = machine.json("status", "--env", env)
    assert (facts["torch"], facts["requirements"], facts["history"]) == ("2.16.0+cpu", ["c", "b", "a"], ["add"] * 3)
    before = files_of(env)
    assert "history of 3 changes" in machine.gpuenv("clean", "--env", env).stdout and files_of(env) == before
    machine.gpuenv("clean", "--env", env, "--yes")
    assert "History      none" in machine.gpuenv("status", "--env", env).stdout


def test_clean_removes_only_what_gpuenv_brought_and_nothing_needs_and_undo_brings_it_back(machine, env, scripts, pypi):
    spare, needed, taken_over, mine = "nvidia-cublas-cu12", "nvidia-cufft-cu12", "nvidia-nvtx-cu12", "cuda-bindings"
    for name in (spare, needed, taken_over, "triton"):
        pypi.add(name, "1")
    pypi.add("model", "1", requires=[spare, needed, taken_over, "triton"])
    machine.gpuenv("add", "--env", env, "model")
    theirs = (pypi.add(mine, "1"), pypi.add(taken_over, "2"), pypi.add("model", "2", requires=[needed]))
    uv_install(env / "bin/python", "--no-deps", *theirs)
    before = versions(env)
    assert "gpuenv undo" in machine.gpuenv("clean", "--env", env, "--yes").stdout
    assert before.keys() - versions(env).keys() == {spare}
    machine.gpuenv("undo", "--env", env)
    assert versions(env) == before


def test_clean_removes_no_package_where_gpuenv_set_nothing_up(machine, env, pypi, tmp_path):
    uv_install(plain_venv(env) / "bin/python", pypi.add("cuda-bindings", "1"), pypi.add("nvidia-nvcomp-cu12", "1"))
    before = files_of(env)
    machine.gpuenv("clean", "--env", env, "--yes", XDG_CACHE_HOME=str(tmp_path / "cache"))
    assert files_of(env) == before


def test_clean_spares_the_cache_of_a_build_that_is_running(machine, env, scripts, tmp_path):
    machine.environ["UV_CACHE_DIR"] = str(tmp_path / "cache")
    busy, idle = (tmp_path / "cache/gpuenv-add" / name for name in ("busy", "idle"))
    for folder in (busy, idle):
        folder.mkdir(parents=True)
        (folder / ".lock").touch()
        (folder / "object.o").write_text("code")
    with (busy / ".lock").open() as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        machine.gpuenv("clean", "--env", env, "--yes")
    assert (busy / "object.o").exists() and not idle.exists()


def test_a_report_is_private_and_replays(machine, env, scripts):
    machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("535.183")
    machine.gpuenv("report", "--env", env, USER=env.parent.name)
    text = (machine.root / "gpuenv-report.json").read_text()
    assert env.parent.name not in text and json.loads(text)["stages"][3]["seconds"] > 0
    plan = machine.json("install", "--env", env.with_name("new"), "--host", "gpuenv-report.json", "--dry-run")
    assert plan["archs"] == ["sm_89"] and "+cu12" in plan["torch"]


def on_a_terminal(machine, *arguments, typed=b"", **variables):
    main, side = pty.openpty()
    child = subprocess.Popen(
        machine.command(*arguments),
        env=machine.environ | {"COLUMNS": "80", "TERM": "xterm"} | variables,
        cwd=machine.root,
        stdin=side,
        stdout=side,
        stderr=side,
    )
    os.close(side)
    os.write(main, typed)
    said = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(main, 4096):
            said += chunk
    os.close(main)
    child.wait()
    return said.decode()


def test_a_terminal_gets_colour_and_lines_that_fit(machine):
    for _ in range(2):
        machine.add_nvidia("NVIDIA H100 80GB HBM3", 0x2330, 90)
    machine.nvidia_driver("535.183")
    refused = ("install", "--dry-run", "cupy-cuda13x")
    assert "\x1b[1;31merror" in on_a_terminal(machine, *refused)
    for arguments in (refused, ("detect",), ("install", "--dry-run", "vllm")):
        said = on_a_terminal(machine, *arguments, NO_COLOR="1")
        assert "\x1b" not in said and all(len(line) <= 80 or " " not in line.strip() for line in said.splitlines())
    assert "2 x NVIDIA H100" in machine.gpuenv("detect").stdout


def test_a_terminal_is_asked_before_torch_is_replaced(machine, env, scripts, index):
    index.add_torch("2.15.0+cpu")
    assert "Replace the installed torch?" in on_a_terminal(
        machine, "install", "--env", env, "--torch", "2.15", typed=b"n\n"
    )
    assert versions(env)["torch"] == "2.16.0+cpu"


def test_slips_get_a_guess_and_verbose_shows_commands(machine):
    assert "Did you mean install?" in machine.gpuenv("instal", status=2).stderr
    assert "Did you mean --dry-run?" in machine.gpuenv("install", "--dryrun", status=2).stderr
    assert "+ /usr/bin/g++" in machine.gpuenv("detect", "-v").stderr


@pytest.mark.downloads
def test_self_update_runs_the_bootstrap_from_where_it_came(tmp_path):
    shutil.copytree(CHECKOUT, clone := tmp_path / "clone", ignore=shutil.ignore_patterns(".*"))
    check(
        "sh",
        clone / "install.sh",
        env=os.environ | {"GPUENV_HOME": str(tmp_path / "home"), "GPUENV_BIN_DIR": str(tmp_path / "bin")},
    )
    source = clone / "installer/gpuenv/__init__.py"
    source.write_text(re.sub(r'__version__ = ".*"', '__version__ = "99"', source.read_text()))
    check(tmp_path / "bin/gpuenv", "self", "update")
    assert (
        check(tmp_path / "bin/gpuenv", "--version") == "gpuenv 99\n" and len(list((tmp_path / "home").iterdir())) == 1
    )
