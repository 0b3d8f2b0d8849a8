"""What any GPU needs under WSL."""

from gpuenv.host.wsl import WSL_LIBRARIES
from gpuenv.model.host import Wsl
from gpuenv.model.problem import Problem

RESTART_WSL = "then run `wsl --shutdown` there"


def wsl_problem(wsl: Wsl | None) -> Problem | None:
    """Why WSL passes no GPU to Linux, if it does not."""
    if not wsl:
        return None
    if wsl.version == 1:
        remedy = "In Windows, run `wsl --set-version DISTRIBUTION 2`."
        return Problem("wsl-1", "error", "WSL 1 passes no GPU to Linux", (f"{wsl.source} shows WSL 1",), remedy)
    present = {"/dev/dxg": wsl.dxg, f"{WSL_LIBRARIES}/libdxcore.so": wsl.dxcore}
    if all(present.values()):
        return None
    evidence = tuple(f"{name} is missing" for name, there in present.items() if not there)
    remedy = f"In Windows, run `wsl --update`, {RESTART_WSL}. In a container, pass /dev/dxg and mount /usr/lib/wsl."
    return Problem("wsl-no-gpu", "error", "WSL passes no GPU", evidence, remedy)
