"""Against PyPI itself: the answers that a plain resolver gets wrong, and the large installs."""

import json

import pytest
from packaging.requirements import Requirement

from gpuenv.environment.distributions import allows, name_of
from support.machines import statuses
from support.tools import check

pytestmark = pytest.mark.downloads


def nvidia(machine, sm, driver):
    return machine.add_nvidia("card", 0x2684, sm).nvidia_driver(driver)


@pytest.mark.parametrize(
    ("sm", "driver", "names", "right", "absent"),
    [
        (89, "595.45", "vllm", "vllm>=0.35 torch>=2.14", ""),
        (80, "535.183", "vllm", "vllm==0.19.1 torch==2.10.0", "nvidia-cudnn-cu13"),
        (89, "595.45", "sglang", "sglang>=0.5.23", ""),
        (89, "595.45", "cudf-cu13 torch==2.16.0", "cudf-cu13>=25", ""),
        (89, "595.45", "xformers", "xformers==0.0.35 torch==2.10.0", "mslk"),
        (89, "595.45", "xformers!=0.0.36", "xformers==0.0.35 torch==2.10.0", ""),
        (80, "535.183", "onnxruntime-gpu", "onnxruntime-gpu<1.27 nvidia-cublas-cu12", "torch"),
        (80, "535.183", "torch torchaudio torchcodec torchao", "torchaudio==2.10.0 torchcodec<0.11 torchao<0.17", ""),
        (89, "595.45", "tensorflow[and-cuda] torch", "torch==2.10.0 tensorflow>=2.20", "nvidia-cudnn-cu13"),
        (89, "595.45", "jax[cuda] torch", "torch==2.10.0 jax-cuda12-plugin", "nvidia-nccl-cu13"),
        (89, "595.45", "whisperx", "whisperx>=3.8", ""),
        (89, "595.45", "torch==2.5.1 transformers", "transformers<5.20", ""),
        (90, "535.183", "faster-whisper", "ctranslate2<4.5 nvidia-cudnn-cu12<9", "torch"),
        (89, "595.45", "tensorflow-gpu", "tensorflow>=2.20", "tensorflow-gpu"),
        (120, "580.95", "torch==2.6.0 xformers==0.0.29.post3 --nearest", "torch>=2.7 xformers>=0.0.30", ""),
        (89, "595.45", "torch==2.0.1 xformers==0.0.22", "torch==2.0.1 xformers==0.0.22", ""),
        (89, "595.45", "torch==2.0.0 xformers", "xformers==0.0.19", ""),  # It has no wheel for Python 3.11.
        (89, "595.45", "torch==1.12.1 xformers --nearest --python 3.10", "torch==1.13.1 xformers==0.0.16", ""),
        (
            89,
            "595.45",
            "torch==2.0.0 torchvision==0.15.0 xformers==0.0.18 --nearest --python 3.10",
            "torchvision==0.15.1 xformers==0.0.18",
            "",
        ),
        (
            120,
            "580.95",
            "torch==2.6.0 transformers==4.52.3 trl[vllm]==0.18.0 --nearest",
            "trl==0.18.0 transformers>=4.55,<5",
            "",
        ),
        (70, "580.95", "jax", "nvidia-cudnn-cu12<9.11", "torch"),
        (89, "595.45", "faster-whisper onnxruntime-gpu", "nvidia-cublas-cu12 onnxruntime-gpu>=1.28", "onnxruntime"),
        (
            89,
            "595.45",
            "torch==2.5.1 triton==3.1.0 nvidia-cuda-runtime-cu12==12.4.127",
            "triton==3.1.0 torch==2.5.1",
            "",
        ),
    ],
)
def test_the_answer_is_the_right_one(machine, env, sm, driver, names, right, absent):
    plan = nvidia(machine, sm, driver).json("install", "--env", env, "--pypi-only", "--resolve", *names.split())
    found = {package["name"]: package["version"] for package in plan["packages"]}
    assert [text for text in right.split() if not allows(Requirement(text), found[name_of(text)])] == []
    assert set(absent.split()).isdisjoint(found)
    # Wheels of both lines of CUDA would overwrite each other's libraries, and an older driver runs only the older.
    for library in ("cudnn", "nccl"):
        assert not {f"nvidia-{library}-cu12", f"nvidia-{library}-cu13"} <= found.keys()
    assert int(driver.partition(".")[0]) >= 580 or not any(name.endswith("-cu13") for name in found)


@pytest.mark.slow
def test_a_real_torch_is_installed_explained_and_locked(machine, env, tmp_path):
    nvidia(machine, 80, "535.183")
    stages = machine.stages("install", "--env", env, "torch", "--pypi-only", "--no-launch")
    assert statuses(stages) == "passed passed skipped passed"
    assert (
        check(env / "bin/python", "-c", "import torch; print(torch.ones(2).sum().item(), torch.version.cuda[:2])")
        == "2.0 12\n"
    )
    assert "CUDA 13 needs driver 580" in machine.gpuenv("why", "torch", "--env", env).stdout
    machine.gpuenv("lock", "--env", env, "-o", tmp_path / "pylock.toml")
    assert not machine.json("install", "-r", tmp_path / "pylock.toml", "--env", env, "--dry-run")["replace"]


def test_an_old_glibc_is_passed_on_and_named(machine, env, tmp_path):
    profile = {"gpus": [{"vendor": "nvidia", "name": "card", "arch": "sm_89"}], "glibc": "2.28"}
    (tmp_path / "host.json").write_text(json.dumps(profile))
    plan = machine.json("install", "--env", env, "--host", tmp_path / "host.json", "--pypi-only", "--resolve", "sglang")
    assert {"name": "sglang", "version": "0.5.10.post1"}.items() <= next(
        p for p in plan["packages"] if p["name"] == "sglang"
    ).items()
    assert any("glibc 2.34" in reason for reason in plan["reasons"])


def test_rocm_jax_is_never_the_cpu_build_in_disguise(machine, env):
    said = machine.add_amd(0x7550, 120001).gpuenv(
        "install", "--env", env, "--pypi-only", "--resolve", "jax[rocm10]", status=2
    )
    assert "--pypi-only" in said.stderr


@pytest.mark.torch
@pytest.mark.parametrize(
    ("sm", "driver", "names", "code"),
    [
        (89, "595.45", "vllm", "import vllm"),
        (80, "535.183", "jax cupy", "import jax, cupy; assert cupy.cuda.nvrtc.getVersion()[0] == 12"),
        (89, "595.45", "faster-whisper onnxruntime-gpu", "import ctranslate2, ctypes; ctypes.CDLL('libcublas.so.12')"),
        (89, "595.45", "xformers", "from xformers.ops import memory_efficient_attention"),
    ],
)
def test_it_installs_and_loads_without_activation(machine, env, sm, driver, names, code):
    nvidia(machine, sm, driver).gpuenv("install", "--env", env, "--pypi-only", "--no-launch", *names.split())
    check(env / "bin/python", "-c", code)
    assert "No errors or warnings" in machine.gpuenv("doctor", "--env", env).stdout
