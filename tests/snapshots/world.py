"""The machines, indexes, files and environments that the table's commands meet."""

import json

from support.machines import GLIBC_FILE
from support.wheels import torch_files

LINUX = "manylinux_2_28_x86_64"
COMPILER_PARTS = ("nvcc", "crt", "nvvm", "cudart", "cccl")
LIBRARY_PARTS = ("nvrtc", "cublas", "curand", "cufft", "nvml")


def nvidia(driver, *cards):
    def make(machine):
        for card in cards:
            machine.add_nvidia(*card)
        machine.nvidia_driver(driver)

    return make


def amd(*cards):
    def make(machine):
        for card in cards:
            machine.add_amd(*card)

    return make


def intel(machine):
    machine.pci(0x8086, 0xE20B, "xe")
    machine.write("/dev/dri/renderD129")
    machine.write("/usr/lib64/libze_loader.so.1")
    machine.write("/usr/lib64/libze_intel_gpu.so.1.6.33578")


def both(*makers):
    return lambda machine: [make(machine) for make in makers]


def linux(glibc="2.36", gcc=12, libstdcxx="6.0.30"):
    def make(machine):
        machine.write(GLIBC_FILE, glibc)
        machine.write("/usr/bin/g++", f"#!/bin/sh\necho '#define __GNUC__ {gcc}'\necho '#define __GNUC_MINOR__ 2'\n")
        for library in machine.root.glob("usr/lib64/libstdc++*"):
            library.unlink()
        machine.write(f"/usr/lib64/libstdc++.so.{libstdcxx}")

    return make


K80, GTX_1080, V100 = ("Tesla K80", 0x102D, 37), ("GTX 1080", 0x1B80, 61), ("V100", 0x1DB4, 70)
T4, A100, H100 = ("Tesla T4", 0x1EB8, 75), ("A100", 0x20B2, 80), ("H100", 0x2330, 90)
RTX_4090, B200, RTX_5090 = ("RTX 4090", 0x2684, 89), ("B200", 0x2901, 100), ("RTX 5090", 0x2B85, 120)
RX_9070, RAPHAEL = (0x7550, 120001), (0x164E, 100306)

HOSTS = {
    "no-gpu": lambda machine: None,
    "k80-470": nvidia("470.256.02", K80),
    "gtx1080-580": nvidia("580.95.05", GTX_1080),
    "v100-580": nvidia("580.95.05", V100),
    "t4-470": nvidia("470.256.02", T4),
    "t4-595": nvidia("595.45.04", T4),
    "a100-535": nvidia("535.183.01", A100),
    "a100-h100-535": nvidia("535.183.01", A100, H100),
    "a100-glibc-2.17": both(nvidia("535.183.01", A100), linux("2.17", 4, "6.0.19")),
    "h100-570": nvidia("570.86.15", H100),
    "rtx4090-595": nvidia("595.45.04", RTX_4090),
    "rtx4090-gcc-16": both(nvidia("595.45.04", RTX_4090), linux("2.42", 16, "6.0.35")),
    "rtx4090-nouveau": lambda machine: machine.add_nvidia(*RTX_4090, driver="nouveau"),
    "b200-595": nvidia("595.45.04", B200),
    "rtx5090-570": nvidia("570.86.15", RTX_5090),
    "rtx5090-580": nvidia("580.95.05", RTX_5090),
    "gtx1080-rtx5090": nvidia("580.95.05", GTX_1080, RTX_5090),
    "rx9070": amd(RX_9070),
    "rx9070-and-igpu": amd(RAPHAEL, RX_9070),
    "rx6700": amd((0x73DF, 100301)),
    "rx580": amd((0x67DF, 80003)),
    "mi300x": amd((0x74A1, 90402)),
    "rx9070-wsl": lambda machine: machine.wsl(("AMD Radeon RX 9070 XT", 0x1002, 0x7550, "32.0.23017.1001")),
    "rtx4090-and-rx9070": both(nvidia("595.45.04", RTX_4090), amd(RX_9070)),
    "arc-b580": intel,
}


def _profile(name, arch, driver, **facts):
    gpu = {"vendor": "nvidia", "name": name, "arch": arch}
    host = {"schema": 1, "gpus": [gpu], "nvidia_driver": {"state": "fine", "version": driver}, "glibc": "2.34"}
    return json.dumps(host | facts)


FILES = {
    "a100.json": _profile("A100", "sm_80", "535.183.01"),
    "h100.json": _profile("H100", "sm_90", "580.95.05"),
    "gh200.json": _profile("GH200", "sm_90", "580.95.05", machine="aarch64"),
    "plain.txt": "# A comment.\nsix\ntorch>=2.9\ntorchvision\ncolorama; sys_platform == 'win32'\n",
    "freeze.txt": "torch==2.7.1\nnvidia-cuda-runtime-cu12==12.8.57\ntriton==3.3.1\nsix==1.17.0\n",
    "old-repo.txt": "--extra-index-url https://download.pytorch.org/whl/cu118\ntorch==2.1.2+cu118\nnumpy\n",
    "nested.txt": "-r plain.txt\n-c limits.txt\nnumpy\n",
    "limits.txt": "numpy<2\ntorch<2.15\n",
    "clash.txt": "server\ntrainer\n",
    "gpu.txt": "jax\nonnxruntime-gpu\n",
    "broken.txt": "torch=>2\n",
    "environment.yml": "channels: [pytorch, conda-forge]\ndependencies:\n- python=3.11\n- pytorch=2.5.1\n"
    "- pytorch-cuda=12.4\n- pip:\n  - six\n",
    "project/pyproject.toml": '[project]\nname = "demo"\nversion = "1"\nrequires-python = ">=3.11"\n'
    'dependencies = ["torch>=2.14", "six"]\n',
}

COMPANIONS = {
    "2.16.0": ("0.29.2", "2.11.1"),
    "2.15.0": ("0.29.2", "2.11.1"),
    "2.14.1": ("0.29.1", "2.11.0"),
    "2.14.0": ("0.29.0", "2.11.0"),
    "2.10.0": ("0.25.0", "2.10.0"),
}


def _extras(requirement, *extras):
    return [f'{requirement}; extra == "{extra}"' for extra in extras]


def fill_pypi(pypi):
    for name, version in (("pip", "26.0"), ("ninja", "1.13"), ("setuptools", "80.0"), ("einops", "0.8")):
        pypi.add(name, version)
    for name, version in (("six", "1.17.0"), ("numpy", "1.26.4"), ("numpy", "2.3.0"), ("rocm", "0.1.0")):
        pypi.add(name, version)
    for version in ("13.0.3", "13.2.2", "13.4.3"):
        pypi.add("cuda-toolkit", version, requires=_extras("ninja", *COMPILER_PARTS, *LIBRARY_PARTS))
    for label in ("2.10.0+cu128", "2.14.0+cu130", "2.14.1+cu130", "2.15.0+cu132", "2.16.0+cu132"):
        release = label.partition("+")[0]
        pypi.add_pypis_torch(label)
        pypi.add("torchvision", COMPANIONS[release][0], requires=["torch"])
        pypi.add("torchaudio", COMPANIONS[release][1], requires=["torch"])
    _add_gpu_packages(pypi)
    _add_applications(pypi)
    _add_tagged_wheels(pypi)


def _add_gpu_packages(pypi):
    pypi.add("vllm", "0.19.1", requires=["torch==2.10.0"], tag="cp38-abi3-manylinux_2_31_x86_64")
    pypi.add("vllm", "0.35.0", requires=["torch==2.14.0"], tag=f"cp38-abi3-{LINUX}")
    plugins = [f'jax-cuda{n}-plugin[with-cuda]==0.10.2; extra == "cuda{n}"' for n in (12, 13)]
    pypi.add("jax", "0.10.2", requires=["jaxlib==0.10.2", *plugins])
    pypi.add("jaxlib", "0.10.2")
    for n in (12, 13):
        pypi.add(f"jax-cuda{n}-plugin", "0.10.2", requires=_extras(f"nvidia-cudnn-cu{n}>=9.8", "with-cuda"))
        pypi.add(f"cupy-cuda{n}x", "14.3.0", requires=_extras("ninja", "ctk"))
        for version in ("9.1.0", "9.10.2", "9.20.0"):
            names = ("libcudnn.so.9", f"libcudart.so.{n}", f"libcublas.so.{n}")
            pypi.add(f"nvidia-cudnn-cu{n}", version, {f"nvidia/cudnn/lib/{name}": version for name in names})
    pypi.add("onnxruntime", "1.32.0")
    pypi.add("onnxruntime-gpu", "1.32.0", {"onnxruntime/__init__.py": ""})
    pypi.add("bitsandbytes", "0.50.2", {"bitsandbytes/libbitsandbytes_cuda132.so": ""}, ["torch"])
    pypi.add("torchao", "0.19.0")
    pypi.add_sdist("flash-attn", "2.8.3.post2")


def _add_applications(pypi):
    pypi.add("server", "2.0", requires=["torch==2.14.0", "torchvision"])
    pypi.add("trainer", "1.0", requires=["torch>=2.15"])
    pypi.add("app", "1.0", requires=["jax", "onnxruntime", "onnxruntime-gpu"])
    pypi.add("legacy", "1.0", requires=["numpy<2"])
    pypi.add("modern", "1.0")
    pypi.add("modern", "2.0", requires=["numpy>=2"])
    pypi.add("lagging", "1.0", requires=["torch"])
    pypi.add("lagging", "2.0", requires=["torch==2.14.1"])


def _add_tagged_wheels(pypi):
    for version, tag in (
        ("1.0", "cp312-cp312-manylinux_2_17_x86_64"),
        ("2.0", f"cp312-cp312-{LINUX}"),
        ("2.1", "cp312-cp312-manylinux_2_28_aarch64"),
        ("3.0", f"cp313-cp313-{LINUX}"),
        ("4.0", "cp312-cp312-manylinux_2_39_x86_64"),
        ("5.0", "cp312-cp312-win_amd64"),
    ):
        pypi.add("native", version, tag=tag)
    pypi.add("windows-only", "1.0", tag="cp312-cp312-win_amd64")
    pypi.add("picky", "1.0")
    pypi.add("picky", "2.0", python=">=3.13")


def fill_vendor(index):
    for label in ("2.16.0+cpu", "2.14.0+cpu", "2.16.0+cu132", "2.15.0+cu132", "2.14.1+cu130", "2.14.0+cu130"):
        index.add_torch(label, *COMPANIONS[label.partition("+")[0]])
    index.add_torch("2.16.0+xpu")
    index.add_torch("2.10.0+cu128", *COMPANIONS["2.10.0"])
    device = _extras("rocm[device-gfx1201]", "device-gfx1201")
    index.add("torch", "2.15.0+rocm10.2.0", torch_files("2.15.0+rocm10.2.0"), device)
    index.add("torchvision", "0.29.2+rocm10.2.0", requires=["torch", *device])
    index.add("torchaudio", "2.11.1+rocm10.2.0", requires=["torch"])
    index.add("rocm", "10.2.0", requires=_extras("rocm-sdk-core==10.2.0", "libraries", "devel", "device-gfx1201"))
    index.add("rocm-sdk-core", "10.2.0")
    for tag in (f"cp312-cp312-{LINUX}", "cp313-cp313-manylinux_2_28_aarch64"):
        index.add("flash-attn", "2.8.3+cu.13.0.torch.2.14", requires=["torch==2.14.*"], tag=tag)


def _torch(label, **options):
    return "torch", label, torch_files(label, **options)


def _jax(major=None, cudnn="9.20.0"):
    """The names and versions alone stand for wheels of the toy PyPI."""
    plugin = [(f"jax-cuda{major}-plugin", "0.10.2"), (f"nvidia-cudnn-cu{major}", cudnn)] if major else []
    return [("jax", "0.10.2"), ("jaxlib", "0.10.2"), *plugin]


CU130 = _torch("2.14.1+cu130")
ENVIRONMENTS = {
    "empty": [],
    "managed": [],
    "managed-cuda": [_torch("2.16.0+cpu")],
    "torch-cpu": [_torch("2.16.0+cpu")],
    "torch-cu130": [CU130],
    "torch-cu124": [_torch("2.5.1+cu124", archs="sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90")],
    "torch-rocm": [_torch("2.15.0+rocm10.2.0")],
    "torch-damaged": [("torch", "2.14.1", {"torch/__init__.py": ""})],
    "stale-torchvision": [CU130, ("torchvision", "0.25.0+cu128", None, ["torch==2.10.0"])],
    "server": [_torch("2.14.0+cu130"), ("torchvision", "0.29.0"), ("server", "2.0")],
    "vllm-cu13": [_torch("2.14.0+cu130"), ("vllm", "0.35.0")],
    "old-xformers": [CU130, ("xformers", "0.0.35", None)],
    "old-bitsandbytes": [CU130, ("bitsandbytes", "0.46.0", {"bitsandbytes/libbitsandbytes_cuda128.so": ""})],
    "numpy-2-torch-2.2": [_torch("2.2.2+cu121", archs="sm_80 sm_86"), ("numpy", "2.3.0")],
    "jax-cpu": _jax(),
    "jax-cuda12": _jax(12),
    "jax-cuda13": _jax(13),
    "jax-old-cudnn": _jax(12, "9.1.0"),
    "both-onnxruntimes": [("onnxruntime", "1.32.0"), ("onnxruntime-gpu", "1.32.0")],
    "cupy-cuda13": [("cupy-cuda13x", "14.3.0")],
    "ctranslate2": [("ctranslate2", "4.9.4", None)],
    "cudf-cu13": [("cudf-cu13", "26.6.0", None)],
}
"""What the user's own pip put into a venv."""

MANAGED = {
    "managed": ("no-gpu", "install --cpu --torch 2.16 --index-url VENDOR"),
    "managed-cuda": ("rtx4090-595", "fix --yes --pypi-only --no-launch"),
}
"""The environments that gpuenv then set up, each with the host and the command."""
