"""Says whether the IOMMU or ACS is in the path of a GPU's peer-to-peer traffic, and the fix."""

import itertools
from collections.abc import Collection, Iterable, Sequence

from ...model.inventory import Host
from ...model.pci_isolation import PciIsolation
from ..peer_paths import gpu_devices
from .fixes import Fix, sudo

WEAKENS = "That weakens the isolation of devices, which virtual machines on the host may need."


def likely_cause(host: Host, gpus: Collection[int]) -> tuple[str, Fix] | None:
    """Returns a sentence of evidence and the lasting fix, if the IOMMU or ACS is between the GPUs.

    Neither affects NVLink, so call it only for GPUs that are joined by PCIe.
    """
    devices = {gpu: device for gpu, device in gpu_devices(host).items() if gpu in gpus}
    if len(devices) < 2:
        return None
    bridges = redirecting(itertools.combinations(devices.values(), 2))
    acs = f"ACS redirects peer-to-peer traffic on {bridge_list(bridges)}"
    if translated := [gpu for gpu, device in devices.items() if device.is_translated]:
        iommu = f"The IOMMU translates the addresses of {gpu_list(translated)}"
        fix = acs_fix(host, bridges, is_translated=True) if bridges else iommu_fix(host)
        return f"{iommu}, and {acs}." if bridges else f"{iommu}.", fix
    return (f"{acs}.", acs_fix(host, bridges, is_translated=False)) if bridges else None


def redirecting(pairs: Iterable[tuple[PciIsolation, PciIsolation]]) -> list[str]:
    """Returns the addresses of the bridges that redirect the traffic within any of the pairs."""
    bridges = (bridge for first, second in pairs for bridge in first.bridges_to(second))
    return sorted({bridge.address for bridge in bridges if bridge.redirects})


def gpu_list(gpus: Collection[int]) -> str:
    return f"GPU{'s' * (len(gpus) > 1)} {', '.join(map(str, sorted(gpus)))}"


def bridge_list(bridges: Sequence[str]) -> str:
    if len(bridges) > 4:
        return f"{len(bridges)} PCIe bridges"
    return f"PCIe bridge{'s' * (len(bridges) > 1)} {', '.join(bridges)}"


def iommu_fix(host: Host) -> Fix:
    return Fix(
        f"Add {_passthrough(host)} to the kernel command line of {host.name} and reboot, or turn "
        f"the IOMMU off in its BIOS. {WEAKENS}"
    )


def acs_fix(host: Host, bridges: Sequence[str], is_translated: bool) -> Fix:
    parameter = f"pci=disable_acs_redir={';'.join(bridges)}"
    escape = " (in GRUB, put a backslash before each semicolon)" if bridges[1:] else ""
    if is_translated:
        # Translated addresses are valid only at the IOMMU, so ACS must not be turned off alone.
        return Fix(
            f"Add {_passthrough(host)} and {parameter} to the kernel command line of {host.name}"
            f"{escape} and reboot, or turn the IOMMU and ACS off in its BIOS. {WEAKENS}"
        )
    return Fix(
        f"Turn ACS off in the BIOS of {host.name}, or add {parameter} to its kernel command line"
        f"{escape} and reboot. {WEAKENS} setpci turns ACS off until the next reboot.",
        [sudo(host, "setpci", *_selectors(bridges))],
    )


def _selectors(bridges: Sequence[str]) -> list[str]:
    return [word for bridge in bridges for word in ("-s", bridge, "ECAP_ACS+6.w=0000")]


def _passthrough(host: Host) -> str:
    return "iommu.passthrough=1" if host.architecture == "aarch64" else "iommu=pt"
