"""Child process: call cuInit. Prints its status, the library that was loaded, and why none could be."""

import ctypes
import os
import sys


def main(extra_folder: str) -> tuple[int | None, str, str]:
    ctypes.CDLL(None).alarm(900)  # Ends a hung probe even if gpuenv itself is killed first.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    errors = []
    for path in ("libcuda.so.1", f"{extra_folder}/libcuda.so.1"):
        try:
            status = ctypes.CDLL(path).cuInit(0)
        except (OSError, AttributeError) as error:
            errors.append(str(error))
            continue
        with open("/proc/self/maps", errors="replace") as maps:
            return status, next((line.split(maxsplit=5)[-1].strip() for line in maps if "/libcuda.so" in line), ""), ""
    return None, "", errors[0]


if __name__ == "__main__":
    print(ascii(main(sys.argv[1])))
