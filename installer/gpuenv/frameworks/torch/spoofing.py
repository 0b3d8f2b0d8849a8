"""Make a CPU-only torch show a GPU."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from gpuenv.catalog.recipes import Recipes
from gpuenv.model import archs
from gpuenv.model.builds import Runtime
from gpuenv.model.host import Gpu
from gpuenv.versions import major_minor


@contextlib.contextmanager
def spoof(gpu: Gpu, count: int, runtime: Runtime, recipes: Recipes) -> Iterator[None]:
    """An installed torch is imported and patched until the block ends."""
    from unittest import mock

    if not sys.modules.get("torch") and ("torch" in sys.modules or not importlib.util.find_spec("torch")):
        yield
        return
    torch = importlib.import_module("torch")
    if runtime.backend == "xpu":
        with _showing_xpu(torch, gpu, count):
            yield
        return
    versions: dict[str, str | None] = {"hip": None, "cuda": major_minor(runtime.version)}
    if runtime.backend == "rocm":
        versions = {"hip": recipes.rocm[runtime.version].hip or runtime.version, "cuda": None}
    functions: dict[str, Any] = {name: _always(answer) for name, answer in _answers(gpu, count).items()}
    with (
        mock.patch.multiple(torch.version, create=True, hip=versions["hip"], cuda=versions["cuda"]),
        mock.patch.multiple(torch.cuda, create=True, **functions),
    ):
        yield


@contextlib.contextmanager
def _showing_xpu(torch: Any, gpu: Gpu, count: int) -> Iterator[None]:
    from unittest import mock

    properties = SimpleNamespace(name=gpu.name, total_memory=16 << 30, type="gpu")
    answers = {"is_available": True, "device_count": count, "current_device": 0, "get_device_name": gpu.name}
    answers |= {"get_device_properties": properties, "get_arch_list": [gpu.arch]}
    functions: dict[str, Any] = {name: _always(answer) for name, answer in answers.items()}
    with (
        mock.patch.multiple(torch.version, create=True, hip=None, cuda=None, xpu="spoofed"),
        mock.patch.object(torch, "xpu", getattr(torch, "xpu", SimpleNamespace()), create=True),
        mock.patch.multiple(torch.xpu, create=True, **functions),
    ):
        yield


def _answers(gpu: Gpu, count: int) -> dict[str, object]:
    arch, amd = gpu.arch or "", gpu.vendor == "amd"
    major, minor = archs.gfx_version(arch)[:2] if amd else divmod(archs.sm_number(arch), 10)
    properties = SimpleNamespace(
        name=gpu.name,
        major=major,
        minor=minor,
        gcnArchName=arch if amd else gpu.name,
        is_integrated=int(gpu.integrated),
        warp_size=64 if amd and major < 10 else 32,
        total_memory=16 << 30,
        multi_processor_count=64,
    )
    return {
        "is_available": True,
        "device_count": count,
        "current_device": 0,
        "get_device_name": gpu.name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "get_arch_list": [arch],
    }


def _always(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer
