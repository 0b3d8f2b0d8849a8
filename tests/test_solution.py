"""Living with an environment: `remove`, `why`, `lock`, and installs that change only what they are asked to."""

import itertools
import json
import shutil
import sys

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from packaging.pylock import Pylock
from uv import find_uv_bin

from gpuenv.solve.halving import smallest_failing
from gpuenv.textfiles import parse_toml, read_toml
from support.machines import Machine, files_of
from support.tools import activated, check, from_pypi, plain_venv, uv_install, versions
from support.wheels import Index, build_wheel

TOY_TOOLKIT = ("include/cuda.h", "include/cuda_runtime.h", "lib/libcudart.so.13", "bin/nvcc")


@pytest.fixture
def packages(pypi, index):
    index.add_torch("2.16.0+cpu", requires=["sympy"])
    index.add("sympy", "1")
    for name, needs in {
        "app": ["lib>=1", "shared", "fancy; extra == 'all'"],
        "other": ["shared"],
        "lib": ["deep<2"],
        "model": ["torch"],
        **{name: [] for name in ("shared", "deep", "fancy", "mine", "sympy")},
    }.items():
        pypi.add(name, "1", requires=needs)
    pypi.add("deep", "2")
    return pypi


@pytest.fixture
def gpuenv(machine, env, packages):
    return lambda *arguments, **options: machine.gpuenv(*arguments, "--env", env, **options)


@pytest.fixture
def install(gpuenv, index):
    return lambda *arguments, **options: gpuenv("install", "--cpu", "--index-url", index.url, *arguments, **options)


def said(result):
    return json.loads(result.stdout)


@pytest.mark.slow
def test_remove_takes_what_only_the_package_needed_and_can_be_undone(env, gpuenv, install):
    install("app[all]", "other", "--no-torch")
    before, files = versions(env), files_of(env)
    assert said(gpuenv("remove", "App", "--dry-run", "--json"))["removed"].keys() == {"app", "lib", "deep", "fancy"}
    assert "--yes" in gpuenv("remove", "app", status=1).stderr and files_of(env) == files
    gpuenv("remove", "app", "--yes")
    assert versions(env).keys() == {"other", "shared", "pip"}
    assert said(gpuenv("status", "--json"))["requirements"] == ["other"]
    assert not said(install("--no-torch", "--json"))["changed"]
    gpuenv("undo")
    assert versions(env) == before and "app[all]" in said(gpuenv("status", "--json"))["requirements"]


@pytest.mark.slow
def test_remove_leaves_what_the_user_installed_and_what_that_needs(env, gpuenv, install, packages):
    install("--no-torch")
    uv_install(env / "bin/python", "--default-index", packages.url, "deep==1")
    gpuenv("add", "app")
    uv_install(env / "bin/python", "--default-index", packages.url, "other")
    gpuenv("remove", "app", "--yes")
    assert versions(env).keys() == {"deep", "other", "shared", "pip"}
    assert "needed by other" in gpuenv("remove", "shared", "--yes", status=2).stderr
    assert "Did you mean other" in gpuenv("remove", "othr", "--yes", status=2).stderr


@pytest.mark.slow
def test_a_request_for_what_another_package_needs_is_only_forgotten(env, gpuenv, install):
    install("app", "lib", "--no-torch")
    result = gpuenv("remove", "lib", "--yes", "--json")
    assert said(result)["changed"] and "lib stays: it is needed by app" in result.stderr and "lib" in versions(env)
    gpuenv("remove", "app", "--yes")
    assert versions(env).keys() == {"pip"}


@pytest.mark.slow
@pytest.mark.parametrize("torch_came_first", [False, True])
def test_torch_leaves_only_with_the_package_that_it_came_for(env, gpuenv, install, torch_came_first):
    if torch_came_first:
        install()
    install("model")
    gpuenv("remove", "model", "--yes")
    assert ("torch" in versions(env)) == ("sympy" in versions(env)) == torch_came_first
    assert ("torch" in (env / "etc/gpuenv/constraints.txt").read_text()) == torch_came_first
    assert "No errors or warnings" in gpuenv("doctor").stdout and gpuenv("verify")


@pytest.mark.slow
def test_remove_edits_a_uv_project(machine, packages, index, tmp_path):
    (project := tmp_path / "p").mkdir()
    text = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["app", "other"]\n'
    (project / "pyproject.toml").write_text(text)
    machine.gpuenv("install", "--project", project, "--cpu", "--index-url", index.url, "--yes")
    machine.gpuenv("remove", "app", "--yes", "--env", project / ".venv")
    assert read_toml(project / "pyproject.toml")["project"]["dependencies"] == ["other"]
    assert versions(project / ".venv").keys() == {"other", "shared"}
    check(find_uv_bin(), "sync", "--check", cwd=project, env=machine.environ)


@pytest.mark.slow
def test_why_leads_back_to_the_line_and_needs_no_index(machine, env, gpuenv, install, packages, index):
    (machine.root / "r.txt").write_text("# ours\napp\nmodel\n")
    install("-r", "r.txt")
    uv_install(env / "bin/python", "--default-index", packages.url, "mine")
    asked = len(packages.requests) + len(index.requests)
    assert "lib 1 requires deep<2 (needed by app, asked for by r.txt:2)" in gpuenv("why", "DEEP").stdout
    assert said(gpuenv("why", "app", "--json"))["requested"] == [{"requirement": "app", "origin": "r.txt:2"}]
    torch = gpuenv("why", "torch").stdout
    assert (
        "model 1 requires torch (asked for by r.txt:3)" in torch
        and index.url in torch
        and "it fits the packages" in torch
    )
    assert "not gpuenv's choice" in gpuenv("why", "mine").stdout
    assert "not installed" in gpuenv("why", "fancy", status=2).stderr
    assert len(packages.requests) + len(index.requests) == asked


@pytest.mark.slow
def test_why_forgets_a_reason_once_another_tool_has_replaced_the_package(env, gpuenv, install, packages):
    install("deep", "--no-torch")
    assert "the newest" in gpuenv("why", "deep").stdout
    uv_install(env / "bin/python", "--default-index", packages.url, "deep==1")
    assert "no reason is recorded" in gpuenv("why", "deep").stdout


@pytest.fixture
def lock(env, gpuenv, install, packages, tmp_path):
    packages.add_sdist("built", "1")
    local = build_wheel(tmp_path / "handed over/wheels", "local", "1")
    install("app", "model", "built", local)
    uv_install(env / "bin/python", "--default-index", packages.url, "mine")
    gpuenv("lock", "-o", file := tmp_path / "handed over/pylock.toml")
    return file


@pytest.mark.slow
def test_a_lock_makes_the_environment_again_without_solving(machine, env, lock, packages, index, tmp_path):
    assert (
        str(tmp_path) not in lock.read_text() and Pylock.from_dict(read_toml(lock)).tool["gpuenv"]["backend"] == "cpu"
    )
    packages.add("app", "2")
    for server in (packages, index):
        server.requests.clear()
    copy, cache = tmp_path / "copy", {"UV_CACHE_DIR": str(tmp_path / "another cache")}
    machine.gpuenv("install", "-r", lock, "--env", copy, **cache)
    assert versions(copy) == versions(env) and activated(copy, "echo $GPUENV_BACKEND").stdout == "cpu\n"
    assert [path for path in (*packages.requests, *index.requests) if path.endswith("/")] == []
    assert not machine.json("install", "-r", lock, "--env", copy, **cache)["changed"]
    assert "it is locked in" in machine.gpuenv("why", "lib", "--env", copy).stdout
    machine.gpuenv("lock", "--env", copy, "-o", lock.with_name("pylock.again.toml"))
    assert read_toml(lock.with_name("pylock.again.toml"))["packages"] == read_toml(lock)["packages"]


@pytest.mark.slow
def test_uv_installs_a_lock(env, lock, tmp_path):
    uv_install(plain_venv(tmp_path / "other") / "bin/python", "-r", lock)
    assert versions(tmp_path / "other") == versions(env)


@pytest.mark.slow
def test_a_wheel_from_a_local_folder_is_locked_by_its_address_if_the_index_has_the_same(
    gpuenv, install, packages, tmp_path
):
    (folder := tmp_path / "wheels").mkdir()
    shutil.copy(packages.folder / "mine/mine-1-py3-none-any.whl", folder)
    build_wheel(folder, "fancy", "9", {"ours.py": ""})
    build_wheel(folder, "only-here", "1")
    install("--no-torch", "mine", "fancy", "only-here", PIP_FIND_LINKS=str(folder))
    result = gpuenv("lock", "-o", "-")
    places = {entry["name"]: set(entry["wheels"][0]) for entry in parse_toml(result.stdout, folder)["packages"]}
    assert "url" in places["mine"] and "path" in places["fancy"] & places["only-here"]
    assert "fancy, only-here: from this machine's disk" in result.stderr


@pytest.mark.downloads
def test_pip_installs_a_lock(env, lock, tmp_path):
    python, pip = plain_venv(tmp_path / "other") / "bin/python", {"PYTHONPATH": str(from_pypi("pip>=26.1"))}
    check(sys.executable, "-m", "pip", "--python", python, "install", "-r", lock, env=pip)
    assert versions(tmp_path / "other").items() >= (versions(env).items() - {("pip", "1.0")})


@pytest.mark.slow
def test_a_changed_file_is_not_installed_from_a_lock(machine, lock, packages, tmp_path):
    packages.add("lib", "1", {"lib.py": "tampered = True"})
    result = machine.gpuenv(
        "install", "-r", lock, "--env", tmp_path / "copy", status=1, UV_CACHE_DIR=str(tmp_path / "c")
    )
    assert "expected hash" in result.stderr and not (tmp_path / "copy").exists()


@pytest.mark.slow
def test_a_lock_names_the_index_only_where_there_was_no_other(env, gpuenv, install, packages, index):
    install("lib")
    assert f'index = "{packages.url}"' in gpuenv("lock", "-o", "-").stdout
    index.add("theirs", "1")
    gpuenv("add", "theirs", UV_INDEX=index.url)
    locked = {entry["name"]: entry for entry in tomlkit.parse(gpuenv("lock", "-o", "-").stdout)["packages"]}
    assert "index" not in locked["theirs"] and "index" in locked["lib"]


@pytest.mark.slow
def test_a_namesake_of_what_the_user_installed_is_never_locked(env, gpuenv, install, tmp_path):
    install("--no-torch")
    with Index(tmp_path / "private") as private:
        private.add("mine", "1", {"ours.py": ""})
        uv_install(env / "bin/python", "--default-index", private.url, "mine")
    result = gpuenv("lock", "-o", tmp_path / "pylock.toml", status=1)
    assert "mine is not the one that is installed" in result.stderr and not (tmp_path / "pylock.toml").exists()


@pytest.mark.downloads
def test_a_lock_brings_the_compiler_and_refuses_a_machine_that_it_cannot_serve(machine, env, tmp_path):
    machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45")
    machine.gpuenv("install", "six", "--no-torch", "--no-launch", "--pypi-only", "--env", env)
    machine.gpuenv("lock", "--env", env, "-o", lock := tmp_path / "pylock.toml")
    expected = versions(env)
    shutil.rmtree(env)
    stages = Machine(tmp_path / "builder").stages("install", "-r", lock, "--no-launch", "--env", env)
    assert stages["compile"][0] == "passed" and versions(env) == expected
    assert activated(env, "echo $TORCH_CUDA_ARCH_LIST; command -v nvcc").stdout.startswith(f"8.9\n{env}/")
    for name, (sm, driver, cause) in {
        "old": (89, "535.183", "driver 580"),
        "other": (75, "595.45", "code for"),
    }.items():
        other = Machine(tmp_path / name).add_nvidia("card", 0x2684, sm).nvidia_driver(driver)
        refusal = other.json("install", "-r", lock, "--env", tmp_path / "copy", status=2)
        assert cause in refusal["error"] and "`gpuenv install --env" in refusal["hint"] and " six" in refusal["hint"]


@pytest.mark.slow
def test_a_files_lines_replace_what_it_gave_before(machine, gpuenv, install):
    (machine.root / "base.txt").write_text("other\n")
    (machine.root / "r.txt").write_text("app\nmine\n-r base.txt\n")
    install("--no-torch", "-r", "r.txt", "fancy")
    (machine.root / "r.txt").write_text("mine\n")
    install("--no-torch", "-r", "r.txt")
    assert sorted(said(gpuenv("status", "--json"))["requirements"]) == ["fancy", "mine"]


@pytest.mark.slow
def test_one_package_is_upgraded_with_only_what_it_must(env, gpuenv, install, packages):
    install("app", "other", "--no-torch")
    for name, needs in {"app": ["lib>=2", "shared"], "lib": ["deep"], "shared": [], "other": ["shared"]}.items():
        packages.add(name, "2", requires=needs)
    install("--no-torch", "-P", "App")
    assert versions(env).items() >= {"app": "2", "lib": "2", "deep": "1", "shared": "1", "other": "1"}.items()
    install("--no-torch", "--upgrade-package", "shared")
    assert (versions(env)["shared"], versions(env)["other"]) == ("2", "1")
    assert "not installed" in install("-P", "absent", status=2).stderr


@pytest.fixture
def card(machine, pypi):
    """With toy wheels for the compiler, so that verification fails."""
    parts = ("nvcc", "crt", "nvvm", "cudart", "cccl", "nvrtc", "cublas", "curand", "cufft")
    files = {f"nvidia/cu13/{name}": "" for name in TOY_TOOLKIT}
    for version in ("13.0.3", "13.2.2"):
        pypi.add("cuda-toolkit", version, files, requires=[f'pip; extra == "{part}"' for part in parts])
    return machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45")


@pytest.mark.slow
def test_a_pin_that_gave_way_stays_the_users_and_asks_nothing_again(machine, env, gpuenv, index):
    command = ("install", "--cpu", "--index-url", index.url, "-r", "r.txt", "--json")
    (machine.root / "r.txt").write_text("torch==2.16.0+cu130\n")
    assert said(gpuenv(*command, status=2))["culprits"] == ["torch"]
    (relaxed,) = said(gpuenv(*command, "--nearest"))["relaxed"]
    assert (relaxed["asked"], relaxed["got"]) == ("torch==2.16.0+cu130", "2.16.0+cpu")
    assert not said(gpuenv(*command))["changed"]
    status = said(gpuenv("status", "--json"))
    assert status["requirements"] == ["torch==2.16.0+cu130"] and status["relaxed"] == [relaxed]
    assert "gave way" in gpuenv("why", "torch").stdout


@pytest.mark.slow
def test_a_bare_install_after_packages_that_open_libraries_changes_nothing(card, env, pypi):
    extras = [f"{name}; extra == '{extra}'" for name, extra in (("pip", "cuda"), ("pip", "cudnn"))]
    pypi.add("onnxruntime-gpu", "1.32.0", requires=extras)
    pypi.add("faster-whisper", "1.2", requires=["ctranslate2", "onnxruntime"])
    for name, version in (("ctranslate2", "4.9.0"), ("nvidia-cublas-cu12", "12.9"), ("nvidia-cudnn-cu12", "9.20")):
        pypi.add(name, version)
    pypi.add("onnxruntime", "1.32.0")
    pypi.add("nvidia-cudnn-cu13", "9.20")
    command = ("install", "--no-launch", "--pypi-only", "--force", "--env", env)
    result = card.gpuenv(*command, "faster-whisper", "onnxruntime-gpu", status=1)
    assert "Verifying" in result.stderr, result.output
    assert len(json.loads((env / "etc/gpuenv/state.json").read_text())["activation"]["preloads"]) > 1
    assert not card.json(*command, status=1)["changed"]


@pytest.mark.slow
def test_gpuenvs_floor_gives_way_to_the_users_pin_and_is_never_called_theirs(card, env, pypi):
    pypi.add("numpy", "1.26.4")
    pypi.add("numpy", "2.3.0")
    pypi.add("cupy-cuda13x", "14.3.0", requires=["numpy>=2", "pip; extra == 'ctk'"])
    command = ("install", "cupy", "numpy<2", "--resolve", "--pypi-only", "--env", env)
    refusal = card.json(*command, status=2)
    assert sorted(refusal["culprits"]) == ["cupy-cuda13x", "numpy"] and "you require" not in refusal["error"]
    assert "gpuenv's choice for cupy, from the command line" in refusal["error"]
    pypi.add("cupy-cuda13x", "13.6.0", requires=["numpy"])
    for name in ("nvidia-cuda-runtime", "nvidia-cuda-nvrtc", "nvidia-cublas"):
        pypi.add(name, "13.0.0")
    plan = card.json(*command)
    assert {package["name"]: package["version"] for package in plan["packages"]}["cupy-cuda13x"] == "13.6.0"
    assert any("the other packages ask for that" in reason for reason in plan["reasons"])


@pytest.mark.slow
def test_a_list_of_packages_says_who_requires_each_and_what_is_unknown(install, packages):
    packages.add_sdist("ext", "1", backend="import torch\n")
    plan = said(install("app", "ext", "--resolve", "--json"))
    listed = {package["name"]: package for package in plan["packages"]}
    assert (listed["deep"]["required_by"], listed["app"]["required_by"]) == (["lib"], [])
    assert listed["sympy"]["required_by"] == ["torch"] and listed["ext"]["from_source"]
    assert any(reason.startswith("ext 1: its dependencies are unknown") for reason in plan["reasons"])


@given(
    st.integers(1, 40).flatmap(
        lambda n: st.tuples(
            st.just(n), st.lists(st.sets(st.integers(0, n - 1), min_size=1, max_size=3), min_size=1, max_size=3)
        )
    )
)
def test_the_culprits_fail_together_and_none_can_be_left_out(case):
    count, conflicts = case

    def fails(part):
        return any(conflict <= set(part) for conflict in conflicts)

    culprits = smallest_failing(list(range(count)), fails)
    assert fails(culprits) and not any(map(fails, itertools.combinations(culprits, len(culprits) - 1)))
