"""Named packages choose the stack. Indexes are stand-ins on loopback."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from uv import find_uv_bin

from gpuenv.catalog import consistency
from gpuenv.environment.facts import read_environment
from gpuenv.errors import Refusal
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.requested import RequirementSet
from gpuenv.plan.guard import guard_lines
from gpuenv.rules.ranges import within
from gpuenv.rules.switches import own_variables
from gpuenv.workflows.planning import plan_install
from support.machines import files_of
from support.plans import RECIPES, host, situation
from support.tools import activated, plain_venv, run, uv_install, versions

BACKEND = """
import os, sys, zipfile
def build_wheel(out, *_, **__):
    import torch
    with open({log!r}, "a") as log:
        print(torch.__version__, os.environ.get("FLASH_ATTN_CUDA_ARCHS"), file=log)
    print("noise\\n" * 200, "a.h:4:2: error: #error C++20 is required", "noise\\n" * 200, sep="\\n")
    sys.exit(1)
"""


def planned(machine, *names, **flags):
    wanted = RequirementSet(tuple(map(parse_requirement, names)))
    return plan_install(situation(machine, wanted=wanted, **flags))


def roots(plan):
    return " ".join(map(str, plan.workload.roots))


@pytest.mark.parametrize(
    ("gpu", "driver", "names", "build", "wanted"),
    [
        ("sm_89", "595", "vllm", "2.14.0+cu130", "vllm>=0.20"),
        ("sm_80", "535", "vllm", "2.10.0+cu128", "vllm>=0.8,<0.20"),
        ("sm_120", "580", "vllm", "2.14.0+cu130", "<0.35"),
        ("sm_120", "570", "vllm", "2.9.0+cu128", "<0.12"),
        ("sm_89", "595", "vllm==0.11.0", "2.8.0+cu128", "vllm==0.11.0"),
        ("sm_89", "595", "JAX cupy", None, "jax[cuda13]>=0.7.2 cupy-cuda13x[ctk]"),
        ("sm_89", "595", "jax[cuda] cupy", None, "cupy-cuda12x"),
        ("sm_89", "595", "tensorflow jax", None, "jax[cuda12]"),
        ("sm_100", "595", "onnxruntime-gpu", None, "<1.27"),
        ("sm_89", "595", "six", None, "six"),
        ("sm_89", "595", "torch==2.5.1+cu121", "2.5.1+cu121", "torch==2.5.1"),
        ("sm_89", "595", "torchvision==0.24.0", "2.9.0+cu128", "torchvision"),
        ("sm_89", "595", "torch==2.7.1 nvidia-cuda-runtime-cu12==12.8.57 triton==3.3.1", "2.7.1+cu128", "torch==2.7.1"),
        ("gfx1201", None, "jax", None, "jax[rocm10-device-gfx1201]"),
        ("gfx1201", None, "faiss-gpu", None, "faiss-cpu"),
    ],
)
def test_the_packages_choose_the_stack(gpu, driver, names, build, wanted):
    plan = planned(host(gpu, driver=driver), *names.split())
    assert plan.state.build == build and wanted in roots(plan)


@pytest.mark.parametrize(
    ("gpu", "driver", "names", "said"),
    [
        ("sm_80", "535", "cupy-cuda13x", "needs driver 580.*plain cupy"),
        ("sm_89", "595", "sageattn3", "no code for sm_89"),
        ("sm_90", "535", "ctranslate2>=4.9", "as PTX, which needs driver 570"),
        ("sm_75", "595", "flash-attn", "no code for sm_75"),
        ("sm_89", "595", "tensorflow jax[cuda13]", "different stacks"),
        ("sm_89", "595", "cupy-cuda12x cupy-cuda13x", "overwrite"),
        ("sm_120", "595", "torch==2.5.1", r"nearest that runs here is torch 2.7.0\+cu128"),
        ("gfx1201", None, "sglang", "no build for ROCm.*vllm"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(gpu, driver, names, said):
    with pytest.raises(Refusal, match=f"(?s){said}"):
        planned(host(gpu, driver=driver), *names.split())


def test_an_impossible_pair_is_refused_before_its_build():
    with pytest.raises(Refusal, match=r"needs torch<2\.16"):
        planned(host("sm_89", driver="595"), "flash-attn", torch="2.16", pypi_only=True)


@given(
    st.sampled_from([("sm_70", "580"), ("sm_80", "535"), ("sm_89", "595"), ("sm_120", "575"), ("sm_90", "570")]),
    st.sets(
        st.sampled_from(["jax", "cupy", "vllm", "onnxruntime-gpu", "tensorflow", "torchao", "numba-cuda"]), min_size=1
    ),
)
def test_every_variant_is_for_the_one_runtime_that_the_machine_runs(card, names):
    """By what NVIDIA states: CUDA 13 needs driver 580 and has no Volta. And by the names, which tell the runtime."""
    (arch, driver), plan = card, planned(host(card[0], driver=card[1]), *sorted(names))
    major = int(plan.runtime.partition(".")[0])
    assert major == 12 or (major == 13 and int(driver) >= 580 and arch != "sm_70")
    assert {choice.requirement.name for choice in plan.workload.variants} == names
    assert set(map(int, re.findall(r"cu(?:da)?-?(1[123])", roots(plan)))) <= {major}
    if "vllm" in names:  # PyPI's vLLM is built for CUDA 13 from 0.20 on.
        (vllm,) = (root for root in plan.workload.roots if root.name == "vllm")
        assert within("0.19.1", vllm.specifier) <= (major == 12) and within("0.21", vllm.specifier) <= (major == 13)
    assert bool(plan.state.build) == bool(names & {"vllm", "torchao"})
    assert ("nvidia-cudnn-cu12<9.11" in plan.workload.constraints) == (arch == "sm_70")


def test_the_shipped_packages_are_consistent():
    assert list(consistency.problems(RECIPES)) == []


@pytest.fixture
def card(machine, pypi):
    for version in ("13.0.3", "13.2.2", "13.4.3"):
        pypi.add(
            "cuda-toolkit", version, requires=[f'pip; extra == "{part}"' for part in RECIPES.names("cuda-compiler")]
        )
    for label in ("2.14.1+cu130", "2.15.0+cu132", "2.16.0+cu132"):
        pypi.add_pypis_torch(label)
    return machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("595.45.04")


def resolved(machine, env, *arguments):
    plan = machine.json("install", "--env", env, "--resolve", *arguments)
    assert not env.exists()
    return plan, {package["name"]: (package["version"], package["index"]) for package in plan["packages"]}


def test_a_prebuilt_wheel_is_chosen_with_its_torch_unless_a_build_is_forced(card, env, index, pypi):
    for label in ("2.16.0+cu132", "2.15.0+cu132", "2.14.1+cu130"):
        index.add_torch(label)
    index.add("flash-attn", "2.8.3+cu.13.0.torch.2.14", requires=["torch==2.14.*"])
    index.add("flash-attn", "2.8.3+cu.13.0.torch.2.13", requires=["torch==2.13.*"])
    pypi.add_sdist("flash-attn", "2.8.3.post2")
    pypi.add("einops", "1")
    plan, packages = resolved(card, env, "flash-attn", "--index-url", index.url)
    assert plan["torch"] == "2.14.1+cu130" and packages["flash-attn"] == ("2.8.3+cu.13.0.torch.2.14", index.url)
    assert any(index.url in reason for reason in plan["reasons"]) and "torchvision" not in packages
    plan, packages = resolved(card, env, "flash-attn", "--build", "--index-url", index.url)
    assert plan["torch"] == "2.15.0+cu132" and packages["flash-attn"] == ("2.8.3.post2", None)


@pytest.mark.parametrize("mark", ["data-yanked", 'data-yanked="broken"', "data-requires-python='&gt;=3.99'"])
def test_a_prebuilt_wheel_that_its_index_does_not_offer_is_passed_over(card, env, index, pypi, mark):
    index.add_torch("2.14.1+cu130")
    good, bad = (index.add("flash-attn", f"{n}+cu.13.0.torch.2.14", requires=["torch"]) for n in ("2.8.2", "2.8.3"))
    good.with_name("index.html").write_text(f'<a href="{good.name}">a</a><A {mark} HREF="{bad.name}">b</A>')
    pypi.add("einops", "1")
    assert resolved(card, env, "flash-attn", "--index-url", index.url)[1]["flash-attn"][0].startswith("2.8.2+")


def test_releases_newer_than_the_recipes_are_taken_and_labelled(card, env, pypi):
    pypi.add_pypis_torch("2.17.0+cu134", ["cuda-toolkit==13.4.3"])
    pypi.add("vllm", "0.35.0", requires=["torch==2.14.1"])
    pypi.add("vllm", "0.40.0", requires=["torch==2.17.0"])
    plan, packages = resolved(card, env, "vllm", "--pypi-only")
    assert (packages["vllm"][0], plan["torch"], plan["toolchain"]["version"]) == ("0.40.0", "2.17.0", "13.4")
    assert sum("newer than the recipes" in reason for reason in plan["reasons"]) == 2


def test_a_gpu_package_that_is_a_dependency_becomes_its_variant(card, env, pypi):
    pypi.add("app", "1", requires=["jax", "onnxruntime", "onnxruntime-gpu"])
    pypi.add("jax", "0.10.2", requires=['jax-cuda13-plugin; extra == "cuda13"'])
    for name in ("jax-cuda13-plugin", "onnxruntime", "onnxruntime-gpu"):
        pypi.add(name, "1.32.0")
    pypi.add("nvidia-cudnn-cu13", "9.20")
    packages = resolved(card, env, "app", "--pypi-only")[1]
    assert {"jax-cuda13-plugin", "onnxruntime-gpu"} <= packages.keys() and not {
        "torch",
        "onnxruntime",
    } & packages.keys()


def test_rocm_jax_and_vllm_resolve(machine, env, index, pypi):
    machine.add_amd(0x7550, 120001)
    for version in ("10.1.0", "10.2.0"):
        index.add(
            "rocm",
            version,
            requires=[f'rocm-sdk-core=={version}; extra == "{e}"' for e in ("libraries", "device-gfx1201")],
        )
        index.add("rocm-sdk-core", version)
    pypi.add("rocm", "0.1.0")
    pypi.add("jax", "0.12.1", requires=['jax-rocm10-plugin==0.12.1; extra == "rocm10-device-gfx1201"'])
    pypi.add("jax-rocm10-plugin", "0.12.1", requires=["jax-rocm10-pjrt", "rocm"])
    index.add("jax-rocm10-pjrt", "0.12.1")
    packages = resolved(machine, env, "jax", "--python", "3.12", "--index-url", index.url)[1]
    assert packages["rocm"] == ("10.2.0", index.url) and packages["jax-rocm10-pjrt"][1] == index.url
    pypi.add("vllm", "0.36.0", requires=["torch"])
    pypi.add_pypis_torch("2.16.0+cu132")
    index.add("vllm", "0.35.0+rocm101", requires=["torch==2.14.0+gitabc"])
    index.add("torch", "2.14.0+gitabc")
    packages = resolved(machine, env, "vllm", "--index-url", index.url)[1]
    assert (packages["vllm"][0], packages["torch"], packages["rocm"][0]) == (
        "0.35.0+rocm101",
        ("2.14.0+gitabc", index.url),
        "10.1.0",
    )


def test_amds_substitute_is_named_before_any_download(machine, env, pypi, tmp_path):
    (tmp_path / "r.txt").write_text("onnxruntime-gpu\n")
    plan = machine.add_amd(0x7550, 120001).json("install", "--env", env, "--dry-run", "-r", tmp_path / "r.txt")
    assert "onnxruntime>=1.16" in plan["requirements"] and "migraphx" in plan["warnings"][0] and not pypi.requests


@pytest.fixture
def cpu(machine, index, pypi):
    index.add_torch("2.16.0+cpu")
    index.add_torch("2.14.0+cpu", "0.29.0", "2.11.0")
    pypi.add("server", "2", requires=["torch==2.14.0", "torchvision"])
    return ("--cpu", "--index-url", index.url)


def test_one_command_downloads_one_torch_and_a_second_run_needs_no_network(machine, env, cpu, index, pypi):
    machine.gpuenv("install", "--env", env, *cpu, "server")
    assert versions(env).items() >= {"torch": "2.14.0+cpu", "torchvision": "0.29.0+cpu", "server": "2"}.items()
    assert "torchaudio" not in versions(env) and not any("2.16.0" in path for path in index.requests)
    before, asked = files_of(env), len(pypi.requests + index.requests)
    again = machine.json("install", "--env", env)
    assert not again["changed"] and "server" in again["remembered"] and files_of(env) == before
    assert len(pypi.requests + index.requests) == asked
    pypi.add("server", "3", requires=["torch==2.16.0"])
    machine.gpuenv("install", "--env", env, "--upgrade", UV_NO_CACHE="1")
    assert versions(env).items() >= {"torch": "2.16.0+cpu", "torchvision": "0.29.2+cpu", "server": "3"}.items()


def test_adds_first_advice_installs_it(machine, env, cpu):
    machine.gpuenv("install", "--env", env, *cpu, "--torch", "2.16")
    advice = re.search("`gpuenv (install .*)`", machine.gpuenv("add", "--env", env, "server", status=2).stderr)[1]
    machine.gpuenv(*shlex.split(advice))
    assert versions(env).items() >= {"torch": "2.14.0+cpu", "server": "2"}.items()


@pytest.mark.parametrize(
    "pin", ["torch==2.16.0+cpu", "torch==2.16.0; sys_platform == 'linux'", "torch==1; os_name == 'nt'"]
)
def test_a_pin_that_the_installed_torch_meets_is_satisfied(machine, env, cpu, pin):
    machine.gpuenv("install", "--env", env, *cpu)
    assert "already" in machine.gpuenv("add", "--env", env, pin).stdout


def test_a_second_environment_downloads_nothing_again(machine, env, cpu, pypi, tmp_path):
    pypi.add("six", "1")
    for place in (env, tmp_path / "second"):
        pypi.requests.clear()
        machine.gpuenv("install", "--env", place, "--cpu", "--no-torch")
        machine.gpuenv("add", "--env", place, "six")
    assert not list((tmp_path / "uv-cache").glob("gpuenv-add")) and "six" in versions(tmp_path / "second")


def source_tree(folder, backend, requires=()):
    folder.mkdir()
    (folder / "backend.py").write_text(backend)
    (folder / "pyproject.toml").write_text(
        f'[build-system]\nrequires = {json.dumps(requires)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        '[project]\nname = "ext"\nversion = "1"\ndependencies = ["torch"]\n'
    )
    return folder


@pytest.mark.parametrize("requires", [[], ["torch"]])
def test_a_failed_build_ran_once_on_this_torch_and_shows_the_real_error(machine, env, cpu, pypi, tmp_path, requires):
    pypi.add_pypis_torch("2.17.0+cu134")
    source = source_tree(tmp_path / "ext", BACKEND.format(log=str(tmp_path / "runs")), requires)
    said = machine.gpuenv("install", "--env", env, *cpu, source, status=1, XDG_CACHE_HOME=str(tmp_path)).stderr
    assert "#error C++20" in said and "noise" in Path(said.split()[-1]).read_text() and not env.exists()
    assert (tmp_path / "runs").read_text() == "2.16.0+cpu None\n"


def test_a_packages_own_switches_name_only_its_targets():
    state = planned(host("sm_86", "sm_89", driver="595"), "six").state
    flash, llama = RECIPES.package["flash-attn"].variants[0], RECIPES.package["llama-cpp-python"].variants[1]
    assert own_variables(flash, state.compile_archs, {})["FLASH_ATTN_CUDA_ARCHS"] == "80"
    assert own_variables(llama, state.compile_archs, {"CMAKE_ARGS": "-DX=1"})["CMAKE_ARGS"].endswith(
        "=86-real;89-real -DX=1"
    )


@pytest.mark.downloads
def test_the_guard_reaches_isolated_builds(machine, env, cpu, pypi, tmp_path):
    machine.gpuenv("install", "--env", env, *cpu)
    uv_install(env / "bin/python", "--upgrade", "pip")
    pypi.add_pypis_torch("2.17.0+cu134")
    source = source_tree(tmp_path / "ext", BACKEND.format(log=str(tmp_path / "runs")), ["torch"])
    variables = os.environ | {"PIP_INDEX_URL": pypi.url, "UV_DEFAULT_INDEX": pypi.url, "UV_NO_CACHE": "1"}
    variables["PATH"] += f":{os.path.dirname(find_uv_bin())}"
    for command in ("pip install", "python -m pip install", "uv pip install"):
        assert activated(env, f"{command} {source}", env=variables).returncode and not (tmp_path / "runs").exists()
    run(env / "bin/pip", "install", "--no-build-isolation", source, env=variables)
    assert (tmp_path / "runs").read_text() == "2.16.0+cpu None\n"


def test_an_installed_jax_keeps_the_environment_on_its_cuda(card, env, pypi):
    plain_venv(env)
    uv_install(env / "bin/python", pypi.add("jax", "0.10.2"), pypi.add("jax-cuda12-plugin", "0.10.2"))
    assert "+cu12" in card.json("install", "--env", env, "--dry-run")["torch"]
    assert "cupy-cuda12x[ctk]>=14" in card.json("install", "--env", env, "--dry-run", "cupy")["requirements"]


def test_a_companion_that_moved_within_its_range_stays(card, env, pypi):
    plain_venv(env)
    pypi.add_pypis_torch("2.14.0+cu130")
    wheels = [
        pypi.add("torchvision", "0.29.2", requires=["torch>=2.14"]),
        pypi.add("vllm", "0.35.0", requires=["torch==2.14.0"]),
    ]
    uv_install(env / "bin/python", "--default-index", pypi.url, *wheels)
    assert "torchvision==0.29.2" in card.json("install", "--env", env, "--dry-run")["requirements"]
    lines = guard_lines(read_environment(env), RECIPES)
    assert {"torch===2.14.0", "torchvision>=0.29.0", "vllm==0.35.0"} <= set(lines)
