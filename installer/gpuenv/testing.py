"""Present a chosen GPU to gpuenv and to a CPU-only torch, for tests on machines that have none.

Use `spoof_gpu` as a context manager, or load the `gpu_spoof` fixture with `pytest_plugins = ["gpuenv.testing"]`.
Nothing is emulated: code that routes by GPU can be tested, and no kernel can run.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from gpuenv.api.machine import recipes
from gpuenv.api.target_text import arch_of_model
from gpuenv.api.targets import is_set_by_a_scope
from gpuenv.backends import backend_named
from gpuenv.backends.protocol import Backend
from gpuenv.errors import Refusal
from gpuenv.frameworks import FRAMEWORK
from gpuenv.host.detect import SPOOFS
from gpuenv.model import archs
from gpuenv.model.activation import ACTIVE, ACTIVE_BACKEND
from gpuenv.model.builds import Runtime, Stack
from gpuenv.model.host import Gpu, Host
from gpuenv.model.needs import Needs
from gpuenv.model.vendors import VENDORS
from gpuenv.rules.evidence import BACKEND_VARIABLES
from gpuenv.solve.arch_flag import parse_archs

__all__ = ["spoof_gpu"]
# These would outrank the presented GPU.
_HIDDEN_VARIABLES = (ACTIVE, ACTIVE_BACKEND, *BACKEND_VARIABLES)


@contextlib.contextmanager
def spoof_gpu(
    gpu: str, *, name: str | None = None, count: int = 1, driver: str | None = None, torch: bool = True
) -> Iterator[Gpu]:
    """`gpu` is an arch or a model: `gfx1201`, `sm_86`, `RTX 4090`. `driver` is NVIDIA's; the default is a current one.

    An installed torch is imported and patched, unless `torch` is false.
    """
    card = _card(gpu, name)
    backend = backend_named(card.backend)
    host = backend.spoofed_host((card,) * count, driver, recipes())
    with contextlib.ExitStack() as stack:
        for variable in _HIDDEN_VARIABLES:
            if variable in os.environ and not is_set_by_a_scope(variable):
                stack.callback(os.environ.__setitem__, variable, os.environ.pop(variable))
        SPOOFS.append(host)
        stack.callback(SPOOFS.pop)
        if torch:
            stack.enter_context(FRAMEWORK.spoof(card, count, _runtime(backend, host), recipes()))
        yield card


def _card(text: str, name: str | None) -> Gpu:
    arch = arch_of_model(text, recipes())
    if arch:
        name = name or text
    else:
        listed = parse_archs(text, recipes()).names
        if len(listed) > 1:
            raise Refusal(f"{text!r} is more than one GPU", "Name one arch or model.")
        arch = archs.plain(listed[0])
    vendor, entry = next(vendor for vendor in VENDORS if vendor.backend == archs.backend_of(arch)), recipes().arch(arch)
    assert entry
    name = name or f"{vendor.title} {entry.cards or entry.generation}"
    return Gpu(vendor.name, name, arch, entry.integrated, sources={"arch": "a spoof"})


def _runtime(backend: Backend, host: Host) -> Runtime:
    """That of the build which would be installed on this machine."""
    builds, driver = FRAMEWORK.builds(backend.name, host.machine, recipes()), backend.drivers.of(host)
    needs = Needs(
        (host.gpus[0].arch or "",), host.machine, "", None, (driver,) if driver else (), native_compiler=False
    )
    return next((b for b in builds if not backend.misfits(Stack.of(b), needs, recipes())), builds[0]).runtime


if "pytest" in sys.modules:
    import pytest

    @pytest.fixture
    def gpu_spoof() -> Iterator[Callable[..., Gpu]]:
        """Call it as you would `spoof_gpu`; the GPU stays until the test ends."""
        with contextlib.ExitStack() as stack:
            yield lambda *arguments, **options: stack.enter_context(spoof_gpu(*arguments, **options))
