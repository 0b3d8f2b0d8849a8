// Host and device code in one library. It uses the GPU runtime and the C++ library, as an extension does.
#include <iostream>
#include <stdexcept>
#include <string>

#include "kernel.cu"
#ifdef __HIP__
#define RUNTIME_VERSION hipRuntimeGetVersion
#else
#include <cuda_fp16.h>
#define RUNTIME_VERSION cudaRuntimeGetVersion
#endif

extern "C" int gpuenv_echo(int number) {
  int version = 0;
  (void)RUNTIME_VERSION(&version);
  try {
    throw std::runtime_error(std::to_string(number));
  } catch (const std::exception &error) {
    return std::stoi(error.what());
  }
}
