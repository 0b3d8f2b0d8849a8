"""gpuenv installs what a project's own tool does, from the same indexes, but for the GPU stack.

GPUENV_TEST_PROJECTS=N runs N generated uv projects, and a quarter as many Poetry ones.
"""

import copy
import os
import shutil

import pytest

from support.generated import PoetryProject, UvProject
from support.projects import NAMES, origins, project_files, run_poetry, run_uv, write_files

pytestmark = pytest.mark.slow
COUNT = int(os.environ.get("GPUENV_TEST_PROJECTS", "8"))


def flags(case, extra="--extra", group="--group"):
    return [*(f"{extra}={name}" for name in case.extras), *(f"{group}={name}" for name in case.groups)]


def install(machine, indexes, case, folder, expected):
    """Returns the command's JSON. Where the project's tool has no answer, gpuenv must refuse and change nothing."""
    command = ["install", "--project", "." if case.is_run_inside else folder, *flags(case), "--yes", "--no-launch"]
    command += ["--cpu", "--index-url", indexes.vendor.url, *([] if "torch" in (expected or ()) else ["--no-torch"])]
    command += ["--nearest"] if case.pins_a_build else []
    place = folder if case.is_run_inside else machine.root
    return machine.gpuenv(*command, "--json", status=None if expected is None else 0, cwd=place)


def assert_agreement(env, expected):
    found = origins(env)
    if "torch" in expected:
        assert found["torch"].endswith("+cpu")
        expected = expected | {"torch": found["torch"]}
    assert found == expected


def assert_refusal(result, top, before):
    assert result.returncode in (1, 2), result.output
    assert project_files(top) == before and not (top / ".venv").exists()


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_uv_project(machine, indexes, tmp_path, seed, record_property):
    case = UvProject(seed, indexes).case
    (tmp_path / "ours/app").mkdir(parents=True)
    ours, theirs = write_files(tmp_path / "ours/app", case.files), tmp_path / "theirs/app"
    if case.has_older_lock:
        run_uv(machine, ours, "lock", *(f"--upgrade-package={name}<2.1" for name in NAMES), ok=False)
    shutil.copytree(ours.parent, theirs.parent)
    synced = run_uv(machine, theirs / case.folder, "sync", *flags(case), ok=False)
    expected, before = origins(theirs / ".venv") if synced.returncode == 0 else None, project_files(ours)
    record_property("solvable", expected is not None)

    result = install(machine, indexes, case, ours / case.folder, expected)
    if expected is None:
        assert_refusal(result, ours, before)
        return
    assert_agreement(ours / ".venv", expected)
    run_uv(machine, ours / case.folder, "lock", "--check")
    run_uv(machine, ours / case.folder, "sync", "--check", *flags(case))
    written = project_files(ours)
    assert '"changed": false' in install(machine, indexes, case, ours / case.folder, expected).stdout
    assert project_files(ours) == written


def lock_older_releases(machine, folder, data):
    limited = copy.deepcopy(data)
    limited["tool"]["poetry"].setdefault("group", {})["then"] = {"dependencies": dict.fromkeys(NAMES[1:3], "<2.2")}
    run_poetry(machine, write_files(folder, {"pyproject.toml": limited}), "lock", ok=False)
    run_poetry(machine, write_files(folder, {"pyproject.toml": data}), "lock", ok=False)


def installed_by_poetry(machine, indexes, seed, ours):
    """The first project from this seed on that Poetry can install, with what it installs. `ours` gets its files."""
    for attempt in range(10):
        case = PoetryProject(seed + 10_000 * attempt, indexes).case
        theirs = write_files(ours.with_name(f"theirs-{attempt}"), case.files)
        if case.has_older_lock:
            lock_older_releases(machine, theirs, case.files["pyproject.toml"])
        shutil.rmtree(ours, ignore_errors=True)
        shutil.copytree(theirs, ours, ignore=shutil.ignore_patterns(".venv"))
        installed = run_poetry(machine, theirs, "install", *flags(case, "--extras", "--with"), ok=False)
        if installed.returncode == 0:
            return case, origins(theirs / ".venv")
    raise AssertionError(installed.output)


@pytest.mark.downloads
@pytest.mark.parametrize("seed", range(COUNT // 4))
def test_a_poetry_project(machine, indexes, tmp_path, seed):
    ours = tmp_path / "ours"
    case, expected = installed_by_poetry(machine, indexes, seed, ours)

    install(machine, indexes, case, ours, expected)
    assert_agreement(ours / ".venv", expected)
    written = project_files(ours)
    assert '"changed": false' in install(machine, indexes, case, ours, expected).stdout
    assert project_files(ours) == written
    run_poetry(machine, ours, "lock")
    assert "torch" not in expected or origins(ours / ".venv")["torch"] in (ours / "poetry.lock").read_text()
