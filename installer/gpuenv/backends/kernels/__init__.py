"""The test kernel, and the child that launches it. CUDA and HIP differ in little but names, and share them."""

from pathlib import Path

KERNELS = Path(__file__).parent
LAUNCH_ADVICE = {
    2: "The GPU's memory is full; end the programs that hold it",
    34: "A toolkit's stubs folder is on LD_LIBRARY_PATH; take it off",
    35: "The driver is too old for this build; run `gpuenv install` again",
    46: "The GPU is in exclusive mode and busy",
    209: "The code does not fit this GPU; run `gpuenv install` again",
    802: "The fabric manager is not running; start nvidia-fabricmanager",
    803: "The driver's libraries and kernel module differ; reboot",
    804: "A cuda-compat folder is on the library path, and this GPU does not support it; take it off",
}
"""The advice for each error number, which the two APIs share."""
NO_DEVICE = 100
