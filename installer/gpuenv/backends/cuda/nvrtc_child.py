"""Child process: compile with NVRTC. Arguments: the library, the source file, the target, the output file."""

import ctypes
import os
import sys
from pathlib import Path


def main(library: str, source: str, arch: str, output: str) -> int:
    # Windows' NVRTC finds the library of its built-in functions only on PATH.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(library), os.environ.get("PATH", "")])
    nvrtc = ctypes.CDLL(library)
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), Path(source).read_bytes(), b"kernel.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(f"--gpu-architecture={arch}".encode()))
    product = "ProgramLog" if status else "CUBIN"
    nvrtc[f"nvrtcGet{product}Size"](program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{product}"](program, buffer)
    if status:
        print(buffer.value.decode(errors="replace") or f"NVRTC error {status}", file=sys.stderr)
        return 1
    Path(output).write_bytes(buffer.raw)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
