"""Reads a PCI device's IOMMU domain, and the ACS settings of the bridges above it."""

from __future__ import annotations

import os
from typing import Any

from . import read
from .buses import bridges_above

# These are from the kernel's pci_regs.h.
PCI_CFG_SPACE_SIZE = 256
PCI_EXT_CAP_ID_ACS = 0x0D
PCI_ACS_CTRL = 6
# Redirection of peer-to-peer requests and completions: ReqRedir and CmpltRedir in lspci.
PCI_ACS_RR, PCI_ACS_CR = 0x04, 0x08


def describe(addresses: list[str], devices: str = "/sys/bus/pci/devices") -> dict[str, Any]:
    """Returns a `model.pci_isolation.PciIsolation` for each of the PCI addresses that exists."""
    paths = {address: os.path.realpath(f"{devices}/{address}") for address in addresses}
    bridges = {
        bridge: {"address": os.path.basename(bridge), "redirects": _redirects(bridge)}
        for bridge in {bridge for path in paths.values() for bridge in bridges_above(path)}
    }
    return {
        address: {
            "iommu": read(f"{path}/iommu_group/type"),
            "bridges": [bridges[bridge] for bridge in bridges_above(path)],
        }
        for address, path in paths.items()
        if os.path.isdir(path)
    }


def _redirects(bridge: str) -> bool | None:
    """Returns whether ACS redirection is on, or None if the configuration cannot be read."""
    try:
        with open(f"{bridge}/config", "rb", buffering=0) as config:
            return _acs_redirects(config.fileno())
    except (OSError, EOFError):
        return None


def _acs_redirects(config: int) -> bool | None:
    """Walks the extended capabilities. Reading the whole space is slow, and upsets some devices."""

    def register(offset: int, size: int) -> int:
        # Without CAP_SYS_ADMIN, the file ends after 64 bytes.
        if len(data := os.pread(config, size, offset)) < size:
            raise EOFError
        return int.from_bytes(data, "little")

    offset, seen = PCI_CFG_SPACE_SIZE, set()
    while offset >= PCI_CFG_SPACE_SIZE and offset not in seen:
        seen.add(offset)
        header = register(offset, 4)
        if header == 0xFFFFFFFF:
            # The device did not answer.
            return None
        if header & 0xFFFF == PCI_EXT_CAP_ID_ACS:
            return bool(register(offset + PCI_ACS_CTRL, 2) & (PCI_ACS_RR | PCI_ACS_CR))
        offset = header >> 20 & 0xFFC
    return False
