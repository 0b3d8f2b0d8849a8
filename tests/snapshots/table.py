"""The commands whose output is recorded, by the name of their file.

A row is `HOST: COMMAND` or `HOST, ENVIRONMENT: COMMAND`, with the names of world.py. Commands that read an
index name the toy vendor's, VENDOR, or pass --pypi-only.
"""

from snapshots.world import HOSTS

MIRROR = "--index-url VENDOR"


def rows(text, *flags):
    return [" ".join((line.strip(), *flags)) for line in text.strip().splitlines()]


TABLE = {
    "hosts": [f"{host}: install --dry-run" for host in HOSTS],
    "flags": rows(
        """
        no-gpu: install --cpu
        no-gpu: install --cuda
        no-gpu: install --arch sm_86 --driver 535
        no-gpu: install --arch '7.5;9.0+PTX'
        no-gpu: install --arch gfx1100,gfx1201
        no-gpu: install --arch bmg
        no-gpu: install --arch sm_86,gfx1100
        no-gpu: install --arch sm_120 --driver 535
        no-gpu: install --arch sm_999
        no-gpu: install --host a100.json --host h100.json
        no-gpu: install --host gh200.json
        rtx4090-595: install --cpu
        rtx4090-595: install --rocm
        rtx4090-595: install --no-torch
        rtx4090-595: install --torch 2.9
        rtx4090-595: install --torch 9.9
        rtx4090-595: install --python 3.10
        rtx4090-595: install --python 3.14 --torch 2.5.1
        rtx4090-595: install --devel
        rtx4090-595: install --conda
        rtx4090-595: install --conda --conda-torch
        a100-535: install --pypi-only
        a100-535: install --no-torch
        rx9070: install --devel
        rx9070: install --no-torch
        rx9070: install --pypi-only
        rx9070: install --index-url VENDOR
        rtx4090-and-rx9070: install --rocm
        """,
        "--dry-run",
    ),
    "packages": rows(
        """
        rtx4090-595: install vllm
        a100-h100-535: install vllm --pypi-only
        rtx5090-570: install vllm
        rtx5090-580: install vllm
        mi300x: install vllm
        rtx4090-595: install vllm==0.11.0
        rtx4090-595: install sglang
        rtx4090-595: install six
        rtx4090-595: install JAX cupy
        rtx4090-595: install jax[cuda] cupy
        rtx4090-595: install jax[cpu]
        rtx4090-595: install 'jax>=0.7,!=0.7.*'
        rtx4090-595: install tensorflow jax
        v100-580: install jax cupy
        rx9070: install jax
        no-gpu: install jax onnxruntime-gpu
        b200-595: install onnxruntime-gpu
        rx9070: install onnxruntime-gpu faiss-gpu
        arc-b580: install bitsandbytes ctranslate2
        h100-570: install ctranslate2 cudf
        rtx4090-595: install flash-attn
        rtx4090-595: install flash-attn --build
        a100-535: install flash-attn --pypi-only
        rtx4090-595: install xformers torchcodec
        rtx4090-595: install llama-cpp-python
        rx9070: install llama-cpp-python
        rtx4090-595: install torch==2.5.1+cu121
        rtx4090-595: install torchvision==0.24.0
        rtx5090-580: install torch==2.5.1 --nearest
        """,
        "--dry-run",
    ),
    "refusals": rows(
        """
        a100-535: install cupy-cuda13x
        a100-535: install vllm==0.35.0
        a100-535: install torch==2.16.0+cu132
        a100-h100-535: install 'ctranslate2>=4.9'
        a100-glibc-2.17: install vllm==0.19.1
        t4-595: install flash-attn
        t4-470: install jax
        gtx1080-580: install vllm
        rtx5090-580: install torch==2.5.1
        rtx5090-580: install vllm==0.35.0
        rtx4090-595: install vllm==0.35.0 --python 3.10
        rtx4090-595: install tensorflow jax[cuda13]
        rtx4090-595: install cupy-cuda12x cupy-cuda13x
        rtx4090-595: install flash-attn --torch 2.16 --pypi-only
        rtx4090-595: install xformers==0.0.35 torch==2.14.0
        rtx4090-595: install 'torch>=2.14' 'torch<2.10'
        rtx4090-595: install vllm --no-torch
        rx9070: install sglang
        rx9070: install cudf
        rx9070: install torch==2.5.1+cu121
        arc-b580: install cupy
        no-gpu: install flash-attn
        """,
        "--dry-run",
    ),
    "files": rows(
        """
        rtx4090-595: install -r plain.txt
        rtx4090-595: install -r freeze.txt
        rx9070: install -r freeze.txt
        a100-535: install -r old-repo.txt
        rtx5090-580: install -r old-repo.txt
        rtx4090-595: install -r nested.txt
        rx9070: install -r gpu.txt
        rtx4090-595: install -r broken.txt
        rtx4090-595: install -r absent.txt
        rtx4090-595: install -r environment.yml
        rtx4090-595: install --project project
        """,
        "--dry-run",
    ),
    "resolved": rows(
        f"""
        no-gpu: install --cpu {MIRROR}
        rtx4090-595: install --pypi-only
        rx9070: install {MIRROR}
        arc-b580: install {MIRROR}
        rtx4090-595: install vllm --pypi-only
        a100-h100-535: install vllm --pypi-only
        rtx4090-595: install jax cupy --pypi-only
        v100-580: install jax --pypi-only
        rtx4090-595: install app --pypi-only
        rtx4090-595: install server {MIRROR}
        rtx4090-595: install lagging --pypi-only
        rtx4090-595: install torchao --pypi-only
        rtx4090-595: install flash-attn {MIRROR}
        rtx4090-595: install flash-attn --python 3.13 {MIRROR}
        rtx4090-595: install -r nested.txt --pypi-only
        rtx4090-595: install -r clash.txt --pypi-only
        a100-535: install trainer --pypi-only
        no-gpu: install legacy modern --cpu --no-torch --pypi-only
        no-gpu: install legacy modern==2.0 --cpu --no-torch --pypi-only
        no-gpu: install no-such-package --cpu --no-torch --pypi-only
        no-gpu: install six[nothing] --cpu --no-torch --pypi-only
        """,
        "--resolve",
    ),
    "tags": rows(
        """
        no-gpu: install native picky --cpu
        no-gpu: install native picky --cpu --python 3.13
        no-gpu: install native --cpu --python 3.11
        no-gpu: install windows-only --cpu
        no-gpu: install native --host gh200.json
        a100-glibc-2.17: install native --cpu
        rtx4090-gcc-16: install native --cpu
        """,
        "--no-torch --pypi-only --resolve",
    ),
    "existing": rows(
        """
        rtx4090-595, torch-cu130: install --dry-run
        rtx4090-595, torch-cu130: install --upgrade --dry-run
        rtx4090-595, torch-cpu: install --dry-run
        rx9070, torch-cu124: install --dry-run
        rtx4090-595, server: install --upgrade --dry-run
        rtx4090-595, jax-cuda12: install cupy --dry-run
        a100-535, jax-cuda13: install --dry-run
        rtx4090-595, torch-cu130: install vllm --pypi-only --resolve
        no-gpu, managed: install --dry-run
        no-gpu, managed: install server --resolve
        no-gpu, managed: add six --dry-run
        no-gpu, managed: add six trainer --resolve
        no-gpu, managed: add server --resolve
        no-gpu, managed: add torch==2.14.0 --dry-run
        no-gpu, managed: add no-such-package --resolve
        no-gpu, managed: add flash-attn --dry-run
        no-gpu, managed: add -r plain.txt --resolve
        rtx4090-595, managed-cuda: add jax --resolve
        rtx4090-595, managed-cuda: add tensorflow --dry-run
        rtx4090-595, managed-cuda: add vllm --resolve
        rtx4090-595, managed-cuda: add flash-attn --dry-run
        a100-535, managed-cuda: fix --quick --dry-run
        rtx4090-595, empty: add six --dry-run
        """
    ),
    "fix": rows(
        """
        rtx4090-595, torch-cu130: fix --quick
        rtx4090-595, torch-cpu: fix --quick
        rtx4090-595, torch-rocm: fix --quick
        rtx4090-595, torch-damaged: fix --quick
        a100-535, torch-cu130: fix --quick
        rtx5090-580, torch-cu124: fix --quick
        rx9070, torch-cu130: fix --quick
        rx580, torch-cu130: fix --quick
        rtx4090-595, stale-torchvision: fix --quick
        a100-535, vllm-cu13: fix --quick
        rtx5090-580, vllm-cu13: fix --quick
        rtx4090-595, old-xformers: fix --quick
        rtx4090-595, old-bitsandbytes: fix --quick
        a100-535, numpy-2-torch-2.2: fix --quick
        rtx4090-595, jax-cpu: fix --quick
        a100-535, jax-cuda13: fix --quick
        v100-580, jax-cuda12: fix --quick
        rtx4090-595, jax-old-cudnn: fix --quick
        rtx4090-595, both-onnxruntimes: fix --quick
        v100-580, cupy-cuda13: fix --quick
        a100-h100-535, ctranslate2: fix --quick
        rx9070, cudf-cu13: fix --quick
        """,
        "--dry-run",
    ),
    # With no terminal and no --yes, fix resolves its plan and applies nothing.
    "fix-resolved": rows(
        """
        rtx4090-595, jax-cpu: fix --quick
        a100-535, jax-cuda13: fix --quick
        a100-535, vllm-cu13: fix --quick
        rtx4090-595, old-bitsandbytes: fix --quick
        """,
        "--pypi-only",
    ),
}
