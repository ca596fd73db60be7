"""Requests to the worker that copies between a host's GPUs. GPUs are numbered in CUDA's order."""

from __future__ import annotations

from typing import Any, Protocol, TypedDict

from .ranks import Summary

#: Stands for a PCI address, for an NVLink that leads to an NVSwitch.
NVSWITCH = "switch"


class CopyEnds(TypedDict):
    #: None for pinned host memory.
    source: int | None
    destination: int | None
    peer_access: bool


class GpuRequests(Protocol):
    def in_use(self, addresses: list[str]) -> list[bool | None]:
        """Returns whether a program is using the GPU at each PCI address, if NVML can tell."""

    def peer_pairs(self, gpus: list[int]) -> list[tuple[int, int]]:
        """Returns the ordered pairs for which the driver offers peer access."""

    def open_copy(self, ends: CopyEnds, capacity: int, cpus: list[int], timeout: float) -> None:
        """Frees the previous copy's buffers, and allocates new ones while running on `cpus`."""

    def round(self, size: int, seconds: float) -> Summary: ...

    def links_under_load(self, address: str, size: int, seconds: float) -> dict[str, Any]:
        """Keeps copying, and returns a GPU's links as fields of `model.gpus.GpuLinks`."""
