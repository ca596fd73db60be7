"""The role that samples the GPUs' clocks. It has its own process, in case NVML crashes or hangs."""

from __future__ import annotations

import random
import threading
import time

from ...protocol.messages.gpu_clocks import (
    ClockSample,
    GpuClockRequests,
    SampledGpu,
    SampledGpus,
    ThrottleReason,
)
from ..gpus import nvml
from ..worker import Role, Shared

# The most serious comes first. The hardware slowdown is also set along with the two before it.
REASONS: dict[ThrottleReason, int] = {
    "thermal": nvml.nvmlClocksEventReasonSwThermalSlowdown
    | nvml.nvmlClocksThrottleReasonHwThermalSlowdown,
    "power-brake": nvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown,
    "hardware": nvml.nvmlClocksThrottleReasonHwSlowdown,
    "power-cap": nvml.nvmlClocksEventReasonSwPowerCap,
    "setting": nvml.nvmlClocksEventReasonApplicationsClocksSetting,
}
# NVML counts as hung if one round of readings has taken this long.
MAX_ROUND_SECONDS = 2.0


class GpuClockSampler(Role, GpuClockRequests):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._gpus: list[SampledGpu] = []
        self._error: str | None = None
        self._stopped = threading.Event()
        self._reading_since: float | None = None

    def begin(self, interval: float) -> None:
        self._reading_since = time.monotonic()
        # Only this thread calls NVML, so that `finish` can answer while a call blocks.
        threading.Thread(target=self._sample, args=[interval], daemon=True).start()

    def _sample(self, interval: float) -> None:
        try:
            devices = self._find_gpus_in_use(nvml.Nvml())
        except OSError as error:
            devices, self._error = [], f"NVML cannot be used ({error})"
        while devices:
            for device, gpu in zip(devices, self._gpus):
                if sample := _read_clock(device):
                    gpu["samples"].append(sample)
            self._reading_since = None
            # At random times, so that samples do not fall on the same points of each step.
            if self._stopped.wait(interval * random.uniform(0.5, 1.5)):
                return
            self._reading_since = time.monotonic()
        self._reading_since = None

    def _find_gpus_in_use(self, library: nvml.Nvml) -> list[nvml.Device]:
        devices = []
        for index, device in library.devices().items():
            if processes := device.compute_processes():
                milliwatts = device.read("EnforcedPowerLimit")
                gpu = SampledGpu(
                    index=index,
                    name=device.name(),
                    power_limit_watts=milliwatts / 1000 if milliwatts else None,
                    processes=processes,
                    samples=[],
                )
                self._gpus.append(gpu)
                devices.append(device)
        return devices

    def finish(self) -> SampledGpus:
        self._stopped.set()
        since = self._reading_since
        if since and time.monotonic() - since > MAX_ROUND_SECONDS:
            self._error = "NVML stopped answering"
        return SampledGpus(gpus=self._gpus, error=self._error, cpu_seconds=time.process_time())


def _read_clock(device: nvml.Device) -> ClockSample | None:
    """Returns None for an idle GPU, which lowers its clock by design."""
    reasons = device.read("CurrentClocksEventReasons")
    if reasons is None:
        # The function's name in older drivers.
        reasons = device.read("CurrentClocksThrottleReasons")
    megahertz = device.read("ClockInfo", nvml.NVML_CLOCK_SM)
    if reasons is None or not megahertz or reasons & nvml.nvmlClocksEventReasonGpuIdle:
        return None
    return megahertz, next((reason for reason, bits in REASONS.items() if reasons & bits), None)
