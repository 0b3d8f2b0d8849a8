"""What earlier releases stored must open in every later one.

tests/released/format-1 was written by e746553, below /srv/example, with toy wheels on Debian's Python 3.11.
tests/released/4994547 was written by that release in the same way, and adds a project that it edited.
Never write those files again with a newer gpuenv.
"""

import os
import re
import shutil
import sys

import pytest

from gpuenv.catalog.loader import load_recipes
from gpuenv.environment.prefix import read_prefix
from gpuenv.environment.state import read_state
from support.tools import CHECKOUT, check, from_conda_forge, site_of, versions

pytestmark = [] if sys.version_info[:2] == (3, 11) else [pytest.mark.downloads]
FORMAT_1 = CHECKOUT / "tests/released/format-1"
WITH_PROJECT = CHECKOUT / "tests/released/4994547"
BUILDS = {FORMAT_1: "2.13.0", WITH_PROJECT: "2.16.0"}


@pytest.fixture(params=BUILDS, ids=lambda folder: folder.name)
def release(request):
    return request.param


def only(release):
    return pytest.mark.parametrize("release", [release], ids=[release.name])


@pytest.fixture
def stored(tmp_path, machine, release):
    """GNU tar keeps the nanoseconds that undo compares."""
    (folder := tmp_path / "example").mkdir()
    check("tar", "-xzf", release / "environments.tar.gz", "--no-same-owner", "-C", folder)
    machine.environ |= {"UV_DEFAULT_INDEX": (folder / "pypi").as_uri(), "UV_CACHE_DIR": str(tmp_path / "cache")}
    return folder


def python_311():
    return sys._base_executable if sys.version_info[:2] == (3, 11) else from_conda_forge("python=3.11") / "bin/python"


def settled(env):
    """The environment as if it had been made where it now lies, from this machine's Python."""
    root = next(folder for folder in env.parents if folder.name == "example")
    for file in (env / "etc/gpuenv/state.json", site_of(env) / "gpuenv-variables.pth", *env.glob("**/activate*")):
        if "history" not in file.parts:
            file.write_text(file.read_text().replace("/srv/example", str(root)))
    (env / "bin/python").unlink()
    (env / "bin/python").symlink_to(python_311())
    config = env / "pyvenv.cfg"
    config.write_text(re.sub("home = .*", f"home = {os.path.dirname(python_311())}", config.read_text()))
    return env


def test_a_history_is_undone_to_the_start(machine, stored):
    assert "`gpuenv add`" in machine.gpuenv("undo", "--env", stored / "finished").stdout
    assert "six" not in versions(stored / "finished")
    machine.gpuenv("undo", "--env", stored / "finished")
    assert not (stored / "finished").exists()


def test_an_interrupted_change_is_reversed(machine, stored):
    machine.gpuenv("undo", "--env", stored / "interrupted")
    assert versions(stored / "interrupted") == versions(stored / "finished")
    assert (site_of(stored / "interrupted") / "six/__init__.py").read_text() == "VERSION = '1.0'\n"


def test_a_state_is_healthy_and_a_bare_install_keeps_its_packages(machine, stored, release):
    env = settled(stored / "finished")
    before = versions(env)
    assert machine.json("doctor", "--env", env)["findings"] == []
    assert machine.json("install", "--env", env)["torch"] == f"{BUILDS[release]}+cpu" and versions(env) == before
    intent = read_state(read_prefix(env)).intent
    if release == FORMAT_1:
        assert intent.release == "2.13.0"
    else:
        assert (intent.backend, [str(requested) for requested in intent.wanted.requirements]) == ("cpu", ["six==1.0"])
    machine.gpuenv("add", "six==2.0", "--env", env)


@only(FORMAT_1)
@pytest.mark.parametrize(("name", "torch"), [("old-driver", "2.7.1+cu118"), ("old-driver-no-torch", None)])
def test_a_state_for_an_old_driver_stays_on_its_cuda(machine, stored, name, torch):
    env = settled(stored / name)
    (env / "bin/activate").unlink()
    for command in (["fix"], ["install", *([] if torch else ["--no-torch"])]):
        planned = machine.json(*command, "--dry-run", "--env", env)
        assert (planned["torch"], planned["toolchain"]["version"], planned["replace"]) == (torch, "11.8", [])


@only(WITH_PROJECT)
@pytest.mark.parametrize("comment", ["# My project", "# Our project,\n# edited since"])
def test_a_projects_edit_is_undone(machine, stored, comment):
    file = stored / "project/pyproject.toml"
    file.write_text(file.read_text().replace("# My project", comment))
    machine.gpuenv("undo", "--env", stored / "project/.venv")
    assert file.read_text() == (stored / "pyproject-before.toml").read_text().replace("# My project", comment)
    assert not (stored / "project/.venv").exists()


@only(WITH_PROJECT)
def test_undoing_a_backup_leaves_the_project(machine, stored):
    env, file = stored / "project/.venv", stored / "project/pyproject.toml"
    state, edited = env / "etc/gpuenv/state.json", file.read_text()
    state.write_text(state.read_text().replace("/srv/example", str(stored)))
    machine.gpuenv("undo", "--force", "--env", shutil.copytree(env, env.with_name("backup"), symlinks=True))
    assert file.read_text() == edited and not env.with_name("backup").exists()


@only(WITH_PROJECT)
def test_a_projects_state_names_its_packages(machine, stored):
    facts = machine.json("status", "--env", settled(stored / "project/.venv"))
    assert (facts["torch"], facts["history"]) == ("2.16.0+cpu", ["install"]) and "six" in facts["requirements"]


def test_a_pack_installs(machine, stored, env):
    machine.gpuenv("install", "--from-pack", stored / "pack", "--python", python_311(), "--env", env)
    assert versions(env) == versions(stored / "finished")


def test_a_profile_is_planned_for(machine, release):
    planned = machine.json("install", "--dry-run", "--host", release / "profile.json")
    assert planned["archs"] == ["sm_80", "sm_90"] and "+cu12" in planned["torch"]


def test_a_recipe_means_what_it_meant():
    recipes = load_recipes(FORMAT_1)
    assert (recipes.rocm_index["amd"].url, recipes.rocm_index["amd"].targets) == (
        "https://mirror.example/rocm/",
        ("gfx1170",),
    )
    assert recipes.torch["2.17.0"].torchvision == "0.30.0" and recipes.amd_arch["gfx1170"].cards == "Radeon Example"
