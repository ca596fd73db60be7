"""Reads a GPU's PCIe link and NVLinks through NVML."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any

from ...protocol.messages.gpus import NVSWITCH
from . import nvml

SAMPLE_SECONDS = 0.02
TRANSFERS_PER_S = {1: 2.5e9, 2: 5e9, 3: 8e9, 4: 16e9, 5: 32e9, 6: 64e9}
# NVML's speeds include line coding. These are the data rates of NVLink 2, 4 and 5, in MB/s.
NVLINK_DATA_RATES = {25781: 25000, 26562: 25000, 53125: 50000}


def under_load(device: nvml.Device, load: Callable[[], object]) -> dict[str, Any]:
    """Runs `load`, and returns the links' state meanwhile. An idle PCIe link slows down."""
    replays_before, is_done = device.read("PcieReplayCounter"), Event()

    def sample() -> list[tuple[int, int]]:
        samples = [_pcie(device, "Curr")]
        while not is_done.wait(SAMPLE_SECONDS):
            samples.append(_pcie(device, "Curr"))
        # The link stays fast for a moment after the load, so one reading never misses it.
        return [*samples, _pcie(device, "Curr")]

    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(sample)
        try:
            load()
        finally:
            is_done.set()
    replays = device.read("PcieReplayCounter")
    nvlinks = [link for link in range(nvml.NVML_NVLINK_MAX_LINKS) if _is_up(device, link)]
    return {
        "pcie": _as_link(*max(sampling.result())),
        "max_pcie": _as_link(*_pcie(device, "Max")),
        "replays": None if None in (replays, replays_before) else max(0, replays - replays_before),
        "nvlinks": [_other_end(device, link) for link in nvlinks],
        "nvlink_bits_per_s": _nvlink_bits_per_s(device, nvlinks[0]) if nvlinks else None,
    }


def _is_up(device: nvml.Device, link: int) -> bool:
    """An idle NVLink may sleep to save power, and a copy to the host does not wake it."""
    return bool(device.read("NvLinkState", link)) or (
        device.field(nvml.NVML_FI_DEV_NVLINK_GET_STATE, link) == nvml.NVML_NVLINK_STATE_SLEEP
    )


def _nvlink_bits_per_s(device: nvml.Device, link: int) -> float | None:
    common = device.field(nvml.NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON)
    megabytes = common or device.field(nvml.NVML_FI_DEV_NVLINK_GET_SPEED, link)
    return NVLINK_DATA_RATES.get(megabytes, megabytes) * 8e6 if megabytes else None


def _pcie(device: nvml.Device, which: str) -> tuple[int, int]:
    """Returns the generation and the width, each 0 if it is unknown."""
    return device.read(f"{which}PcieLinkGeneration") or 0, device.read(f"{which}PcieLinkWidth") or 0


def _as_link(generation: int, lanes: int) -> dict[str, Any] | None:
    transfers = TRANSFERS_PER_S.get(generation)
    return {"transfers_per_s": transfers, "lanes": lanes} if transfers and lanes else None


def _other_end(device: nvml.Device, link: int) -> str:
    if device.read("NvLinkRemoteDeviceType", link) == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
        return NVSWITCH
    pci = device.read("NvLinkRemotePciInfo_v2", link)
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else ""
