import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuenv.catalog.identify import arch_from_name, arch_from_pci_id
from gpuenv.errors import Refusal
from gpuenv.host.detect import detect_host
from gpuenv.host.profile import read_profiles
from support.machines import SimulatedSystem

OLD_SMI = """case "$1" in
*compute_cap*) printf 'Field "compute_cap" is not a valid field to query.\\n\\n'; exit 2 ;;
*) echo "NVIDIA RTX A1000, 00000000:01:00.0, [N/A], 470.82.01" ;;
esac"""


def test_nvml_gives_the_arch_of_a_card_that_no_table_knows(machine):
    host = machine.add_nvidia("NVIDIA Future", 0x7777, 122).nvidia_driver("620.70.06").detect()
    (gpu,) = host.gpus
    assert (gpu.arch, gpu.sources["arch"], gpu.pci_id, gpu.usable) == ("sm_122", "NVML", "7777", True)
    assert (host.nvidia_driver.version, host.nvidia_driver.state) == ("620.70.06", "fine")


def test_libcuda_answers_when_nvml_is_missing(machine):
    host = machine.add_nvidia("NVIDIA Future", 0x7777, 90).nvidia_driver("535.1", nvml=False).detect()
    assert (host.gpus[0].arch, host.gpus[0].sources["arch"], host.nvidia_driver.cuda) == ("sm_90", "libcuda", "12.2")


def test_old_nvidia_smi_is_asked_again_and_the_name_decides(machine):
    machine.program("nvidia-smi", OLD_SMI)
    host = machine.detect()
    assert (host.gpus[0].arch, host.gpus[0].sources["arch"]) == ("sm_86", "the name")
    assert host.nvidia_driver.version == "470.82.01"


@pytest.mark.parametrize(
    ("fault", "state"), [("STATUS=18", "mismatched"), ("STATUS=9", "broken"), ("CRASHES", "broken")]
)
def test_a_broken_driver_is_not_no_gpu(machine, fault, state):
    host = machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("580.65.06", fault).detect()
    assert host.nvidia_driver.state == state
    assert [(gpu.arch, gpu.usable, gpu.sources["arch"]) for gpu in host.gpus] == [("sm_89", True, "the PCI device id")]


@pytest.mark.slow
def test_a_hang_costs_one_deadline_and_leaves_no_child(machine):
    marker = f"600.{time.time_ns()}"
    machine.environ["GPUENV_TEST_SLEEP"] = marker
    machine.program("nvidia-smi", f"sleep {marker}")
    machine.add_nvidia("RTX 4090", 0x2684, 89).nvidia_driver("580.95.05", "HANGS").wsl()
    machine.program("powershell.exe", f"sleep {marker}")
    started = time.monotonic()
    host = machine.detect()
    assert time.monotonic() - started < 12
    assert (host.nvidia_driver.state, host.gpus[0].arch) == ("hanging", "sm_89")
    time.sleep(0.2)
    system = SimulatedSystem()
    assert not [path for path in Path("/proc").glob("[0-9]*") if marker in system.read(f"{path}/cmdline")]


@pytest.mark.parametrize("driver", ["nouveau", "vfio-pci", None])
def test_a_card_bound_elsewhere_is_listed_but_not_usable(machine, driver):
    host = machine.add_nvidia("RTX 3060", 0x2503, 86, driver).detect()
    assert (host.gpus[0].usable, host.gpus[0].kernel_driver, host.nvidia_driver.state) == (False, driver, "absent")


def test_amd_gpus_come_from_kfd_then_the_pci_id(machine):
    machine.add_amd(0x164E, 100306).add_amd(0x740F, 90010, pci_class=0x120000).add_amd(0x73DF, None)
    machine.pci(0x1002, 0xAB30, "snd_hda_intel", 0x040300)
    machine.kfd_node(vendor_id=0x10DE, simd_count=8, gfx_target_version=0)
    found = [(gpu.arch, gpu.integrated, gpu.sources["arch"]) for gpu in machine.detect().gpus]
    assert found == [
        ("gfx1036", True, "KFD topology"),
        ("gfx90a", False, "KFD topology"),
        ("gfx1031", False, "the PCI device id"),
    ]


def test_the_graphics_block_version_is_not_read_as_a_target_name(machine):
    address = machine.pci(0x1002, 0x0001, "amdgpu")
    for part, value in {"major": 11, "minor": 0, "revision": 3}.items():
        machine.write(f"/sys/bus/pci/devices/{address}/ip_discovery/die/0/GC/0/{part}", f"{value}\n")
    assert machine.detect().gpus[0].arch == "gfx1101"


def test_a_missing_device_node_is_reported(machine):
    machine.add_amd(0x7550, 120001)
    (machine.root / "dev/kfd").unlink()
    host = machine.detect()
    assert host.gpus[0].usable and host.amd_driver.state == "no-device"


def test_wsl_gpus_come_from_windows(machine):
    machine.wsl(
        ("NVIDIA GeForce RTX 4070", 0x10DE, 0x2786, "32.0.15.7602"),
        ("AMD Radeon(TM) Graphics", 0x1002, 0x13C0, "32.0.1.1"),
    )
    host = machine.detect()
    assert [(gpu.arch, gpu.integrated) for gpu in host.gpus] == [("sm_89", False), (None, True)]
    assert (host.wsl.version, host.nvidia_driver.version, host.nvidia_driver.state) == (2, "576.02", "broken")


def test_wsl_without_interop_falls_back_to_the_cpu_model(machine):
    machine.wsl().program("powershell.exe", "echo 'Exec format error' >&2; exit 126")
    machine.write("/proc/cpuinfo", "model name\t: AMD RYZEN AI MAX+ 395 w/ Radeon 8060S\n")
    host = machine.detect()
    assert host.gpus[0].arch == "gfx1151" and "Exec format error" in host.wsl.adapter_problem


def test_wsl_1_is_refused(machine):
    machine.write("/proc/version", "Linux version 4.4.0-19041-Microsoft (Microsoft@Microsoft.com)")
    assert "wsl --set-version" in machine.gpuenv("install", "--dry-run", status=2).stderr


def test_other_platforms_are_refused(recipes):
    system = SimulatedSystem()
    system.platform = lambda: ("Darwin", "arm64")
    with pytest.raises(Refusal, match="Darwin"):
        detect_host(system, lambda: recipes)


def test_toolkit_layouts(machine, tmp_path):
    machine.write("/opt/rocm/lib/README")
    machine.write("/opt/rocm-6.4.1/.info/version", "6.4.1-83\n")
    machine.write(
        "/usr/local/cuda-12.4/bin/nvcc", "#!/bin/sh\necho 'Cuda compilation tools, release 12.4, V12.4.131'\n"
    )
    site = tmp_path / "lib/python3.12/site-packages"
    for name in ("_rocm_sdk_core/x", "rocm_sdk_core-10.2.0.dist-info/x", "rocm_sdk_devel/_devel.tar", "nvidia/cu13/x"):
        (site / name).parent.mkdir(parents=True)
        (site / name).touch()
    assert [(toolkit.layout, toolkit.version) for toolkit in machine.detect(tmp_path).toolkits] == [
        *[("system", "12.4"), ("pip", None)],
        *[("stray", None), ("system", "6.4.1"), ("rocm-sdk-devel-unexpanded", None), ("rocm-sdk-core", "10.2.0")],
    ]


@pytest.mark.parametrize(
    ("name", "arch"),
    {
        "NVIDIA A10": "sm_86",
        "NVIDIA A100-SXM4-40GB": "sm_80",
        "NVIDIA RTX A1000 Laptop GPU": "sm_86",
        "NVIDIA A30": "sm_80",
        "NVIDIA RTX A3000": "sm_86",
        "Quadro RTX 6000": "sm_75",
        "NVIDIA RTX 6000 Ada Generation": "sm_89",
        "NVIDIA RTX PRO 6000 Blackwell": "sm_120",
        "NVIDIA GeForce RTX 2050": "sm_86",
        "NVIDIA GeForce RTX 3050 A Laptop GPU": "sm_89",
        "GeForce GTX TITAN X": "sm_52",
        "TITAN X (Pascal)": "sm_61",
        "Quadro P1000": "sm_61",
        "Tesla P100-PCIE-16GB": "sm_60",
        "NVIDIA A1000000": None,
    }.items(),
)
def test_names_match_by_whole_words(recipes, name, arch):
    assert arch_from_name(recipes.nvidia_arch, name) == arch


def test_a_single_pci_id_beats_its_block(recipes):
    assert [arch_from_pci_id(recipes.nvidia_arch, n) for n in (0x102D, 0x1023, 0xFFFF)] == ["sm_37", "sm_35", None]


def test_the_profile_replays_exactly_and_names_no_user(machine, tmp_path):
    machine.add_amd(0x7550, 120001).add_nvidia("NVIDIA A10", 0x2236, 86).nvidia_driver("470.82.01")
    (tmp_path / "host.json").write_text(machine.gpuenv("detect", "--json").stdout)
    assert read_profiles(tmp_path / "host.json") == [machine.detect()]
    machine.write("/scratch/someone/cuda/include/cuda_runtime.h")
    profile = machine.json("detect", USER="someone", CUDA_HOME=f"{machine.root}/scratch/someone/cuda")
    assert "/scratch/$USER/cuda" in profile["toolkits"][0]["path"] and "someone" not in json.dumps(profile)


PROFILES = [{"schema": 1, "gpus": [{"vendor": "nvidia", "name": "x", "arch": arch}]} for arch in ("sm_80", "sm_90")]


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.booleans(),
)
def test_profiles_read_the_same_however_they_were_saved(tmp_path_factory, encoding, newline, labelled):
    first, second = (json.dumps(profile, indent=2).splitlines() for profile in PROFILES)
    interleaved = [f"{task:2}: {line}" for pair in zip(first, second, strict=True) for task, line in enumerate(pair)]
    path = tmp_path_factory.mktemp("profiles") / "nodes.json"
    path.write_bytes(newline.join(interleaved if labelled else first + second).encode(encoding))
    assert [host.gpus[0].arch for host in read_profiles(path)] == ["sm_80", "sm_90"]


@given(
    st.binary(max_size=40)
    | st.sampled_from([b'{"gpus": 3}', b'{"schema": 9, "gpus": []}', b'{"gpus": [{}]}', b"[" * 9999])
)
def test_anything_else_is_refused(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("profiles") / "nodes.json"
    path.write_bytes(data)
    with pytest.raises(Refusal, match=r"nodes\.json"):
        read_profiles(path)
