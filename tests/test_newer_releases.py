"""Releases that the recipes lack are found on their index, and what the audit rejects is solved again."""

import pytest

from gpuenv.frameworks import FRAMEWORK
from gpuenv.model.builds import Stack
from gpuenv.rules.fit import misfits
from gpuenv.rules.wheel_facts import facts_of_variant
from support.dated_index import DatedIndex
from support.libraries import library
from support.plans import RECIPES
from support.tools import versions

PARTS = ("nvcc", "crt", "nvvm", "cudart", "cccl")
LINUX = "py3-none-manylinux_2_17_x86_64"


@pytest.fixture
def card(machine):
    return machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45.04")


@pytest.mark.slow
def test_a_newer_torch_is_taken_labelled_and_kept(machine, env, index, pypi):
    index.add_torch("2.16.0+cpu")
    command = ("install", "--cpu", "--index-url", index.url, "--env", env)
    index.add_torch("2.17.0+cpu", vision="0.30.0")
    first = machine.json(*command)
    assert first["torch"] == "2.17.0+cpu" and any("newer than the recipes" in reason for reason in first["reasons"])
    assert versions(env)["torchvision"] == "0.30.0+cpu"
    index.add_torch("2.18.0+cpu", vision="0.31.0")
    assert not machine.json(*command)["changed"]
    assert machine.json(*command, "--upgrade", "--resolve")["torch"] == "2.18.0+cpu"


@pytest.mark.slow
def test_a_flag_or_a_pin_can_name_a_newer_torch(machine, env, index, pypi):
    for version in ("2.16.0+cpu", "2.17.0+cpu", "2.18.0+cpu"):
        index.add_torch(version)
    command = ("install", "--cpu", "--index-url", index.url, "--env", env, "--resolve")
    for words in (["--torch", "2.17"], ["torch==2.17.0"]):
        assert machine.json(*command, *words)["torch"] == "2.17.0+cpu"
    assert "2.19" in machine.json(*command, "--torch", "2.19", status=2)["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("toolkit", "torch", "nvcc"), [("13.7.1", "2.17.0", "13.7"), ("14.0.1", "2.16.0+cu132", "13.2")]
)
def test_pypis_newer_torch_is_judged_by_the_runtime_that_it_declares(card, env, pypi, toolkit, torch, nvcc):
    for version in ("13.2.2", toolkit):
        pypi.add("cuda-toolkit", version, requires=[f'pip; extra == "{part}"' for part in PARTS])
    pypi.add_pypis_torch("2.16.0+cu132")
    pypi.add_pypis_torch("2.17.0+cu137", [f"cuda-toolkit=={toolkit}"])
    pypi.add("torchvision", "0.29.2")
    pypi.add("torchaudio", "2.11.1")
    made = card.json("install", "--env", env, "--resolve")
    assert (made["torch"], made["toolchain"]["version"]) == (torch, nvcc)


@pytest.mark.downloads
def test_a_newer_torch_without_code_for_the_card_gives_way(card, env, index):
    index.add_torch("2.16.0+cu132")
    index.add_torch("2.17.0+cu132", archs="sm_90 sm_100")
    result = card.gpuenv("install", "--env", env, "--index-url", index.url, "--no-launch", status=None)
    assert versions(env)["torch"] == "2.16.0+cu132" and "no code for sm_89" in result.stderr


@pytest.mark.downloads
def test_a_wheel_that_the_audit_rejects_gives_way_and_is_remembered(card, env, tmp_path):
    """Nothing in this package's name or metadata speaks of a GPU."""
    card.gpuenv("install", "--env", env, "--no-torch", "--no-launch")
    with DatedIndex(tmp_path / "hashed") as hashed:
        for version, runtime in (("1.0", "libcudart.so.13"), ("1.1", "libcudart.so.11.0")):
            files = {"quiet/__init__.py": "", "quiet/libcore.so": library(tmp_path, [runtime])}
            hashed.add("quiet", version, files, tag=LINUX)
        card.environ |= {"UV_INDEX": hashed.url, "XDG_CACHE_HOME": str(tmp_path / "cache")}
        said = card.gpuenv("add", "--env", env, "quiet").stderr
        assert versions(env)["quiet"] == "1.0" and "the first plan was changed" in said
        card.gpuenv("undo", "--env", env)
        again = card.json("add", "--env", env, "quiet", "--resolve")
    assert any("not 1.1: it is built for CUDA 11" in reason for reason in again["reasons"])


@pytest.mark.downloads
def test_fix_does_not_settle_for_the_release_that_it_has_found_unfit(card, env, index, tmp_path):
    index.add_torch("2.16.0+cu132")
    card.gpuenv("install", "--env", env, "--index-url", index.url, "--no-launch")
    with DatedIndex(tmp_path / "hashed") as hashed:
        for version, runtime in (("0.17.0", "libcudart.so.13"), ("0.18.0", "libcudart.so.11.0")):
            files = {"torchao/__init__.py": "", "torchao/libcore.so": library(tmp_path, [runtime])}
            hashed.add("torchao", version, files, tag=LINUX)
        card.environ |= {"UV_INDEX": hashed.url, "XDG_CACHE_HOME": str(tmp_path / "cache")}
        card.gpuenv("add", "--env", env, "torchao", "--force", "--no-launch", status=None)
        assert versions(env)["torchao"] == "0.18.0"
        card.gpuenv("fix", "--env", env, "--yes", "--quick", "--no-launch", status=None)
    assert versions(env)["torchao"] == "0.17.0"


def test_flash_attn_gets_the_wheel_for_torchs_cxx_abi():
    for release, abi in (("2.6.0+cu126", "TRUE"), ("2.6.0+cu124", "FALSE")):
        stack = Stack.of(next(build for build in FRAMEWORK.builds("cuda", "x86_64", RECIPES) if build.label == release))
        fitting = [v for v in RECIPES.package["flash-attn"].variants if not misfits(facts_of_variant(v), None, stack)]
        assert [f"cxx11abi{abi}" in variant.index for variant in fitting if "cxx11abi" in variant.index] == [True]
