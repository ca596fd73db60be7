"""The worker role that times and checks copies between a host's GPUs, one pair after another."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from typing import Any

from netbench import _core

from ...protocol.messages.gpus import CopyEnds, GpuRequests
from ...protocol.messages.ranks import Setup, Summary
from ..worker import Role, Shared
from . import links, nvml

# In a container, NVML may list no process. A desktop uses less memory than this.
MAX_IDLE_BYTES = 2 << 30


class GpuCopier(Role, GpuRequests):
    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._session: _core.Session | None = None
        self._with_context: set[int | None] = set()
        self._nvml: nvml.Nvml | None = None
        with contextlib.suppress(OSError):
            self._nvml = nvml.Nvml()

    def _device(self, address: str) -> nvml.Device | None:
        return self._nvml.device(address) if self._nvml else None

    def in_use(self, addresses: list[str]) -> list[bool | None]:
        def is_in_use(gpu: int, address: str) -> bool | None:
            if not (device := self._device(address)):
                return None
            if gpu in self._with_context:
                # This process is counted, since in a container NVML may list it by another PID.
                return len({pid for pid, _ in device.compute_processes()}) > 1
            return device.allocated_bytes() > MAX_IDLE_BYTES or device.has_compute_processes()

        return list(itertools.starmap(is_in_use, enumerate(addresses)))

    def peer_pairs(self, gpus: list[int]) -> list[tuple[int, int]]:
        # One query covers both directions.
        peers = {pair for pair in itertools.combinations(gpus, 2) if _core.can_access_peer(*pair)}
        return [pair for pair in itertools.permutations(gpus, 2) if {pair, pair[::-1]} & peers]

    def open_copy(self, ends: CopyEnds, capacity: int, cpus: list[int], timeout: float) -> None:
        self._session = None
        self._with_context |= {ends["source"], ends["destination"]}
        # Pinned memory comes from the NUMA node of the CPU that allocates it.
        if cpus and sys.platform == "linux":
            os.sched_setaffinity(0, cpus)
        setup = Setup(
            rank=0,
            ranks=1,
            pattern="copy",
            dtype="float32",
            in_place=False,
            cuda_graph=False,
            capacity=capacity,
            cpus=[None],
            spin=True,
            stall_seconds=timeout,
        )
        self._session = _core.open_gpu_copy(setup, ends)

    def round(self, size: int, seconds: float) -> Summary:
        assert self._session
        return self._session.round(size, seconds)

    def links_under_load(self, address: str, size: int, seconds: float) -> dict[str, Any]:
        device = self._device(address)
        return links.under_load(device, lambda: self.round(size, seconds)) if device else {}
