"""Copies between the GPUs of one host, and the state of the links that carry them."""

from msgspec import Struct

from .inventory import PcieLink


def end_name(gpu: int | None) -> str:
    return "host" if gpu is None else f"GPU {gpu}"


def end_order(gpu: int | None) -> int:
    return -1 if gpu is None else gpu


class GpuCopy(Struct, frozen=True):
    """What a series of the `cuda` transport copies. GPUs are numbered in CUDA's order."""

    #: Null for pinned host memory.
    source: int | None
    destination: int | None
    #: Between GPUs, whether peer access was enabled. If not, the data goes through the host.
    peer_access: bool | None = None
    #: For an imported result, how it differs from a write by the source's copy engine, such as
    #: "read" or "by kernel".
    method: str = ""

    @property
    def gpus(self) -> list[int]:
        return [gpu for gpu in (self.source, self.destination) if gpu is not None]

    def __str__(self) -> str:
        ends = map(end_name, (self.source, self.destination))
        staged = "through the host" if self.peer_access is False else ""
        return " ".join(filter(None, [" → ".join(ends), staged, self.method]))


class GpuLinks(Struct, kw_only=True):
    """One GPU's links, as NVML reported them while it copied. What NVML did not report is null."""

    host: str
    gpu: int
    #: The fastest state of its PCIe link under load, and the most that the GPU and the host allow.
    pcie: PcieLink | None = None
    max_pcie: PcieLink | None = None
    #: How many PCIe packets were sent again during the copies.
    replays: int | None = None
    #: For each NVLink that is up, the PCI address of its other end, or "switch".
    nvlinks: list[str] = []
    #: The rate of one NVLink, in one direction.
    nvlink_bits_per_s: float | None = None
