"""Builds as users run them. Each returns a shell script that builds in the current folder and loads the result."""

import shlex

from support.tools import program

LOAD = "python -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1]).devices()'"
CUDA_SOURCE = """#include <cub/version.cuh>
#include <cuda_runtime.h>
__global__ void twice(float *x) { x[threadIdx.x] *= 2; }
extern "C" int devices() { int count; return cudaGetDeviceCount(&count); }
"""
HIP_SOURCE = """#include <hip/hip_runtime.h>
__global__ void root(float *x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }
extern "C" int devices() { int count; return hipGetDeviceCount(&count); }
"""
TVM_FFI = """
import tvm_ffi, tvm_ffi.cpp
source = '''
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
__global__ void fill(float *x) { x[0] = 1; }
void start() { fill<<<1, 1>>>(nullptr); }
'''
tvm_ffi.load_module(tvm_ffi.cpp.build_inline("kernel", cuda_sources=source, functions=["start"], build_directory="."))
"""
TORCH = """
from torch.utils.cpp_extension import load_inline
source = '''
#include <ATen/cuda/CUDAContext.h>
__global__ void fill(float *x) { x[0] = 1; }
int answer(bool launch) { if (launch) fill<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(nullptr); return 42; }
'''
declared = "#include <pybind11/pybind11.h>\\nint answer(bool);"
quick = dict(no_implicit_headers=True, with_pytorch_error_handling=False)
module = load_inline("kernel", declared, source, functions=["answer"], build_directory=".", **quick)
assert module.answer(False) == 42
"""


def python(code):
    return f"python -c {shlex.quote(code)}"


def cmake(folder, source_name, source, body, *flags, executable=None):
    folder.mkdir(exist_ok=True)
    (folder / source_name).write_text(source)
    (folder / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.21)\nproject(demo CXX)\n{body}\n")
    tool = shlex.quote(executable or program("cmake"))
    generator = f"-G Ninja -DCMAKE_MAKE_PROGRAM={shlex.quote(program('ninja'))}"
    return f"rm -rf out; {tool} {generator} -S . -B out {' '.join(flags)}; {tool} --build out; {LOAD} out/libkernel.so"


def cmake_cuda(folder, links="CUDA::cudart CUDA::cuda_driver", **options):
    body = f"""enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
add_library(kernel SHARED kernel.cu)
target_link_libraries(kernel {links})"""
    return cmake(folder, "kernel.cu", CUDA_SOURCE, body, **options)


def cmake_package(folder):
    """A source package whose library sets a run path of its own, as llama-cpp-python's do."""
    folder.mkdir()
    (folder / "kernel.cu").write_text(CUDA_SOURCE)
    (folder / "pyproject.toml").write_text("""[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "demo"
version = "1"
""")
    (folder / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.21)
project(demo CXX CUDA)
find_package(CUDAToolkit REQUIRED)
add_library(kernel SHARED kernel.cu)
target_link_libraries(kernel CUDA::cudart)
set_target_properties(kernel PROPERTIES CUDA_RUNTIME_LIBRARY Shared INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS kernel DESTINATION demo)
""")
    return folder
