"""Child process: have the OpenCL driver build the kernel, and run it on each Intel GPU.

Its argument and its report are those of the other launch child, with `ids`, the PCI ids of each arch.
torch's own wheels install an OpenCL runtime for the CPU, which must never pass for a GPU.
"""

from __future__ import annotations

import array
import ctypes
import json
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_ulong, c_void_p
from pathlib import Path
from typing import Any

COUNT, BLOCK = 4099, 64  # Not a multiple, so that the bounds check runs too.
GPU, INTEL, NOT_FOUND = 4, 0x8086, (-1, -1001)
_VENDOR_ID, _NAME, _PCI_ID, _BUILD_LOG, _COPY_HOST = 0x1001, 0x102B, 0x4251, 0x1183, 1 << 5


class CallFailed(Exception):
    pass


def check(name: str, status: int) -> None:
    if status:
        raise CallFailed(f"{name} failed with {status}")


def create(library: ctypes.CDLL, name: str, *arguments: object) -> c_void_p:
    function, status = library[name], c_int()
    function.restype = c_void_p
    made = c_void_p(function(*arguments, byref(status)))
    check(name, status.value)
    return made


def listed(library: ctypes.CDLL, name: str, *arguments: object) -> list[c_void_p]:
    found, count = (c_void_p * 64)(), c_uint()
    status = library[name](*arguments, len(found), found, byref(count))
    if status in NOT_FOUND:
        return []
    check(name, status)
    return [c_void_p(item) for item in found[: count.value]]


def devices(library: ctypes.CDLL, kind: int) -> list[c_void_p]:
    platforms = listed(library, "clGetPlatformIDs")
    return [device for platform in platforms for device in listed(library, "clGetDeviceIDs", platform, c_ulong(kind))]


def info(library: ctypes.CDLL, device: c_void_p, what: int) -> bytes:
    answer = ctypes.create_string_buffer(256)
    library.clGetDeviceInfo(device, what, c_size_t(len(answer)), answer, None)
    return answer.raw


def launch(library: ctypes.CDLL, device: c_void_p, source: bytes) -> str:
    context = create(library, "clCreateContext", None, 1, byref(device), None, None)
    queue = create(library, "clCreateCommandQueue", context, device, c_ulong(0))
    program = create(library, "clCreateProgramWithSource", context, 1, byref(c_char_p(source)), None)
    if library.clBuildProgram(program, 1, byref(device), None, None, None):
        log = ctypes.create_string_buffer(1 << 16)
        library.clGetProgramBuildInfo(program, device, _BUILD_LOG, c_size_t(len(log)), log, None)
        raise CallFailed(f"the driver cannot build the kernel: {log.value.decode(errors='replace').strip()[:300]}")
    kernel, data, size = (
        create(library, "clCreateKernel", program, b"gpuenv_mix"),
        os.urandom(4 * COUNT),
        c_size_t(4 * COUNT),
    )
    buffers = [
        create(library, "clCreateBuffer", context, c_ulong(_COPY_HOST), size, content)
        for content in (data, os.urandom(len(data)))
    ]
    arguments: list[Any] = [*buffers, c_uint(COUNT)]
    for position, argument in enumerate(arguments):
        check(
            "clSetKernelArg",
            library.clSetKernelArg(kernel, position, c_size_t(ctypes.sizeof(argument)), byref(argument)),
        )
    threads, result = c_size_t(-(-COUNT // BLOCK) * BLOCK), ctypes.create_string_buffer(len(data))
    check(
        "clEnqueueNDRangeKernel",
        library.clEnqueueNDRangeKernel(queue, kernel, 1, None, byref(threads), None, 0, None, None),
    )
    check(
        "clEnqueueReadBuffer",
        library.clEnqueueReadBuffer(queue, buffers[1], 1, c_size_t(0), size, result, 0, None, None),
    )
    values, got = array.array("I", data), array.array("I", result.raw)
    wrong = sum(got[i] != ((value * 2654435761) ^ (values[-1 - i] + i)) & 0xFFFFFFFF for i, value in enumerate(values))
    return f"the kernel was launched, but {wrong} of {COUNT} results differ from the CPU's" if wrong else "passed"


def try_gpu(library: ctypes.CDLL, index: int, device: c_void_p, job: dict[str, Any]) -> dict[str, object]:
    pci_id = int.from_bytes(info(library, device, _PCI_ID)[:4], "little")
    known = (
        arch
        for arch, spans in job["ids"].items()
        for span in spans
        if int(span[:4], 16) <= pci_id <= int(span[-4:], 16)
    )
    arch, name = next(known, "unknown"), info(library, device, _NAME).partition(b"\0")[0].decode(errors="replace")
    try:
        result = launch(library, device, Path(job["code"][arch]).read_bytes()) if arch in job["code"] else "no-code"
    except CallFailed as failure:
        result = str(failure)
    return {"index": index, "name": name, "arch": arch, "result": result}


def main(job: dict[str, Any]) -> dict[str, object]:
    try:
        library = ctypes.CDLL(job["libraries"][0])
        gpus = [
            gpu
            for gpu in devices(library, GPU)
            if int.from_bytes(info(library, gpu, _VENDOR_ID)[:4], "little") == INTEL
        ]
    except (OSError, CallFailed) as error:
        return {"error": f"OpenCL does not start, so Intel's driver (intel-opencl-icd) is missing or broken: {error}"}
    return {"gpus": [try_gpu(library, index, gpu, job) for index, gpu in enumerate(gpus)]}


if __name__ == "__main__":
    print("\n" + json.dumps(main(json.loads(sys.argv[1]))))
