"""Child process: run the kernel on each GPU through CUDA's driver API or HIP's module API.

Its argument is JSON: `backend`, `libraries` to try, and `code`, a file for each GPU arch. It prints JSON:
`error` and `status`, or `gpus`, each with `index`, `name`, `arch` and `result` (`passed`, `no-code` or a cause).
"""

from __future__ import annotations

import array
import ctypes
import json
import os
import re
import sys
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

COUNT, BLOCK = 4099, 256  # Not a multiple, so that the bounds check runs too.
_CUDA_NAMES = {
    "Malloc": "MemAlloc_v2",
    "MemcpyHtoD": "MemcpyHtoD_v2",
    "MemcpyDtoH": "MemcpyDtoH_v2",
    "GetDeviceCount": "DeviceGetCount",
    "ModuleLaunchKernel": "LaunchKernel",
    "DeviceSynchronize": "CtxSynchronize",
}


class CallFailed(Exception):
    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


class Driver:
    """The two APIs differ in little but their names; calls here use HIP's."""

    def __init__(self, library: ctypes.CDLL, cuda: bool) -> None:
        self.library, self.cuda = library, cuda

    def call(self, name: str, *arguments: object) -> None:
        symbol = f"cu{_CUDA_NAMES.get(name, name)}" if self.cuda else f"hip{name}"
        if status := self.library[symbol](*arguments):
            raise CallFailed(f"{symbol} failed with {self.error_name(status)} ({status})", status)

    def error_name(self, status: int) -> str:
        if self.cuda:
            text = ctypes.c_char_p()
            self.library.cuGetErrorName(status, byref(text))
            return (text.value or b"an unknown error").decode()
        self.library.hipGetErrorName.restype = ctypes.c_char_p
        return str(self.library.hipGetErrorName(status).decode())

    def arch(self, device: c_int) -> str:
        if self.cuda:
            major, minor = c_int(), c_int()
            self.call("DeviceGetAttribute", byref(major), 75, device)
            self.call("DeviceGetAttribute", byref(minor), 76, device)
            return f"sm_{major.value}{minor.value}"
        # The structure's layout changes between releases, but it always holds the target as text.
        properties = ctypes.create_string_buffer(1 << 14)
        current = hasattr(self.library, "hipGetDevicePropertiesR0600")
        self.call("GetDevicePropertiesR0600" if current else "GetDeviceProperties", properties, device)
        found = re.search(rb"gfx[0-9a-f]{3,4}", properties.raw[256:])
        return found[0].decode() if found else "unknown"

    def select(self, device: c_int) -> None:
        if self.cuda:
            context = c_void_p()
            self.call("DevicePrimaryCtxRetain", byref(context), device)
            self.call("CtxSetCurrent", context)
        else:
            self.call("SetDevice", device)


def expected(values: array.array[int]) -> list[int]:
    return [((value * 2654435761) ^ (values[-1 - i] + i)) & 0xFFFFFFFF for i, value in enumerate(values)]


def launch(driver: Driver, code: bytes) -> str:
    module, function, size = c_void_p(), c_void_p(), c_size_t(4 * COUNT)
    driver.call("ModuleLoadData", byref(module), code)
    driver.call("ModuleGetFunction", byref(function), module, b"gpuenv_mix")
    data, source, target, count = os.urandom(size.value), c_void_p(), c_void_p(), c_uint(COUNT)
    for buffer, content in ((source, data), (target, os.urandom(size.value))):
        driver.call("Malloc", byref(buffer), size)
        driver.call("MemcpyHtoD", buffer, content, size)
    arguments = (c_void_p * 3)(*map(ctypes.addressof, (source, target, count)))
    driver.call("ModuleLaunchKernel", function, -(-COUNT // BLOCK), 1, 1, BLOCK, 1, 1, 0, None, arguments, None)
    driver.call("DeviceSynchronize")
    result = ctypes.create_string_buffer(size.value)
    driver.call("MemcpyDtoH", result, target, size)
    pairs = zip(array.array("I", result.raw), expected(array.array("I", data)))  # noqa: B905 (Python 3.8)
    wrong = sum(got != wanted for got, wanted in pairs)
    return f"the kernel was launched, but {wrong} of {COUNT} results differ from the CPU's" if wrong else "passed"


def try_gpu(driver: Driver, index: int, code: dict[str, str]) -> dict[str, object]:
    report: dict[str, object] = {"index": index, "name": "GPU", "arch": "unknown"}
    device, name = c_int(), ctypes.create_string_buffer(256)
    try:
        driver.call("DeviceGet", byref(device), index)
        driver.call("DeviceGetName", name, len(name), device)
        arch = driver.arch(device)
        report.update({"name": name.value.decode(errors="replace"), "arch": arch, "result": "no-code"})
        if arch in code:
            driver.select(device)
            report["result"] = launch(driver, Path(code[arch]).read_bytes())
    except CallFailed as failure:
        report.update({"result": str(failure), "status": failure.status})
    return report


def main(job: dict[str, Any]) -> dict[str, object]:
    errors = []
    for path in job["libraries"]:
        try:
            driver = Driver(ctypes.CDLL(path), job["backend"] == "cuda")
            break
        except OSError as error:
            errors.append(str(error))
    else:
        return {"error": f"cannot load the driver library: {errors[0]}"}
    count = c_int()
    try:
        driver.call("Init", 0)
        driver.call("GetDeviceCount", byref(count))
    except CallFailed as failure:
        return {"error": str(failure), "status": failure.status}
    return {"gpus": [try_gpu(driver, index, job["code"]) for index in range(count.value)]}


if __name__ == "__main__":
    print("\n" + json.dumps(main(json.loads(sys.argv[1]))))
