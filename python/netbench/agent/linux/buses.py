"""Reads how a NIC or GPU is attached (PCIe, USB, NUMA node) from its sysfs device directory."""

from __future__ import annotations

import os
import re
from typing import Any

from . import read, read_int

PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
SLOWEST_LINK = {"transfers_per_s": 2.5e9, "lanes": 1}
# Some NICs with these drivers are built into the chipset, and falsely report the slowest link.
CHIPSET_DRIVERS = ("i40e", "ixgbe")
# QEMU and VMware emulate PCIe bridges, whose link speeds are fictitious.
EMULATOR_VENDOR_IDS = (0x1B36, 0x15AD)
INTEL_VENDOR_ID = 0x8086


def pcie(device: str, driver: str | None) -> dict[str, Any] | None:
    """Returns a device's PCIe link and the uplinks of the switches above it, or None if unknown."""
    bridges = bridges_above(device)
    if any(read_int(f"{bridge}/vendor") in EMULATOR_VENDOR_IDS for bridge in bridges):
        bridges = []
    nic_link = _describe_link(device, bridges[0] if bridges else None)
    if not nic_link or (driver in CHIPSET_DRIVERS and nic_link["card"] == SLOWEST_LINK):
        return None
    # A PCIe switch appears as two bridges: a downstream port, and above it the upstream port.
    uplinks = bridges[1::2]
    if any(map(_is_tunnelled, uplinks)):
        return {**nic_link, "tunnelled": True}
    above = map(_describe_link, uplinks, [*bridges[2::2], None])
    return {**nic_link, "above": list(filter(None, above))}


def numa_node(device: str) -> int | None:
    node = read_int(f"{device}/numa_node")
    return node if node is not None and node >= 0 else None


def gpu_topology(address: str, devices: str = "/sys/bus/pci/devices") -> dict[str, Any]:
    """Returns how a GPU is attached, as fields of `model.inventory.Gpu`."""
    device = os.path.realpath(f"{devices}/{address.lower()}")
    link = pcie(device, None)
    switches = [uplink["address"] for uplink in (link or {}).get("above", [])]
    return {
        "address": address.lower(),
        "pcie": link,
        "node": numa_node(device),
        "switches": switches,
    }


def usb_rate(device: str) -> float | None:
    """Returns a USB NIC's bus speed in bit/s, which sysfs keeps on the parent device."""
    parent = os.path.dirname(device)
    megabits = read_int(f"{parent}/speed") if os.path.exists(f"{parent}/idVendor") else None
    return megabits * 1e6 if megabits else None


def manages_nvswitches(device: str) -> bool:
    """Returns whether a NIC only manages NVSwitches, according to its vital product data (VPD).

    The mark may be on only some of its PCI functions, and only root can read it.
    """
    directory, name = os.path.split(device)
    functions = (f"{directory}/{name.partition('.')[0]}.{number}" for number in range(8))
    paths = (f"{function}/vpd" for function in functions)
    return any("SMDL=SW_MNG" in (read(path) or "") for path in paths if os.access(path, os.R_OK))


def bridges_above(device: str) -> list[str]:
    """Returns the PCI bridges between a device and its root port, nearest first."""
    parent = os.path.dirname(device)
    return (
        [parent, *bridges_above(parent)] if PCI_ADDRESS.fullmatch(os.path.basename(parent)) else []
    )


def _is_tunnelled(uplink: str) -> bool:
    """Returns whether a switch uplink is PCIe tunnelled over Thunderbolt or USB4.

    Older kernels do not mark such devices "removable". There the only sign is an Intel bridge that
    reports the nominal 2.5 GT/s.
    """
    maximum = _speed_and_width(uplink, "max") or {}
    is_nominal = maximum.get("transfers_per_s") == SLOWEST_LINK["transfers_per_s"]
    is_intel = read_int(f"{uplink}/vendor") == INTEL_VENDOR_ID
    return read(f"{uplink}/removable") == "removable" or (is_nominal and is_intel)


def _describe_link(device: str, slot: str | None) -> dict[str, Any] | None:
    """Returns a PCIe link's negotiated speed and width, and the maximum of each end."""
    trained, maximum = _speed_and_width(device, "current"), _speed_and_width(device, "max")
    if not trained or not maximum:
        return None
    address = os.path.basename(device)
    return {
        "address": address,
        "trained": trained,
        "card": maximum,
        "slot": slot and _speed_and_width(slot, "max"),
        "slot_id": slot and _pci_id(slot),
    }


def _pci_id(device: str) -> str | None:
    """Returns the vendor and device ID as `lspci -n` prints them."""
    vendor, model = read_int(f"{device}/vendor"), read_int(f"{device}/device")
    return f"{vendor:04x}:{model:04x}" if vendor and model else None


def _speed_and_width(device: str, prefix: str) -> dict[str, Any] | None:
    lanes = read_int(f"{device}/{prefix}_link_width")
    try:
        transfers = float((read(f"{device}/{prefix}_link_speed") or "").partition(" ")[0]) * 1e9
    except ValueError:
        return None
    # A virtual function reports no lanes, or 255.
    return {"transfers_per_s": transfers, "lanes": lanes} if lanes and lanes <= 32 else None
