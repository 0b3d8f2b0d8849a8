// The kernel that proves an environment. Integer arithmetic, so that the CPU's result must match to the bit.
__kernel void gpuenv_mix(__global const uint *input, __global uint *output, uint count) {
  uint i = get_global_id(0);
  if (i < count) output[i] = (input[i] * 2654435761u) ^ (input[count - 1 - i] + i);
}
