// A stand-in for the CUDA driver, compiled against the real cuda.h. Its "device" pointers cannot be
// read from the host, as real ones cannot. DOUBLE_GPUS, DOUBLE_CUDA, DOUBLE_FREE_MIB and
// DOUBLE_INTEGRATED set what it reports. DOUBLE_FAULT = empty-graph makes a graph's launch do nothing.
// With DOUBLE_PEER_MEMORY the kernel can pin an allocation until the first copy, as nvidia_peermem
// lets it. DOUBLE_GPU_DIRECT and DOUBLE_DMA_BUF are the attributes; no card takes its dma-buf.
// DOUBLE_PEER_ACCESS=0 offers no peer access. DOUBLE_PEER_FAULT spoils the copies that use it, into
// the GPU DOUBLE_FAULTY_GPU or else any: hang, block (inside the call), drop, drop-middle, stale (only
// the writer sees them), drop-half (the other half each time), crawl, crash or kill-agent.
// DOUBLE_STAGED_FAULT does the same to those that do not.
#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "device.h"

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUstream_st {
  std::deque<std::function<void()>> queue;
  CUgraph capture = nullptr;
};

static bool initialised;
static thread_local int gpu = -1;
static std::map<CUdeviceptr, std::span<char>> allocations;
static std::map<CUdeviceptr, int> owners;
static std::map<void*, size_t> pinned;
static std::set<std::pair<int, int>> peer_access;
// By the writing GPU and the address that it wrote to.
static std::map<std::pair<int, CUdeviceptr>, std::string> private_copies;
static bool hung;
static std::vector<CUstream> streams;
static std::set<void*> graphs, executables;
static thread_local bool capturing;

static int setting(const char* name, int otherwise) {
  return getenv(name) ? atoi(getenv(name)) : otherwise;
}

char* backing_of(const void* device_pointer, size_t bytes) {
  auto address = (CUdeviceptr)device_pointer;
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  auto& [start, memory] = *--after;
  if (setting("DOUBLE_PEER_MEMORY", 0)) mprotect((void*)start, memory.size(), PROT_NONE);
  return address + bytes <= start + memory.size() ? memory.data() + (address - start) : nullptr;
}

bool enqueue(void* stream, std::function<void()> work) {
  for (CUstream known : streams)
    if (known == stream) return known->capture ? known->capture->nodes.push_back(work) : known->queue.push_back(work), true;
  return false;
}

int current_gpu() { return gpu; }

#define REQUIRE(condition, error) \
  if (!(condition)) return error
#define NEEDS_CONTEXT REQUIRE(gpu >= 0, CUDA_ERROR_INVALID_CONTEXT)
// A thread that is capturing may not wait, allocate or copy.
#define NOT_IN_CAPTURE REQUIRE(!capturing, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)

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

CUresult cuDeviceGetPCIBusId(char* address, int length, CUdevice device) {
  REQUIRE(length >= 13, CUDA_ERROR_INVALID_VALUE);
  snprintf(address, length, "0000:%02X:00.0", 0xA0 + device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  *bytes = size_t(setting("DOUBLE_TOTAL_MIB", 16384)) << 20;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED) *value = setting("DOUBLE_INTEGRATED", 0);
  else if (attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) *value = setting("DOUBLE_DMA_BUF", 1);
  else if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) *value = setting("DOUBLE_GPU_DIRECT", 1);
  else return CUDA_ERROR_INVALID_VALUE;
  return CUDA_SUCCESS;
}

// For the stand-in for NVML: a bit for each GPU on which this process has a context.
unsigned double_contexts;

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  double_contexts |= 1u << device;
  *context = (CUcontext)(size_t)(device + 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  gpu = (int)(size_t)context - 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  NEEDS_CONTEXT;
  NOT_IN_CAPTURE;
  for (CUstream stream : streams)
    while (cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) continue;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  NEEDS_CONTEXT;
  *free = *total = size_t(setting("DOUBLE_FREE_MIB", 1024)) << 20;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  NEEDS_CONTEXT;
  NOT_IN_CAPTURE;
  REQUIRE(bytes > 0, CUDA_ERROR_INVALID_VALUE);
  void* backing = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(backing != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  // An old size of 0 maps the same pages again.
  *pointer = (CUdeviceptr)mremap(backing, 0, bytes, MREMAP_MAYMOVE);
  if (!setting("DOUBLE_PEER_MEMORY", 0)) mprotect((void*)*pointer, bytes, PROT_NONE);
  allocations[*pointer] = {(char*)backing, bytes};
  owners[*pointer] = gpu;
  return CUDA_SUCCESS;
}

CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr start, size_t bytes, CUmemRangeHandleType type,
                                       unsigned long long flags) {
  NEEDS_CONTEXT;
  REQUIRE(setting("DOUBLE_DMA_BUF", 1), CUDA_ERROR_NOT_SUPPORTED);
  REQUIRE(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(allocations.count(start) && bytes <= allocations[start].size(), CUDA_ERROR_INVALID_VALUE);
  REQUIRE(bytes % getpagesize() == 0, CUDA_ERROR_INVALID_VALUE);
  *(int*)handle = memfd_create("dma-buf", MFD_CLOEXEC);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  NEEDS_CONTEXT;
  NOT_IN_CAPTURE;
  REQUIRE(backing_of((void*)to, bytes), CUDA_ERROR_INVALID_VALUE);
  memcpy(backing_of((void*)to, bytes), from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  NEEDS_CONTEXT;
  NOT_IN_CAPTURE;
  REQUIRE(backing_of((void*)from, bytes), CUDA_ERROR_INVALID_VALUE);
  auto stale = private_copies.find({gpu, from});
  bool is_stale = stale != private_copies.end() && bytes <= stale->second.size();
  memcpy(to, is_stale ? stale->second.data() : backing_of((void*)from, bytes), bytes);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  NEEDS_CONTEXT;
  *stream = streams.emplace_back(new CUstream_st);
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  NEEDS_CONTEXT;
  NOT_IN_CAPTURE;
  if (hung) return usleep(1000), CUDA_ERROR_NOT_READY;
  if (stream->queue.empty()) return CUDA_SUCCESS;
  stream->queue.front()();
  stream->queue.pop_front();
  return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  NEEDS_CONTEXT;
  // The global mode would break NCCL's own threads.
  REQUIRE(stream && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  stream->capture = new CUgraph_st, capturing = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  REQUIRE(stream->capture, CUDA_ERROR_ILLEGAL_STATE);
  REQUIRE(capturing, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  graphs.insert(*graph = stream->capture);
  stream->capture = nullptr, capturing = false;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  REQUIRE(graphs.count(graph) && flags == 0, CUDA_ERROR_INVALID_VALUE);
  // Each holds memory of NCCL's, so old ones must not pile up.
  REQUIRE(graphs.size() == 1 && executables.empty(), CUDA_ERROR_OUT_OF_MEMORY);
  executables.insert(*executable = new CUgraphExec_st{*graph});
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  NEEDS_CONTEXT;
  NOT_IN_CAPTURE;
  REQUIRE(executables.count(executable), CUDA_ERROR_INVALID_VALUE);
  if (getenv("DOUBLE_FAULT") && getenv("DOUBLE_FAULT") == std::string("empty-graph")) return CUDA_SUCCESS;
  for (auto& node : executable->nodes) REQUIRE(enqueue(stream, node), CUDA_ERROR_INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  REQUIRE(executables.erase(executable), CUDA_ERROR_INVALID_VALUE);
  return delete executable, CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  REQUIRE(graphs.erase(graph), CUDA_ERROR_INVALID_VALUE);
  return delete graph, CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  REQUIRE(allocations.count(pointer), CUDA_ERROR_INVALID_VALUE);
  munmap((void*)pointer, allocations[pointer].size());
  munmap(allocations[pointer].data(), allocations[pointer].size());
  std::erase_if(private_copies, [=](auto& copy) { return copy.first.second == pointer; });
  return allocations.erase(pointer), CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  NEEDS_CONTEXT;
  REQUIRE(flags == CU_MEMHOSTALLOC_PORTABLE, CUDA_ERROR_INVALID_VALUE);
  return pinned[*pointer = malloc(bytes)] = bytes, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* pointer) {
  REQUIRE(pinned.erase(pointer), CUDA_ERROR_INVALID_VALUE);
  return free(pointer), CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  REQUIRE(stream->queue.empty() && std::erase(streams, stream), CUDA_ERROR_INVALID_VALUE);
  return delete stream, CUDA_SUCCESS;
}

static int gpu_of(CUcontext context) { return (int)(size_t)context - 1; }

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return *can = device != peer && setting("DOUBLE_PEER_ACCESS", 1), CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  NEEDS_CONTEXT;
  REQUIRE(flags == 0 && gpu_of(peer) != gpu, CUDA_ERROR_INVALID_VALUE);
  REQUIRE(setting("DOUBLE_PEER_ACCESS", 1), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  REQUIRE(peer_access.insert({gpu, gpu_of(peer)}).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  REQUIRE(peer_access.erase({gpu, gpu_of(peer)}), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  return CUDA_SUCCESS;
}

// Takes about as long as a link of DOUBLE_COPY_MB_S would, so that rates do not depend on the CPU.
static void copy_slowly(void* to, const void* from, size_t bytes, int slowdown = 1) {
  memcpy(to, from, bytes);
  if (int rate = setting("DOUBLE_COPY_MB_S", 0)) usleep(bytes * slowdown / rate);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  char* sink = backing_of((void*)to, bytes);
  REQUIRE(sink && bytes <= pinned[(void*)from] && owners[to] == gpu, CUDA_ERROR_INVALID_VALUE);
  return enqueue(stream, [=] { copy_slowly(sink, from, bytes); }) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  char* source = backing_of((void*)from, bytes);
  REQUIRE(source && bytes <= pinned[to] && owners[from] == gpu, CUDA_ERROR_INVALID_VALUE);
  return enqueue(stream, [=] { copy_slowly(to, source, bytes); }) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                           size_t bytes, CUstream stream) {
  char *sink = backing_of((void*)to, bytes), *source = backing_of((void*)from, bytes);
  int writer = gpu_of(from_context), target = gpu_of(to_context);
  REQUIRE(sink && source && owners[to] == target && owners[from] == writer, CUDA_ERROR_INVALID_VALUE);
  const char* named = getenv(peer_access.count({writer, target}) ? "DOUBLE_PEER_FAULT" : "DOUBLE_STAGED_FAULT");
  std::string fault = named && setting("DOUBLE_FAULTY_GPU", target) == target ? named : "";
  if (fault == "crash") abort();
  if (fault == "kill-agent") kill(getppid(), SIGKILL);
  while (fault == "block" || fault == "kill-agent") pause();
  bool is_queued = enqueue(stream, [=] {
    if (fault == "hang") hung = true;
    else if (fault == "stale") private_copies[{writer, to}] = {source, bytes};
    else if (fault == "drop-half") {
      static size_t copies;
      size_t start = copies++ % 2 * (bytes / 2);
      copy_slowly(sink + start, source + start, bytes - bytes / 2);
    } else if (fault == "drop-middle") {
      memcpy(sink, source, bytes / 2);
      memcpy(sink + bytes / 2 + 1, source + bytes / 2 + 1, bytes - bytes / 2 - 1);
    } else if (fault != "drop") copy_slowly(sink, source, bytes, fault == "crawl" ? 50 : 1);
  });
  return is_queued ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}
