/* A stand-in for NVML and for libcuda's enumeration. HANGS, CRASHES and STATUS=n choose a fault. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { const char *name; int sm, device, bus; } Gpu;
static const Gpu gpus[] = {GPUS};
static const unsigned count = sizeof gpus / sizeof *gpus;

static int start(void) {
#if defined HANGS
  if (fork() == 0) execlp("sleep", "sleep", getenv("GPUENV_TEST_SLEEP"), NULL);
  pause();
#elif defined CRASHES
  abort();
#elif defined STATUS
  return STATUS;
#endif
  return 0;
}

int nvmlInit_v2(void) { return start(); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, VERSION); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { return 3; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return 0; }
#ifndef FORBIDDEN /* The index of a card that is another user's. */
#define FORBIDDEN -1
#endif
int nvmlDeviceGetHandleByIndex_v2(unsigned i, const Gpu **out) { *out = gpus + i; return i == FORBIDDEN ? 4 : 0; }
int nvmlDeviceGetName(const Gpu *gpu, char *out, unsigned size) { snprintf(out, size, "%s", gpu->name); return 0; }
int nvmlDeviceGetCudaComputeCapability(const Gpu *gpu, int *major, int *minor) {
  *major = gpu->sm / 10, *minor = gpu->sm % 10;
  return 0;
}
int nvmlDeviceGetPciInfo_v3(const Gpu *gpu, char *out) {
  unsigned id = (unsigned)gpu->device << 16 | 0x10de;
  snprintf(out, 16, "0000:%02X:00.0", gpu->bus);
  memcpy(out + 28, &id, 4);
  return 0;
}

int cuInit(unsigned flags) { return start(); }
int cuDriverGetVersion(int *out) { *out = 12020; return 0; }
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *out, int i) { *out = i; return 0; }
int cuDeviceGetName(char *out, int size, int i) { return nvmlDeviceGetName(gpus + i, out, size); }
int cuDeviceGetPCIBusId(char *out, int size, int i) { snprintf(out, size, "0000:%02X:00.0", gpus[i].bus); return 0; }
int cuDeviceGetAttribute(int *out, int attribute, int i) {
  *out = attribute == 75 ? gpus[i].sm / 10 : gpus[i].sm % 10;
  return 0;
}
