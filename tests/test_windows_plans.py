"""Detecting a Windows machine from what its probes answer, and planning for it from any system."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuenv.catalog.consistency import check
from gpuenv.catalog.loader import load_recipes
from gpuenv.errors import Refusal
from gpuenv.host.detect import detect_host
from gpuenv.host.profile import profile_of, read_profiles
from gpuenv.host.system import System
from gpuenv.inputs.requirement_text import parse_requirement
from gpuenv.model.requested import RequirementSet
from gpuenv.model.wheel_target import WheelTarget
from gpuenv.workflows.planning import plan_install, refuse_if_blocked
from support.plans import RECIPES, host, situation
from support.wheels import torch_files

WINDOWS_TAG = "cp312-cp312-win_amd64"


def adapter(ids, name, driver="32.0.15.7602", service="vendors", problem=0):
    instance = "PCI\\VEN_{}&DEV_{}&REV_A1\\4&1".format(*ids.split(":"))
    return {"instance": instance, "name": name, "service": service, "driver": driver, "problem": problem}


def nvml(driver, name, capability, pci_id):
    card = {"name": name, "capability": capability, "address": "00000000:01:00.0", "pci_id": f"{pci_id}10de"}
    return [{"library": "NVML", "status": 0, "driver": driver, "gpus": [card]}]


def windows(*adapters, nvidia=(), hip=(), files=("amdhip64_6.dll", "amdhip64_7.dll")):
    answers = {"adapters_probe": adapters, "nvidia_probe": nvidia, "hip_probe": hip}

    class Windows(System):
        def platform(self):
            return "Windows", "x86_64"

        def names(self, folder):
            return files

        def library_folders(self):
            return [Path("System32")]

        def start_probe(self, script, *arguments, timeout):
            said = "\n".join(map(ascii, answers[script.stem]))
            outcome = SimpleNamespace(ok=True, timed_out=False, status=0, stdout=said)
            return contextlib.nullcontext(SimpleNamespace(wait=lambda: outcome))

    return detect_host(Windows({}), lambda: RECIPES)


def geforce(pci_id, capability, driver):
    return windows(adapter(f"10DE:{pci_id}", "GeForce"), nvidia=nvml(driver, "GeForce", capability, pci_id))


IGPU, RADEON = adapter("1002:164E", "AMD Radeon(TM) Graphics"), adapter("1002:7550", "AMD Radeon RX 9070 XT")
IN_HIP = [{"name": IGPU["name"], "arch": "gfx1036"}, {"name": RADEON["name"], "arch": "gfx1201"}]
RTX_5090, RX_9070 = geforce("2b85", "12.0", "617.14"), windows(IGPU, RADEON, hip=IN_HIP)


def situation_for(machine, *packages, **flags):
    wanted = RequirementSet(tuple(map(parse_requirement, packages)))
    facts = situation(host(), profiles=(machine,), wanted=wanted, **flags)
    return replace(facts, recipes=RECIPES.on("windows"))


def plan_for(machine, *packages, depth="offline", **flags):
    return plan_install(situation_for(machine, *packages, **flags), depth)


def refusal_of(machine, *packages, **flags):
    with pytest.raises(Refusal) as caught:
        plan_for(machine, *packages, **flags)
    return f"{caught.value.message}\n{caught.value.hint}"


def test_the_recipes_hold_on_every_platform_and_a_users_file_may_name_one(tmp_path):
    check(RECIPES)
    (tmp_path / "own.toml").write_text('platform = "windows"\n[package_set.build-tools]\nnames = ["cmake"]\n')
    recipes = load_recipes(tmp_path)
    assert (recipes.names("build-tools"), recipes.on("windows").names("build-tools")) == (("ninja",), ("cmake",))
    (tmp_path / "own.toml").write_text('platform = "macos"\n')
    with pytest.raises(Refusal, match="platform must be one of linux, windows"):
        load_recipes(tmp_path)


def test_only_cards_that_compute_are_gpus_and_a_profile_keeps_them(tmp_path):
    others = (
        adapter("8086:9A49", "Intel(R) Iris(R) Xe"),
        {**IGPU, "instance": "ROOT\\DISPLAY\\0000", "name": "Parsec"},
    )
    machine = windows(*others, adapter("10DE:2B85", "GeForce"), nvidia=nvml("617.14", "GeForce", "12.0", "2b85"))
    assert [(gpu.arch, gpu.usable) for gpu in machine.gpus] == [("sm_120", True)]
    (tmp_path / "host.json").write_text(json.dumps(profile_of(machine, {})))
    assert read_profiles(tmp_path / "host.json") == [machine]


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"name": "Carte vidéo de base Microsoft"}, "only Microsoft's basic driver"),
        ({"name": "3D", "driver": "", "service": ""}, "none is installed"),
        ({"name": "GeForce", "problem": 22}, "disabled in Device Manager"),
        ({"name": "GeForce", "problem": 43}, "code 43"),
    ],
)
def test_a_card_without_a_working_driver_is_refused_in_windows_words(facts, said):
    text = refusal_of(windows(adapter("10DE:2B85", **facts), nvidia=[{"library": "NVML", "status": 9}]))
    assert said in text and "restart Windows" in text and "kernel" not in text


def test_without_nvml_the_adapter_tells_the_card_and_the_driver():
    machine = windows(adapter("10DE:2503", "GeForce", driver="31.0.15.3758"))
    assert (machine.nvidia_driver.state, machine.nvidia_driver.version) == ("broken", "537.58")
    assert plan_for(machine).state.build == "2.14.1+cu126"


def test_hip_names_a_card_that_the_recipes_lack_and_its_age_is_told():
    machine = windows(adapter("1002:FFFF", "New"), hip=[{"name": "New", "arch": "gfx1200"}], files=["amdhip64_6.dll"])
    assert (machine.gpus[0].arch, machine.amd_driver.state) == ("gfx1200", "outdated")


@pytest.mark.parametrize(
    ("machine", "build", "compiler"),
    [
        (RTX_5090, "2.16.0+cu132", "nvidia-cuda-nvrtc==13.2.*"),
        (geforce("1b80", "6.1", "581.57"), "2.14.1+cu126", "nvidia-cuda-nvrtc-cu12==12.6.*"),
        (geforce("2503", "8.6", "527.56"), "2.7.1+cu118", "nvidia-cuda-nvrtc-cu11==11.8.*"),
        (RX_9070, "2.14.0+rocm10.2.0", None),
        (windows(adapter("8086:E20B", "Arc B580")), "2.16.0+xpu", None),
        (windows(adapter("8086:7D45", "Intel(R) Graphics")), "2.16.0+xpu", None),
    ],
)
def test_a_gpu_build_comes_from_its_vendor_and_no_host_compiler_with_it(machine, build, compiler):
    plan = plan_for(machine)
    assert plan.state.build == build and plan.packages.vendor[0].endswith(f"=={build}") and plan.packages.index
    assert plan.packages.pypi == (*filter(None, [compiler]), "pip") and not plan.conda_specs


def test_pypi_has_only_the_cpu_build():
    assert "not on PyPI" in refusal_of(RTX_5090, pypi_only=True)
    assert plan_for(RTX_5090, pypi_only=True, no_torch=True).state.toolchain.kind == "nvrtc"
    assert plan_for(RTX_5090, pypi_only=True, backend="cpu").packages.pypi[0] == "torch==2.16.0"


@pytest.mark.parametrize("pci_id", ["67DF", "687F", "74A1"])
def test_amd_cards_that_only_linux_serves_are_refused(pci_id):
    assert "on Windows" in refusal_of(windows(adapter(f"1002:{pci_id}", "Radeon")))


def test_the_integrated_radeon_is_hidden_unless_the_user_has_chosen():
    values = plan_for(RX_9070, environ={"HIP_PATH": "C:\\old"}).state.activation.values
    assert values["HIP_VISIBLE_DEVICES"] == "1" and values["HIP_PATH"].endswith("_rocm_sdk_core")
    assert plan_for(windows(IGPU, RADEON, hip=IN_HIP[::-1])).state.activation.values["HIP_VISIBLE_DEVICES"] == "0"
    theirs = plan_for(RX_9070, environ={"HIP_VISIBLE_DEVICES": "0"}).state.activation
    assert "HIP_VISIBLE_DEVICES" not in (*theirs.values, *theirs.clears) and not theirs.mask


@pytest.mark.parametrize(
    ("machine", "packages", "build", "triton"),
    [
        (RTX_5090, ["triton"], "2.14.1+cu132", "triton-windows>=3.8,<3.9"),
        (RTX_5090, ["triton-windows", "torch==2.8.0"], "2.8.0+cu129", "triton-windows>=3.4,<3.5"),
        (geforce("1e04", "7.5", "617.14"), ["triton"], "2.6.0+cu126", "triton-windows>=3.2,<3.3"),
    ],
)
def test_triton_is_paired_with_torch(machine, packages, build, triton):
    plan = plan_for(machine, *packages)
    assert (plan.state.build, str(plan.workload.roots[0]), plan.workload.excludes) == (build, triton, ("triton",))


@pytest.mark.parametrize("package", ["jax", "jax[cuda13]", "vllm", "tensorflow[and-cuda]", "flash-attn", "mamba-ssm"])
@pytest.mark.parametrize("machine", [RTX_5090, RX_9070])
def test_what_needs_linux_is_refused_with_the_way_there(machine, package):
    assert "wsl --install" in refusal_of(machine, package)


def test_the_cpu_can_be_asked_for_and_a_compiler_cannot():
    assert str(plan_for(RTX_5090, "jax[cpu]").workload.roots[0]) == "jax[cpu]"
    assert "Microsoft's compiler" in refusal_of(RX_9070, devel=True)


def test_markers_and_wheels_are_those_of_windows():
    roots = plan_for(RTX_5090, "a; sys_platform == 'win32'", "b; sys_platform == 'linux'", "c; os_name == 'nt'")
    assert [root.name for root in roots.workload.roots] == ["a", "c"]
    wheels = [f"a-1-cp312-cp312-{tag}.whl" for tag in ("manylinux_2_28_x86_64", "win_amd64", "win_arm64")]
    assert WheelTarget("3.12.3", "x86_64", "", "windows").best_wheel(wheels) == wheels[1]


def test_another_system_can_only_plan():
    facts = situation_for(RTX_5090)
    with pytest.raises(Refusal, match="profiles are of Windows, and this machine runs Linux"):
        refuse_if_blocked(plan_install(facts), facts, launching=False)
    with pytest.raises(Refusal, match="mix Linux and Windows"):
        plan_install(facts.intending(machines=(RTX_5090, host("sm_86", driver="580"))))


def list_build(index, torch, tag=WINDOWS_TAG, **companions):
    index.add("torch", torch, torch_files(torch), tag=tag)
    for name, version in companions.items():
        index.add(name, f"{version}+{torch.partition('+')[2]}", requires=["torch"], tag=tag)


@pytest.mark.parametrize("packages", [(), ("torch", "torchvision", "torchaudio")])
def test_the_index_decides_which_build_there_is(machine, pypi, index, tmp_path, packages):
    list_build(index, "2.16.0+cu132", "cp312-cp312-manylinux_2_28_x86_64", torchvision="0.29.2", torchaudio="2.11.1")
    list_build(index, "2.15.0+cu134")
    list_build(index, "2.14.1+cu130", torchvision="0.29.1", torchaudio="2.11.0.3")
    pypi.add("torch", "2.16.0", torch_files("2.16.0+cpu"), tag=WINDOWS_TAG)
    pypi.add("nvidia-cuda-nvrtc", "13.0.88", tag="py3-none-win_amd64")
    (tmp_path / "host.json").write_text(json.dumps(profile_of(RTX_5090, {})))
    flags = ("--host", tmp_path / "host.json", "--index-url", index.url, "--python", "3.12", "--env", tmp_path / "env")
    plan = json.loads(machine.gpuenv("install", *packages, *flags, "--resolve", "--json").stdout)
    versions = {package["name"]: package["version"] for package in plan["packages"]}
    assert (versions["torch"], versions["torchaudio"]) == ("2.14.1+cu130", "2.11.0.3+cu130")
    assert versions["nvidia-cuda-nvrtc"] == "13.0.88"


def test_an_index_with_nothing_for_windows_is_a_refusal_and_a_dry_run_asks_none(index):
    list_build(index, "2.16.0+cu132", "cp312-cp312-manylinux_2_28_x86_64")
    assert plan_for(RTX_5090, index_url=index.url).state.build == "2.16.0+cu132" and not index.requests
    assert "lists no such torch for Python 3.12.3 on Windows" in refusal_of(
        RTX_5090, index_url=index.url, depth="resolved"
    )
