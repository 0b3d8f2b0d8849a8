"""Child process, in the environment's Python: import torch, and compare its GPU results with the CPU's.

Its argument is JSON: `companions` to import, `busy`, the messages of a card that others hold, and `gpus_file`, which
will list the archs to compute on. It prints JSON.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import sys
import time
from typing import Any


def compute(torch: Any, device: str) -> dict[str, Any]:
    generator = torch.Generator().manual_seed(torch.initial_seed())
    shapes = ((64, 96), (96, 32), (2, 3, 24, 24), (8, 3, 3, 3))
    left, right, images, weights = (torch.randn(*shape, generator=generator).to(device) for shape in shapes)
    weights.requires_grad_()
    features = torch.nn.functional.conv2d(images, weights)
    features.square().mean().backward()
    results = {"matmul": left @ right, "convolution": features, "backward pass": weights.grad}
    return {name: value.detach().cpu() for name, value in results.items()}


def wrong_operations(torch: Any, device: str) -> list[str]:
    wanted, got = compute(torch, "cpu"), compute(torch, device)
    # Loose enough for TF32, which convolutions use by default.
    return [name for name in wanted if not (got[name] - wanted[name]).abs().max() <= 0.02 * wanted[name].abs().max()]


def _wrong_unless_taken(torch: Any, device: str, busy: list[str]) -> list[str] | None:
    """What this device computes wrongly, or None for a card that others have filled or hold."""
    try:
        return wrong_operations(torch, device)
    except RuntimeError as error:
        if any(message in str(error) for message in busy):
            return None
        raise


def visible_gpus(torch: Any, gpus: list[str]) -> list[tuple[str, Any, str]]:
    """The visible GPUs, each with its device name, its properties and its arch."""
    if getattr(torch.version, "xpu", None):  # It lists only the GPUs that it has code for, and names no arch.
        return [(f"xpu:{n}", torch.xpu.get_device_properties(n), gpus[0]) for n in range(torch.xpu.device_count())]
    torch.cuda.init()
    found = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    if torch.version.hip:
        return [(f"cuda:{n}", gpu, gpu.gcnArchName.partition(":")[0]) for n, gpu in enumerate(found)]
    return [(f"cuda:{n}", gpu, f"sm_{gpu.major}{gpu.minor}") for n, gpu in enumerate(found)]


def compare_gpus(torch: Any, gpus: list[str], busy: list[str]) -> list[str]:
    visible, checked = visible_gpus(torch, gpus), []
    torch.seed()
    for index, (device, properties, arch) in enumerate(visible):
        if arch in gpus and (wrong := _wrong_unless_taken(torch, device, busy)) is not None:
            if wrong:
                raise RuntimeError(
                    f"on GPU {index} ({properties.name}) the {' and the '.join(wrong)} differ from the CPU's"
                )
            checked.append(f"GPU {index} ({properties.name})")
    if all(arch not in gpus for _, _, arch in visible):
        raise RuntimeError("torch sees no GPU that this environment is for")
    return checked


def await_gpus(file: str) -> list[str]:
    """The file appears once no other stage uses the cards."""
    # On Windows the id never changes, and gpuenv's job object ends this process instead.
    parent_id = int if os.name == "nt" else os.getppid
    parent = parent_id()
    while not os.path.exists(file) and parent_id() == parent:
        time.sleep(0.02)
    with open(file) as stream:
        return list(json.load(stream))


def main(job: dict[str, Any]) -> dict[str, object]:
    report: dict[str, object] = {}
    doing = "import torch"
    try:
        torch = importlib.import_module("torch")
        version = importlib.import_module("torch.version")
        built_for = [
            name for name, key in (("rocm", "hip"), ("cuda", "cuda"), ("xpu", "xpu")) if getattr(version, key, None)
        ]
        report.update({"version": str(version.__version__), "backend": [*built_for, "cpu"][0]})
        for name in job["companions"]:
            doing = f"import {name}"
            importlib.import_module(name)
        if gpus := await_gpus(job["gpus_file"]):
            doing = "computing on the GPU"
            report["checked"] = compare_gpus(torch, gpus, job["busy"])
    except Exception as error:
        report["error"] = f"{doing} failed: {(str(error).strip() or repr(error)).splitlines()[0]}"
    return report


if __name__ == "__main__":
    gc.disable()  # An import frees next to nothing, and spends a fifth of its time on looking.
    print("\n" + json.dumps(main(json.loads(sys.argv[1]))))
