"""Requests to the worker that samples the GPUs' clocks for `watch`."""

from __future__ import annotations

from typing import Literal, Optional, Protocol, TypedDict

# Why a GPU's clock is held down. hardware: a slowdown that is not known to be due to heat or to the
# power brake. setting: someone has set its clocks.
ThrottleReason = Literal["thermal", "power-brake", "hardware", "power-cap", "setting"]
# The SM clock in MHz, and the most serious reason that limits it.
ClockSample = tuple[int, Optional[ThrottleReason]]


class SampledGpu(TypedDict):
    """`model.watch.GpuClocks` describes the other fields."""

    index: int
    name: str
    power_limit_watts: float | None
    #: The PID of each process that computes on it, and the bytes of its memory that it holds.
    processes: list[tuple[int, int]]
    samples: list[ClockSample]


class SampledGpus(TypedDict):
    #: The GPUs that some process computes on.
    gpus: list[SampledGpu]
    #: Why the samples are missing or incomplete.
    error: str | None
    cpu_seconds: float


class GpuClockRequests(Protocol):
    def begin(self, interval: float) -> None:
        """Starts sampling about every `interval` seconds."""

    def finish(self) -> SampledGpus:
        """Returns the samples so far, without waiting for NVML."""
