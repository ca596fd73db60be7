// A stand-in for the CUDA driver, compiled against the real cuda.h. Its "device" pointers cannot be
// read from the host, as real ones cannot. DOUBLE_GPUS and DOUBLE_CUDA set what it reports.
#include <cuda.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "device.h"

struct CUstream_st {
  std::deque<std::function<void()>> queue;
};

static bool initialised;
static thread_local int gpu = -1;
static std::map<CUdeviceptr, std::vector<char>> allocations;
static std::vector<CUstream> streams;

static int setting(const char* name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}

char* backing_of(const void* device_pointer, size_t bytes) {
  auto address = (CUdeviceptr)device_pointer;
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  auto& [start, memory] = *--after;
  return address + bytes <= start + memory.size() ? memory.data() + (address - start) : nullptr;
}

bool enqueue(void* stream, std::function<void()> work) {
  for (CUstream known : streams)
    if (known == stream) return known->queue.push_back(work), true;
  return false;
}

int current_gpu() { return gpu; }

#define REQUIRE(condition, error) \
  if (!(condition)) return error
#define NEEDS_CONTEXT REQUIRE(gpu >= 0, CUDA_ERROR_INVALID_CONTEXT)

CUresult cuInit(unsigned flags) {
  REQUIRE(flags == 0, CUDA_ERROR_INVALID_VALUE);
  initialised = setting("DOUBLE_GPUS", 4) > 0;
  return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = setting("DOUBLE_CUDA", 13000);
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "the test double refused the call";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  REQUIRE(initialised, CUDA_ERROR_NOT_INITIALIZED);
  *count = setting("DOUBLE_GPUS", 4);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  REQUIRE(initialised, CUDA_ERROR_NOT_INITIALIZED);
  REQUIRE(ordinal >= 0 && ordinal < setting("DOUBLE_GPUS", 4), CUDA_ERROR_INVALID_DEVICE);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  snprintf(name, length, "Test double");
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = (CUcontext)(size_t)(device + 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  gpu = (int)(size_t)context - 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  NEEDS_CONTEXT;
  for (CUstream stream : streams)
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) continue;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  NEEDS_CONTEXT;
  *free = *total = 1 << 30;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  NEEDS_CONTEXT;
  REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
  *pointer = (CUdeviceptr)mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  allocations[*pointer].resize(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  NEEDS_CONTEXT;
  REQUIRE(backing_of((void*)to, bytes), CUDA_ERROR_INVALID_VALUE);
  memcpy(backing_of((void*)to, bytes), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  NEEDS_CONTEXT;
  REQUIRE(backing_of((void*)from, bytes), CUDA_ERROR_INVALID_VALUE);
  memcpy(to, backing_of((void*)from, bytes), bytes);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  NEEDS_CONTEXT;
  *stream = streams.emplace_back(new CUstream_st);
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  NEEDS_CONTEXT;
  if (stream->queue.empty()) return CUDA_SUCCESS;
  stream->queue.front()();
  stream->queue.pop_front();
  return CUDA_ERROR_NOT_READY;
}
