// The kernel that proves an environment. CUDA and HIP both compile it; NVRTC needs it free of headers.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

// Integer arithmetic, so that the CPU's result must match to the bit.
extern "C" __global__ void gpuenv_mix(const unsigned *input, unsigned *output, unsigned count) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) output[i] = (input[i] * 2654435761u) ^ (input[count - 1 - i] + i);
}
