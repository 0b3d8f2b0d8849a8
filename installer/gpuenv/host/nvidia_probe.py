"""Child process: ask NVML, then libcuda, about the GPUs. Prints one Python literal per library.

It imports almost nothing, because every `gpuenv detect` pays for its start.
"""

import ctypes
import faulthandler
import os
import sys

NO_PERMISSION = 4


def loaded_file(path: str) -> str:
    """On Linux, the name of the file behind the link holds the library's version."""
    if not path.endswith(".so.1"):
        return path
    stem = os.path.basename(path).removesuffix(".1")
    with open("/proc/self/maps", errors="replace") as maps:
        return next((os.path.basename(line.strip()) for line in maps if f"/{stem}" in line), "")


def memory_of(library: ctypes.CDLL, handle: ctypes.c_void_p) -> dict[str, str]:
    sizes = (ctypes.c_ulonglong * 3)()
    known = hasattr(library, "nvmlDeviceGetMemoryInfo") and not library.nvmlDeviceGetMemoryInfo(handle, sizes)
    return {"memory_mb": str(sizes[0] >> 20)} if known else {}


def ask_nvml(library: ctypes.CDLL, answer: dict[str, object]) -> None:
    answer["status"] = library.nvmlInit_v2()
    if answer["status"]:
        return
    text, first, second = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    if not library.nvmlSystemGetDriverVersion(text, 80):
        answer["driver"] = text.value.decode(errors="replace")
    if not library.nvmlSystemGetCudaDriverVersion_v2(ctypes.byref(first)):
        answer["cuda"] = first.value
    count, gpus = ctypes.c_uint(), []
    answer["status"] = library.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        handle, gpu = ctypes.c_void_p(), {}
        if status := library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            if status != NO_PERMISSION:  # That card is another user's.
                answer["lost"] = status
            continue
        if not library.nvmlDeviceGetName(handle, text, 96):
            gpu["name"] = text.value.decode(errors="replace")
        if not library.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(first), ctypes.byref(second)):
            gpu["capability"] = f"{first.value}.{second.value}"
        gpu.update(memory_of(library, handle))
        if not library.nvmlDeviceGetPciInfo_v3(handle, text):
            gpu["address"] = text.value.decode(errors="replace")
            gpu["pci_id"] = text.raw[28:32][::-1].hex()
        gpus.append(gpu)
    answer["gpus"] = gpus


def ask_libcuda(library: ctypes.CDLL, answer: dict[str, object]) -> None:
    text, first, second = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    if not library.cuDriverGetVersion(ctypes.byref(first)):
        answer["cuda"] = first.value
    count, gpus = ctypes.c_int(), []
    answer["status"] = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count))
    for index in range(count.value):
        device, gpu = ctypes.c_int(), {}
        if library.cuDeviceGet(ctypes.byref(device), index):
            continue
        if not library.cuDeviceGetName(text, 256, device):
            gpu["name"] = text.value.decode(errors="replace")
        if not (
            library.cuDeviceGetAttribute(ctypes.byref(first), 75, device)
            or library.cuDeviceGetAttribute(ctypes.byref(second), 76, device)
        ):
            gpu["capability"] = f"{first.value}.{second.value}"
        if not library.cuDeviceGetPCIBusId(text, 256, device):
            gpu["address"] = text.value.decode(errors="replace")
        gpus.append(gpu)
    answer["gpus"] = gpus


def main(nvml_paths: str, cuda_paths: str) -> None:
    faulthandler.dump_traceback_later(15, exit=True)  # Ends a hung probe even if gpuenv itself is killed first.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    for name, paths, ask in (("NVML", nvml_paths, ask_nvml), ("libcuda", cuda_paths, ask_libcuda)):
        answer: dict[str, object] = {"library": name}
        for path in paths.split(os.pathsep):
            try:
                library = ctypes.CDLL(path)
                answer["file"] = loaded_file(path)
                ask(library, answer)
                break
            except (OSError, AttributeError):
                continue
        print(ascii(answer), flush=True)
        gpus = answer.get("gpus")
        if isinstance(gpus, list) and gpus and all("capability" in gpu for gpu in gpus):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
