"""Install and repair GPU environments for pip and conda. docs/api.md describes the names below.

They load on first use, so that importing gpuenv costs a library next to nothing.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False  # Importing it from typing would cost more than all the rest.
if TYPE_CHECKING:
    from gpuenv.api.backend import current_target, resolve_backend
    from gpuenv.api.kernels import compile_kernel, register_compile_callback
    from gpuenv.api.machine import bundle_family, detect
    from gpuenv.api.targets import Target, set_target
    from gpuenv.errors import GpuenvError

__all__ = [
    "GpuenvError",
    "Target",
    "bundle_family",
    "compile_kernel",
    "current_target",
    "detect",
    "register_compile_callback",
    "resolve_backend",
    "set_target",
]
_MODULES = ("errors", "api.machine", "api.backend", "api.targets", "api.kernels")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gpuenv' has no attribute {name!r}")
        modules = (__import__(f"gpuenv.{module}", fromlist=[name]) for module in _MODULES)
        globals()[name] = next(getattr(module, name) for module in modules if hasattr(module, name))
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
