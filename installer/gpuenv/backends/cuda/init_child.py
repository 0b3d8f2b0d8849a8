"""Child process: call cuInit. Prints its status, the library that was loaded, and why none could be."""

import ctypes
import faulthandler
import os
import sys


def loaded_file(path: str) -> str:
    """On Linux, the loader has chosen among its folders."""
    if not path.endswith(".so.1"):
        return path
    with open("/proc/self/maps", errors="replace") as maps:
        return next((line.split(maxsplit=5)[-1].strip() for line in maps if "/libcuda.so" in line), "")


def main(paths: list[str]) -> tuple[int | None, str, str]:
    faulthandler.dump_traceback_later(900, exit=True)  # Ends a hung probe even if gpuenv itself is killed first.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    errors = []
    for path in paths:
        try:
            status = ctypes.CDLL(path).cuInit(0)
        except (OSError, AttributeError) as error:
            errors.append(str(error))
            continue
        return status, loaded_file(path), ""
    return None, "", errors[0]


if __name__ == "__main__":
    print(ascii(main(sys.argv[1:])))
