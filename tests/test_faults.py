"""Each kind of fault: a healthy twin stays silent, the broken state is found, and it is cured or advised on."""

import os
import shutil

import pytest

from gpuenv.environment.bundles import InstalledBundle
from gpuenv.records import encode
from gpuenv.toolchain.binaries import library_targets
from support import consumers, rocm
from support.cases import Case
from support.machines import files_of
from support.tools import activated, check, from_conda_forge, from_pypi, run, site_of, uv_install, versions
from support.wheels import torch_files

pytestmark = pytest.mark.slow
CUDA_13, CUDA_12, ROCM = "2.16.0+cu132", "2.14.1+cu126", "2.15.0+rocm10.2.0"
PIP_NVCC = "cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.2.2"


@pytest.fixture
def case(machine, env, index, tmp_path):
    return Case(machine, env, index, tmp_path)


def nvidia(machine, sm=89, driver="595.45.04", *faults):
    return machine.add_nvidia("card", 0x2684, sm).nvidia_driver(driver, *faults)


def system_cuda(version):
    return str(from_conda_forge(f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cudart-dev"))


def amd_torch(case, *devices):
    rocm.fill_index(case.index)
    uv_install(
        case.env / "bin/python",
        "--no-cache",
        "--default-index",
        case.index.url,
        f"torch[{','.join(f'device-{d}' for d in devices)}]",
    )


@pytest.mark.downloads
def test_a_torch_for_the_other_vendor(case, pypi):
    case.install("nvidia-cublas", "13.0").install("mine", "1.0").torch(
        "2.15.0+cu132", requires=["nvidia-cublas"]
    ).is_silent()
    case.machine.add_amd(0x7550, 120001)
    rocm.fill_index(case.index)
    case.cures("torch-wrong-backend", "2.15.0+cu132")
    found = versions(case.env)
    assert found["torch"] == ROCM and "mine" in found and not {"nvidia-cublas", "torchvision"} & found.keys()


def test_a_cpu_torch_keeps_its_release_and_the_users_editable_install(case, pypi):
    case.machine.add_amd(0x164E, 100306)
    case.torch("2.13.0+cpu").install("mine", "1.0", {"mine.pth": "/src"}, ["torch"]).is_silent()
    nvidia(case.machine)
    case.index.add("torch", "2.13.0+cu130", torch_files("2.13.0+cu130"))
    case.cures("torch-wrong-backend")
    assert versions(case.env) == {"torch": "2.13.0+cu130", "mine": "1.0"}


def test_a_companion_for_another_torch(case, pypi):
    nvidia(case.machine)
    case.torch(CUDA_13).install("torchvision", "0.29.2", requires=["torch>=2.14"]).is_silent()
    pypi.add("torchvision", "0.29.2", requires=["torch>=2.14"])
    case.install("torchvision", "0.22.1", requires=["torch==2.7.1"]).cures("companion-mismatch", "torch==2.7.1")
    case.install("torchvision", "0.29.2", {"torchvision/version.py": "__version__ = '0.29.2+cpu'"}).cures(
        "companion-mismatch", "cpu build"
    )
    assert not (case.env / "etc/gpuenv/state.json").exists()


def test_a_companion_whose_binaries_do_not_fit(case):
    nvidia(case.machine)
    c10 = case.library("libc10.so", "void _ZN3c103nowEv(void) {}")
    case.torch(CUDA_13, {"torch/lib/libc10.so": c10})

    def kernels(symbol, runtime):
        needs = (c10, case.library(runtime))
        return case.install(
            "own-kernels",
            "2.8.3",
            {"flash.so": case.library("flash.so", f"void {symbol}(void); void f() {{ {symbol}(); }}", *needs)},
        )

    kernels("_ZN3c103nowEv", "libcudart.so.13").is_silent()
    kernels("_ZN3c104goneEv", "libcudart.so.13").advises("companion-mismatch", "_ZN3c104goneEv")
    kernels("_ZN3c103nowEv", "libcudart.so.12").advises("companion-mismatch", "libcudart.so.12")


@pytest.mark.parametrize("tags", ["enable", "disable"])
def test_shadowing_is_what_the_loader_says(case, tags):
    nvidia(case.machine)
    own, rival = case.library("own/libcudnn.so.9"), case.library("system/libcudnn.so.9", "int other;")
    user = case.library("libtorch_cuda.so", "", own, f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../../nvidia/cudnn/lib")
    case.install("nvidia-cudnn-cu13", "9", {"nvidia/cudnn/lib/libcudnn.so.9": own}).torch(
        CUDA_13, {"torch/lib/libtorch_cuda.so": user}
    )
    kept = f"/opt/slurm/lib:{case.machine.environ['LD_LIBRARY_PATH']}"
    case.is_silent(LD_LIBRARY_PATH=kept)
    shadowed = {"LD_LIBRARY_PATH": f"{rival.parent}:{kept}", "HOME": str(case.folder)}
    if tags == "disable":  # DT_RPATH beats the variable, so nothing is shadowed.
        case.is_silent(**shadowed)
        return
    (case.folder / ".bashrc").write_text(f"# mine\nexport LD_LIBRARY_PATH={rival.parent}:$LD_LIBRARY_PATH\n")
    case.cures("library-shadowed", "~/.bashrc:2", **shadowed)
    assert activated(case.env, "echo $LD_LIBRARY_PATH", env=os.environ | shadowed).stdout.strip() == kept


def test_link_stubs(case):
    stubs = nvidia(case.machine).write("/cuda/lib64/stubs/libcuda.so").parent
    path = {"LD_LIBRARY_PATH": f"{stubs}:{case.machine.environ['LD_LIBRARY_PATH']}"}
    case.is_silent(**path)
    (stubs / "libcuda.so.1").symlink_to("libcuda.so")
    case.cures("stub-library", **path)


@pytest.mark.parametrize(
    ("sm", "driver", "finding"), [(70, "580.95", "torch-no-code"), (89, "535.183", "driver-too-old")]
)
def test_a_build_that_the_card_or_the_driver_cannot_run(case, pypi, sm, driver, finding):
    nvidia(case.machine, sm, driver)
    files = torch_files(CUDA_12, "sm_70 sm_80 sm_86")
    case.install("torch", CUDA_12, files).is_silent()
    case.index.add("torch", CUDA_12, files)
    case.torch(CUDA_13).cures(finding)
    assert versions(case.env) == {"torch": CUDA_12}


@pytest.mark.downloads
def test_missing_device_wheels_packs_and_placeholders(case, pypi):
    amd_torch(case, "gfx1100")
    case.is_silent()
    case.machine.add_amd(0x7550, 120001)
    case.cures("torch-no-code", "amd-torch-device-gfx1201")
    (case.site / "torch/.kpack/torch_gfx1201.kpack").unlink()
    case.cures("torch-no-code", "torch_gfx1201.kpack")
    case.install("rocm", "0.1.0").cures("placeholder-package", "rocm 0.1.0")
    assert versions(case.env)["rocm"] == rocm.VERSION


@pytest.mark.downloads
def test_a_gcc_that_nvcc_rejects(case):
    nvidia(case.machine, 80, "535.183")
    toolkit, new = {"CUDA_HOME": system_cuda("12.6")}, case.folder / "new"
    case.is_silent(**toolkit)
    assert "host-compiler-unfit" in case.findings(NVCC_CCBIN="/gone/g++", **toolkit)
    new.mkdir()
    (new / "gcc").symlink_to(next(from_conda_forge("gxx_impl_linux-64=15").glob("bin/*-gnu-gcc")))
    broken = toolkit | {"PATH": f"{new}:{os.environ['PATH']}"}
    (case.folder / "k.cu").write_text("")
    script = '"$CUDA_HOME/bin/nvcc" -cubin k.cu'
    assert "unsupported GNU version" in run("sh", "-c", script, cwd=case.folder, env=os.environ | broken).output
    case.cures("host-compiler-unfit", "accepts gcc up to 13", **broken)
    assert activated(case.env, script, cwd=case.folder, env=os.environ | broken).returncode == 0


@pytest.mark.parametrize(
    ("sm", "torch", "finding"), [(120, None, "compiler-lacks-target"), (89, CUDA_13, "nvcc-mismatch")]
)
@pytest.mark.downloads
def test_an_nvcc_that_fits_neither_card_nor_torch(case, sm, torch, finding):
    nvidia(case.machine, sm)
    (case.torch(torch) if torch else case).is_silent()
    case.cures(finding, "12.6", CUDA_HOME=system_cuda("12.6"))
    assert ("torch" in versions(case.env)) == bool(torch) and "release 13.2" in activated(
        case.env, "nvcc --version"
    ).stdout


@pytest.mark.downloads
def test_triton_on_a_cuda_11_driver(case):
    nvidia(case.machine, 86, "470.82")
    case.torch("2.7.1+cu118").is_silent()
    case.install("triton", "3.3.1").cures("ptxas-unfit")


@pytest.mark.parametrize(
    ("fault", "finding", "advice"),
    [("STATUS=18", "nvidia-driver-mismatched", "Reboot"), ("CRASHES", "nvidia-driver-broken", "ubuntu-drivers")],
)
def test_a_broken_driver_stack(case, fault, finding, advice):
    case.machine.write("/etc/os-release", 'ID=pop\nID_LIKE="ubuntu debian"\n')
    nvidia(case.machine)
    case.torch(CUDA_13).is_silent()
    case.machine.nvidia_driver("595.45.04", fault)
    case.advises(finding, advice)


def test_nouveau(case):
    case.machine.add_nvidia("card", 0x2503, 86, "nouveau").write("/etc/os-release", "ID=arch\n")
    case.advises("nvidia-driver-absent", "pacman")


@pytest.mark.downloads
def test_wsl_plumbing(case, pypi):
    case.machine.wsl(("AMD Radeon RX 7900 XTX", 0x1002, 0x744C, "32.0.31007.5012"))
    case.is_silent()
    amd_torch(case, "gfx1100")
    case.cures("wsl-bridge", "librocdxg.so")
    case.machine.wsl(("AMD Radeon RX 7900 XTX", 0x1002, 0x744C, "32.0.12033.1030"))
    case.advises("wsl-old-driver", "Adrenalin")
    (case.machine.root / "dev/dxg").unlink()
    case.advises("wsl-no-gpu", "wsl --update")


@pytest.mark.downloads
def test_an_extension_for_another_gpu(case):
    nvidia(case.machine)
    (case.folder / "k.cu").write_text(consumers.CUDA_SOURCE)

    def built_with(code):
        check(
            f"{system_cuda('12.6')}/bin/nvcc",
            "-shared",
            "-Xcompiler",
            "-fPIC",
            f"-gencode={code}",
            "k.cu",
            "-o",
            "k.so",
            cwd=case.folder,
        )
        return case.install("my-ops", "1.0", {"my_ops.so": case.folder / "k.so"})

    built_with("arch=compute_86,code=sm_86").is_silent()
    built_with("arch=compute_75,code=compute_75").is_silent()
    built_with("arch=compute_90,code=sm_90").advises("extension-wrong-gpu", "--no-binary my-ops")


@pytest.mark.downloads
def test_a_pip_toolkit_that_is_partial_or_skewed(case):
    nvidia(case.machine)
    uv_install(case.env / "bin/python", PIP_NVCC)
    case.is_silent()
    case.cures("toolkit-partial", "lib64", CUDA_HOME=str(case.site / "nvidia/cu13"))
    uv_install(case.env / "bin/python", "nvidia-nvvm==13.0.88")
    case.cures("nvcc-parts-differ", "nvidia-nvvm 13.0.88")
    case.cures("toolkit-variable-wrong", CUDA_HOME="/gone")


@pytest.mark.downloads
def test_a_compiler_that_a_package_brings_for_itself_is_no_fault(case):
    nvidia(case.machine)
    uv_install(case.env / "bin/python", PIP_NVCC)
    assert "toolkit-partial" in case.install("apache-tvm-ffi", "0.1.16").findings()
    case.install("own-kernels", "1", requires=["cuda-toolkit[nvcc]"]).is_silent()


@pytest.mark.downloads
def test_a_core_only_sdk_with_a_consumer(case, pypi):
    case.machine.add_amd(0x7550, 120001)
    amd_torch(case, "gfx1201")
    case.is_silent()
    case.install("flydsl", "0.5.0").cures("toolkit-partial")


def test_distributions_that_overwrite_each_other(case, pypi):
    nvidia(case.machine)
    right = {"nvidia/__init__.py": "", "nvidia/cudnn/lib/libcudnn.so.9": "for 13"}
    case.install("nvidia-cudnn-cu13", "9.2", right).install("nvidia-nccl-cu13", "2", {"nvidia/__init__.py": ""})
    case.torch(CUDA_13, requires=["nvidia-cudnn-cu13==9.2"]).is_silent()
    pypi.add("nvidia-cudnn-cu13", "9.2", right)
    case.install("nvidia-cudnn-cu12", "9.1", {"nvidia/cudnn/lib/libcudnn.so.9": "for 12"}).cures("packages-overlap")
    assert (
        case.site / "nvidia/cudnn/lib/libcudnn.so.9"
    ).read_text() == "for 13" and "nvidia-cudnn-cu12" not in versions(case.env)
    case.install("nvidia-cudnn-cu13", "9.9", right).cures("torch-dependency")


def test_libraries_that_torch_has_lost(case, pypi):
    nvidia(case.machine)
    cudnn = {"nvidia/cudnn/lib/libcudnn.so.9": case.library("libcudnn.so.9")}
    pypi.add("nvidia-cudnn-cu13", "9.2", cudnn)
    case.torch(
        CUDA_13,
        {"torch/lib/libtorch_cuda.so": case.library("libtorch_cuda.so", "", *cudnn.values())},
        ["nvidia-cudnn-cu13==9.2"],
    )
    case.cures("torch-damaged", "finds no libcudnn.so.9")
    (case.site / "nvidia/cudnn/lib/libcudnn.so.9").unlink()
    case.cures("torch-damaged", "libcudnn.so.9 is missing")


def test_a_stale_home_is_no_fault_until_something_compiles_and_good_lists_stay(case):
    nvidia(case.machine)
    case.torch(CUDA_13).is_silent(CUDA_HOME="/gone")
    mine = {"TORCH_CUDA_ARCH_LIST": "8.0;8.9;12.0", "CUDAARCHS": "120"}
    case.cures("arch-list-wrong", "CUDAARCHS", **mine)
    assert activated(case.env, "echo $TORCH_CUDA_ARCH_LIST $CUDAARCHS").stdout == "8.0;8.9;12.0 89\n"


@pytest.mark.downloads
def test_condas_old_libstdcxx(case):
    shutil.rmtree(case.env)
    mamba = from_conda_forge("micromamba") / "bin/micromamba"
    check(
        mamba,
        "create",
        "-qy",
        "-r",
        case.folder / "mamba",
        "-p",
        case.env,
        "-c",
        "conda-forge",
        "python=3.10",
        "libstdcxx-ng=11",
        env=os.environ | {"HOME": str(case.folder)},
    )
    nvidia(case.machine)
    case.torch("2.14.1+cu130").is_silent()
    newer = next(from_conda_forge("gxx_impl_linux-64=15").glob("bin/*-gnu-g++"))
    (case.folder / "new.cpp").write_text("#include <iostream>\n")
    check(newer, "-shared", "-fPIC", "new.cpp", "-o", "new.so", cwd=case.folder)
    case.torch("2.14.1+cu130", {"torch/lib/libtorch_cuda.so": case.folder / "new.so"})
    load = (
        case.env / "bin/python",
        "-c",
        f"import ctypes; ctypes.CDLL('{case.env}/lib/libstdc++.so.6'); "
        f"ctypes.CDLL('{site_of(case.env)}/torch/lib/libtorch_cuda.so')",
    )
    assert "GLIBCXX_3.4.32' not found" in run(*load).stderr
    case.cures("libstdcxx-too-old", "GLIBCXX_3.4.32")
    check(*load)


@pytest.mark.downloads
def test_an_igpu_that_comes_first_and_masks_that_hide_everything(case, pypi):
    case.machine.add_amd(0x164E, 100306).add_amd(0x744C, 110000)
    amd_torch(case, "gfx1100")
    case.is_silent(HIP_VISIBLE_DEVICES="1")
    case.advises("mask-hides-gpus", "never widens", ROCR_VISIBLE_DEVICES="1", HIP_VISIBLE_DEVICES="1")
    case.advises("igpu-first", "never widens", HIP_VISIBLE_DEVICES="0")
    case.cures("igpu-first")


def test_no_access_to_the_device_nodes(case):
    case.machine.add_amd(0x7550, 120001)
    case.is_silent()
    (case.machine.root / "dev/kfd").chmod(0o060)
    case.advises("device-no-access", "log in again")
    (case.machine.root / "dev/kfd").unlink()
    case.advises("device-missing", "--device /dev/kfd")


@pytest.mark.downloads
def test_a_stray_rocm_misleads_the_real_tvm_ffi(case, tmp_path):
    nvidia(case.machine, 120, "580.95.05").write("/opt/rocm/lib/README")
    stray = {
        "ROCM_PATH": f"{case.machine.root}/opt/rocm",
        "PATH": f"{system_cuda('13.0')}/bin:{from_pypi('ninja')}/bin:{os.environ['PATH']}",
    }
    case.is_silent(**stray)
    uv_install(case.env / "bin/python", "apache-tvm-ffi==0.1.12")
    build = (case.env / "bin/python", "-B", "-c", consumers.TVM_FFI)
    assert "ROCm GPU architecture" in run(*build, cwd=tmp_path, env=os.environ | stray).stderr
    before = files_of(case.env)
    assert (
        "no terminal" in case.machine.gpuenv("fix", "--env", case.env, status=1, **stray).stderr
        and files_of(case.env) == before
    )
    case.cures("stray-toolkit", "apache-tvm-ffi 0.1.12", **stray)
    check(*build, cwd=tmp_path, env=os.environ | stray)
    assert library_targets(tmp_path / "kernel.so") == ("sm_120",) and not case.fix(**stray)["changed"]
    case.machine.gpuenv("undo", "--env", case.env)
    assert files_of(case.env) == before


def test_a_stale_override_goes_and_a_needed_one_stays(case, pypi):
    case.machine.add_amd(0x73DF, 100301)
    case.torch("2.10.0+rocm7.0").is_silent(HSA_OVERRIDE_GFX_VERSION="10.3.0")
    case.cures("hsa-override-stale", HSA_OVERRIDE_GFX_VERSION="11.0.1")
    assert activated(case.env, "echo $HSA_OVERRIDE_GFX_VERSION").stdout == "10.3.0\n"


@pytest.mark.downloads
def test_an_override_on_a_card_with_its_own_kernels(case, pypi):
    case.machine.add_amd(0x1586, 110501)
    amd_torch(case, "gfx1151")
    case.is_silent(HSA_OVERRIDE_GFX_VERSION="11.5.1")
    case.cures("hsa-override-stale", "gfx1151", HSA_OVERRIDE_GFX_VERSION="11.0.0")


def test_a_known_bad_kernel_and_firmware(case):
    case.machine.add_amd(0x1586, 110501)
    case.is_silent()
    case.machine.write("/proc/sys/kernel/osrelease", "6.14.0-generic\n")
    case.advises("known-bad", "6.18.4")
    case.machine.write("/proc/sys/kernel/osrelease", "6.18.9-generic\n")
    case.machine.write(
        "/var/lib/dpkg/status", "Package: linux-firmware\nStatus: install ok installed\nVersion: 20251125-1\n"
    )
    case.advises("known-bad", "20251125")


def test_fix_follows_a_changed_gpu(case):
    nvidia(case.machine)
    case.cures("arch-list-wrong", TORCH_CUDA_ARCH_LIST="7.5")
    case.machine.nvidia = [("new card", 120, 0x2B85, 1)]
    case.machine.nvidia_driver("610.43.02")
    assert "driver-changed" in case.machine.gpuenv("doctor", "--env", case.env, status=1).stdout
    case.cures("gpu-changed")
    assert activated(case.env, "echo $TORCH_CUDA_ARCH_LIST").stdout == "12.0\n"


def test_a_driver_that_never_answers(case):
    nvidia(case.machine, 89, "595.45.04", "HANGS")
    assert "dmesg" in case.findings()["nvidia-driver-hanging"]["remedy"]


def test_wsl_1_and_a_linux_driver_inside_wsl(case):
    nvidia(case.machine).wsl()
    case.is_silent()
    case.machine.write("/usr/lib/x86_64-linux-gnu/libcuda.so.595.45.04")  # As Docker passes Windows' own in.
    case.is_silent()
    case.machine.write("/usr/lib64/libcuda.so.550.54.15")
    case.advises("wsl-linux-driver", "libcuda.so.550.54.15")
    (case.machine.root / "dev/dxg").unlink()
    case.machine.write("/proc/version", "Linux version 4.4.0-19041-Microsoft")
    case.advises("wsl-1", "--set-version")


def test_a_radeon_that_kfd_does_not_list(case):
    case.machine.add_amd(0x7550, None)
    case.advises("amd-driver-absent", "kfd")


def test_a_gpu_that_is_unknown_or_that_no_build_serves(case):
    case.machine.add_amd(0x0001, None)
    assert "--arch" in case.findings()["gpu-unknown"]["remedy"]
    case.machine.add_amd(0x67DF, 80003)
    case.torch("2.16.0+cu132").advises("gpu-unsupported", "Vulkan")


def test_what_gpuenv_left_behind(case):
    nvidia(case.machine)
    stubs = case.machine.write("/cuda/stubs/libcuda.so.1").parent
    path = {"LD_LIBRARY_PATH": f"{stubs}:{case.machine.environ['LD_LIBRARY_PATH']}"}
    case.cures("stub-library", **path)
    assert [f["id"] for f in case.machine.json("doctor", "--env", case.env, **path)["findings"]] == [
        "activation-needed"
    ]
    (case.env / "bin/activate").write_text("# mine\n")
    case.cures("activation-damaged", "bin/activate")
    (folder := case.env / "etc/gpuenv/bundles/llama.cpp").mkdir(parents=True)
    (folder / "bundle.json").write_text(encode(InstalledBundle("app.tar", "0", "file:///x", ("sm_70",), ())))
    case.advises("bundle-wrong-gpu", f"gpuenv add --env {case.env} llama.cpp")
    (case.env / "etc/gpuenv/pending").mkdir()
    listed = case.machine.json("doctor", "--env", case.env)["findings"]
    assert ("change-interrupted", "info") in [(finding["id"], finding["severity"]) for finding in listed]


@pytest.mark.downloads
def test_an_nvcc_that_the_driver_cannot_run(case):
    nvidia(case.machine, 86, "470.82")
    assert "needs driver 525" in str(case.findings(CUDA_HOME=system_cuda("12.6"))["nvcc-too-new-for-driver"])


def test_a_packed_devel_sdk_and_a_system_rocm_of_another_release(case):
    case.machine.add_amd(0x7550, 120001).write("/opt/rocm/.info/version", "6.4.1\n")
    case.machine.write("/opt/rocm/bin/hipcc", "#!/bin/sh\n")
    case.install("rocm-sdk-core", "10.2.0").is_silent()
    assert "version 6.4.1" in str(case.findings(ROCM_PATH="/opt/rocm")["rocm-toolkit-mismatch"])
    case.install("rocm-sdk-devel", "10.2.0", {"rocm_sdk_devel/_devel.tar": ""})
    assert "still holds its archive" in str(case.findings()["devel-unexpanded"])


@pytest.mark.torch
@pytest.mark.parametrize(
    ("sm", "driver", "expected"),
    [
        (89, "595.45", []),
        (None, None, ["torch-wrong-backend"]),
        (70, "580.95", ["torch-no-code"]),
        (86, "470.82", ["driver-too-old", "ptxas-unfit"]),
    ],
)
@pytest.mark.downloads
def test_a_real_torch(case, sm, driver, expected):
    nvidia(case.machine, sm, driver) if sm else case.machine.add_amd(0x7550, 120001)
    uv_install(case.env / "bin/python", "torch", "torchvision", "torchaudio")
    assert list(case.findings()) == expected
