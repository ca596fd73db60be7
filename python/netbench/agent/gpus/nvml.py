"""The parts of NVIDIA's management library (NVML) that netbench reads. It changes nothing.

A reading that a GPU or driver does not support is None. A test checks the declarations
against `nvml.h`.
"""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_int, c_longlong, c_uint, c_ulonglong, c_void_p
from typing import Any

LIBRARY = "libnvidia-ml.so.1"
# These have the names that they have in nvml.h.
NVML_SUCCESS = 0
NVML_ERROR_INSUFFICIENT_SIZE = 7
NVML_NVLINK_MAX_LINKS = 36
NVML_NVLINK_DEVICE_TYPE_SWITCH = 2
NVML_NVLINK_STATE_SLEEP = 2
NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON = 90
NVML_FI_DEV_NVLINK_GET_SPEED = 164
NVML_FI_DEV_NVLINK_GET_STATE = 165
NVML_DEVICE_NAME_V2_BUFFER_SIZE = 96
NVML_CLOCK_SM = 1
nvmlClocksEventReasonGpuIdle = 0x1
nvmlClocksEventReasonApplicationsClocksSetting = 0x2
nvmlClocksEventReasonSwPowerCap = 0x4
nvmlClocksThrottleReasonHwSlowdown = 0x8
nvmlClocksEventReasonSwThermalSlowdown = 0x20
nvmlClocksThrottleReasonHwThermalSlowdown = 0x40
nvmlClocksThrottleReasonHwPowerBrakeSlowdown = 0x80

MAX_PROCESSES = 1024


class nvmlProcessInfo_t(ctypes.Structure):
    _fields_ = (
        ("pid", c_uint),
        ("usedGpuMemory", c_ulonglong),
        ("gpuInstanceId", c_uint),
        ("computeInstanceId", c_uint),
    )


class nvmlMemory_v2_t(ctypes.Structure):
    _fields_ = (
        ("version", c_uint),
        *((name, c_ulonglong) for name in ("total", "reserved", "free", "used")),
    )


nvmlMemory_v2 = ctypes.sizeof(nvmlMemory_v2_t) | 2 << 24


class nvmlPciInfo_t(ctypes.Structure):
    _fields_ = (
        ("busIdLegacy", c_char * 16),
        *((name, c_uint) for name in ("domain", "bus", "device", "pciDeviceId", "pciSubSystemId")),
        ("busId", c_char * 32),
    )


class nvmlFieldValue_t(ctypes.Structure):
    _fields_ = (
        ("fieldId", c_uint),
        ("scopeId", c_uint),
        ("timestamp", c_longlong),
        ("latencyUsec", c_longlong),
        ("valueType", c_uint),
        ("nvmlReturn", c_uint),
        # A union. It starts as 0, so a narrower member reads correctly on a little-endian CPU.
        ("value", c_ulonglong),
    )


#: The parameters of each function. The last is its result.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "nvmlInit_v2": (),
    "nvmlDeviceGetHandleByPciBusId_v2": (c_char_p, POINTER(c_void_p)),
    "nvmlDeviceGetCount_v2": (POINTER(c_uint),),
    "nvmlDeviceGetHandleByIndex_v2": (c_uint, POINTER(c_void_p)),
    "nvmlDeviceGetName": (c_void_p, c_char_p, c_uint),
    "nvmlDeviceGetClockInfo": (c_void_p, c_uint, POINTER(c_uint)),
    "nvmlDeviceGetCurrentClocksEventReasons": (c_void_p, POINTER(c_ulonglong)),
    "nvmlDeviceGetCurrentClocksThrottleReasons": (c_void_p, POINTER(c_ulonglong)),
    "nvmlDeviceGetEnforcedPowerLimit": (c_void_p, POINTER(c_uint)),
    "nvmlDeviceGetMemoryInfo_v2": (c_void_p, POINTER(nvmlMemory_v2_t)),
    "nvmlDeviceGetComputeRunningProcesses_v3": (c_void_p, POINTER(c_uint), c_void_p),
    "nvmlDeviceGetCurrPcieLinkGeneration": (c_void_p, POINTER(c_uint)),
    "nvmlDeviceGetCurrPcieLinkWidth": (c_void_p, POINTER(c_uint)),
    "nvmlDeviceGetMaxPcieLinkGeneration": (c_void_p, POINTER(c_uint)),
    "nvmlDeviceGetMaxPcieLinkWidth": (c_void_p, POINTER(c_uint)),
    "nvmlDeviceGetPcieReplayCounter": (c_void_p, POINTER(c_uint)),
    "nvmlDeviceGetNvLinkState": (c_void_p, c_uint, POINTER(c_uint)),
    "nvmlDeviceGetNvLinkRemoteDeviceType": (c_void_p, c_uint, POINTER(c_uint)),
    "nvmlDeviceGetNvLinkRemotePciInfo_v2": (c_void_p, c_uint, POINTER(nvmlPciInfo_t)),
    "nvmlDeviceGetFieldValues": (c_void_p, c_int, POINTER(nvmlFieldValue_t)),
}


class Nvml:
    def __init__(self) -> None:
        """Raises OSError if the library is missing, or does not match the kernel's driver."""
        self._library = ctypes.CDLL(LIBRARY)
        if status := self.call("nvmlInit_v2"):
            raise OSError(f"nvmlInit failed with error {status}")

    def call(self, name: str, *arguments: object) -> int | None:
        """Returns the function's status, or None if this driver is too old to have it."""
        if not (function := getattr(self._library, name, None)):
            return None
        function.argtypes = FUNCTIONS[name]
        return int(function(*arguments))

    def read(self, name: str, *arguments: object) -> Any:
        """Returns the result of a function that writes it through its last parameter."""
        result = FUNCTIONS[name][-1]._type_()
        if self.call(name, *arguments, ctypes.byref(result)) != NVML_SUCCESS:
            return None
        return result if isinstance(result, ctypes.Structure) else result.value

    def device(self, pci_address: str) -> Device | None:
        """CUDA and NVML number the GPUs differently, so only the PCI address identifies one."""
        handle = self.read("nvmlDeviceGetHandleByPciBusId_v2", pci_address.encode())
        return Device(self, handle) if handle else None

    def devices(self) -> dict[int, Device]:
        """Returns the GPUs that this process may use, by their numbers in nvidia-smi."""
        indices = range(self.read("nvmlDeviceGetCount_v2") or 0)
        handles = {index: self.read("nvmlDeviceGetHandleByIndex_v2", index) for index in indices}
        return {index: Device(self, handle) for index, handle in handles.items() if handle}


class Device:
    def __init__(self, nvml: Nvml, handle: int) -> None:
        self._nvml, self._handle = nvml, handle

    def read(self, what: str, *arguments: int) -> Any:
        """Returns the result of `nvmlDeviceGet<what>`."""
        return self._nvml.read(f"nvmlDeviceGet{what}", self._handle, *arguments)

    def allocated_bytes(self) -> int:
        """Returns the memory in use, without what the driver reserves, or 0 if it is unknown."""
        memory = nvmlMemory_v2_t(version=nvmlMemory_v2)
        status = self._nvml.call("nvmlDeviceGetMemoryInfo_v2", self._handle, ctypes.byref(memory))
        return int(memory.used) if status == NVML_SUCCESS else 0

    def has_compute_processes(self) -> bool | None:
        # With no room for the list, the status says whether it is empty.
        name = "nvmlDeviceGetComputeRunningProcesses_v3"
        status = self._nvml.call(name, self._handle, ctypes.byref(c_uint(0)), None)
        answers: dict[int | None, bool] = {NVML_SUCCESS: False, NVML_ERROR_INSUFFICIENT_SIZE: True}
        return answers.get(status)

    def compute_processes(self) -> list[tuple[int, int]]:
        """Returns the PID and the used memory of each, or nothing if they cannot be listed."""
        count, processes = c_uint(MAX_PROCESSES), (nvmlProcessInfo_t * MAX_PROCESSES)()
        name = "nvmlDeviceGetComputeRunningProcesses_v3"
        if self._nvml.call(name, self._handle, ctypes.byref(count), processes) != NVML_SUCCESS:
            return []
        return [(process.pid, process.usedGpuMemory) for process in processes[: count.value]]

    def name(self) -> str:
        text = ctypes.create_string_buffer(NVML_DEVICE_NAME_V2_BUFFER_SIZE)
        self._nvml.call("nvmlDeviceGetName", self._handle, text, len(text))
        return text.value.decode(errors="replace")

    def field(self, field_id: int, link: int = 0) -> int | None:
        field = nvmlFieldValue_t(fieldId=field_id, scopeId=link)
        status = self._nvml.call("nvmlDeviceGetFieldValues", self._handle, 1, ctypes.byref(field))
        return int(field.value) if status == field.nvmlReturn == NVML_SUCCESS else None
