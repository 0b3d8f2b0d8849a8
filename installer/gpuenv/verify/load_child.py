"""Child process, in the environment's Python: load a library, call it, and print the GPU runtime it got."""

import contextlib
import ctypes
import os
import random
import sys


def main(path: str, runtime: str) -> None:
    # Frameworks and most other extensions will have loaded the C++ library first.
    with contextlib.suppress(OSError):
        ctypes.CDLL("libstdc++.so.6")
    number = random.randrange(1 << 30)
    try:
        answer = ctypes.CDLL(path).gpuenv_echo(number)
    except OSError as error:
        sys.exit(str(error))
    if answer != number:
        sys.exit("its host code returned a wrong result")
    with open("/proc/self/maps", errors="replace") as maps:
        files = (line.split(maxsplit=5)[-1].strip() for line in maps)
        print(next((file for file in files if os.path.basename(file).startswith(f"{runtime}.")), ""))


if __name__ == "__main__":
    main(*sys.argv[1:])
