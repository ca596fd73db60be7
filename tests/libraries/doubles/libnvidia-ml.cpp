// A stand-in for NVML, compiled against the real nvml.h. It has the GPUs of the CUDA stand-in. Each
// DOUBLE_ variable below is one number for all the GPUs, or a list with one for each.
#include <dlfcn.h>
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

static const int FIRST_BUS = 0xA0;

static int index_of(nvmlDevice_t device) {
  size_t handle;
  memcpy(&handle, &device, sizeof handle);
  return handle - 1;
}

static long setting(const char* name, nvmlDevice_t device, long otherwise) {
  const char* text = getenv(name);
  if (!text) return otherwise;
  for (int gpu = 0; gpu < index_of(device) && strchr(text, ','); gpu++) text = strchr(text, ',') + 1;
  return strtol(text, nullptr, 0);
}

// A negative setting stands for a reading that the GPU does not support.
template <class Value>
static nvmlReturn_t report(Value* value, long reading) {
  *value = Value(reading);
  return reading < 0 ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlInit() { return getenv("DOUBLE_NO_NVML") ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* address, nvmlDevice_t* device) {
  unsigned bus;
  if (sscanf(address, "%*x:%x:00.0", &bus) != 1 || bus < FIRST_BUS) return NVML_ERROR_NOT_FOUND;
  size_t handle = bus - FIRST_BUS + 1;
  return memcpy(device, &handle, sizeof handle), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  // A virtual GPU reserves this much.
  memory->reserved = 3ull << 30;
  return report(&memory->used, setting("DOUBLE_USED_MIB", device, 500) << 20);
}

static unsigned own_contexts() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  return driver ? *(unsigned*)dlsym(driver, "double_contexts") : 0;
}

// The caller is listed once it has a context. DOUBLE_LATE_JOB names a file: a job starts on GPU 1
// when the caller has used GPUs 0 and 1, and the file keeps it running for later callers.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* list) {
  unsigned room = *count, first_pid = setting("DOUBLE_FIRST_PID", device, 1 << 30);
  *count = setting("DOUBLE_PROCESSES", device, 0) + (own_contexts() >> index_of(device) & 1);
  if (const char* job = getenv("DOUBLE_LATE_JOB"); job && index_of(device) == 1) {
    if (own_contexts() == 3) fclose(fopen(job, "w"));
    *count += access(job, F_OK) == 0;
  }
  if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned process = 0; process < *count; process++) list[process] = {first_pid + process, 1ull << 30, ~0u, ~0u};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return report(count, setting("DOUBLE_GPUS", {}, 4)); }

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  size_t handle = index + 1;
  return memcpy(device, &handle, sizeof handle), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t, char* name, unsigned length) {
  return snprintf(name, length, "Double"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* megahertz) {
  while (setting("DOUBLE_CLOCK_HANGS", device, 0)) pause();
  return report(megahertz, type == NVML_CLOCK_SM ? setting("DOUBLE_MHZ", device, 1980) : -1);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* reasons) {
  return report(reasons, setting("DOUBLE_CLOCK_REASONS", device, 0));
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return report(milliwatts, 1000 * setting("DOUBLE_WATTS", device, 700));
}

// As on a real GPU, the link is at first idle, at generation 1.
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  static int readings[64];
  return report(generation, readings[index_of(device)]++ ? setting("DOUBLE_PCIE_GENERATION", device, 5) : 1);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return report(width, setting("DOUBLE_PCIE_WIDTH", device, 16));
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t, unsigned* generation) { return report(generation, 5); }

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t, unsigned* width) { return report(width, 16); }

// The counter never starts at 0, and rises by DOUBLE_REPLAYS with each reading.
nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned* count) {
  static long totals[64];
  return report(count, 5000 + (totals[index_of(device)] += setting("DOUBLE_REPLAYS", device, 0)));
}

// With DOUBLE_NVSWITCH the links lead to a switch, and otherwise GPUs 0 and 1 are a pair, and so on.
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* state) {
  if (link >= 18) return NVML_ERROR_INVALID_ARGUMENT;
  return report(state, link < setting("DOUBLE_NVLINKS", device, 0) && !setting("DOUBLE_NVLINKS_ASLEEP", device, 0));
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned, nvmlIntNvLinkDeviceType_t* type) {
  bool is_switch = setting("DOUBLE_NVSWITCH", device, 0);
  return report(type, is_switch ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU);
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo(nvmlDevice_t device, unsigned, nvmlPciInfo_t* pci) {
  *pci = {};
  pci->bus = FIRST_BUS + (index_of(device) ^ 1);
  return NVML_SUCCESS;
}

// With DOUBLE_SPEED_BY_LINK the links have no common speed, and each must be asked.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* field) {
  if (count != 1) return NVML_ERROR_INVALID_ARGUMENT;
  bool by_link = setting("DOUBLE_SPEED_BY_LINK", device, 0), is_up = field->scopeId < setting("DOUBLE_NVLINKS", device, 0);
  long reading = -1;
  if (field->fieldId == (by_link ? NVML_FI_DEV_NVLINK_GET_SPEED : NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON)) reading = 26562;
  if (field->fieldId == NVML_FI_DEV_NVLINK_GET_STATE)
    reading = is_up ? NVML_NVLINK_STATE_ACTIVE + setting("DOUBLE_NVLINKS_ASLEEP", device, 0) : NVML_NVLINK_STATE_INACTIVE;
  field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
  field->nvmlReturn = report(&field->value.uiVal, reading);
  return NVML_SUCCESS;
}
