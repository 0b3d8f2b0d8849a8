"""Child process: ask the HIP runtime of AMD's display driver for its GPUs. Prints one Python literal for each."""

import ctypes
import os
import re
import sys


def main(path: str) -> None:
    for mask in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"):
        os.environ.pop(mask, None)
    hip, count = ctypes.CDLL(path), ctypes.c_int()
    if hip.hipInit(0) or hip.hipGetDeviceCount(ctypes.byref(count)):
        return
    for index in range(count.value):
        # The structure starts with the name, and holds the target further on.
        properties = ctypes.create_string_buffer(1 << 14)
        hip.hipGetDevicePropertiesR0600(properties, index)
        arch = re.search(rb"gfx[0-9a-f]{3,4}", properties.raw[256:])
        print(ascii({"name": properties.value.decode(errors="replace"), "arch": arch[0].decode() if arch else ""}))


if __name__ == "__main__":
    main(sys.argv[1])
