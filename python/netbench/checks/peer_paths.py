"""Lists the pairs of devices in a host that may exchange data directly over PCIe."""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..model.index import IndexedRun
from ..model.inventory import Host
from ..model.pci_isolation import PciIsolation
from ..protocol.messages.gpus import NVSWITCH
from . import gpu_copies, labels


class PeerPath(NamedTuple):
    """Two GPUs, or a GPU and an RDMA NIC."""

    gpus: tuple[int, ...]
    nic: str | None
    ends: tuple[PciIsolation, PciIsolation]
    #: broken: as for `p2p-broken`. works: direct copies arrived intact.
    state: Literal["works", "broken", "unknown"] = "unknown"

    @property
    def is_acs_suspect(self) -> bool:
        """Returns whether ACS matters. Without a common switch, data crosses the CPU anyway."""
        return self.state == "broken" or self.ends[0].shares_switch(self.ends[1])


def by_host(run: IndexedRun) -> dict[str, list[PeerPath]]:
    return {host.name: [*_between_gpus(run, host), *_to_nics(host)] for host in run.hosts}


def not_checked(run: IndexedRun) -> Iterator[str]:
    """Yields an entry for the hosts on which ACS matters and could not be read."""
    hosts = [
        name
        for name, paths in run.derived(by_host).items()
        if any(
            bridge.redirects is None
            for path in paths
            if path.is_acs_suspect
            for bridge in path.ends[0].bridges_to(path.ends[1])
        )
    ]
    if hosts:
        yield (
            f"ACS on the PCIe bridges above the GPUs of {labels.host_list(hosts)}: only root can "
            "read it, as with --sudo outside a container"
        )


def gpu_devices(host: Host) -> dict[int, PciIsolation]:
    """Returns the GPUs, by index, for which translation or redirection can be a fault.

    A virtual machine needs both, and cannot see its host's. NVIDIA's Grace machines are designed
    to run with them.
    """
    if host.virtual or host.is_spark:
        return {}
    return {
        index: host.pci_isolation[gpu.address]
        for index, gpu in enumerate(host.gpu_devices)
        if gpu.address in host.pci_isolation and not (gpu.integrated or host.has_c2c(index))
    }


def _between_gpus(run: IndexedRun, host: Host) -> Iterator[PeerPath]:
    devices = gpu_devices(host)
    copies = [
        (test.copy, test.status)
        for test in gpu_copies.tests_on(run, host.name)
        if test.copy and test.status != "skipped"
    ]
    broken = [{*path.direct.gpus[host.name]} for path in gpu_copies.broken_paths(run, host.name)]
    for pair in itertools.combinations(devices, 2):
        tried = [(copy.peer_access, status) for copy, status in copies if {*copy.gpus} == {*pair}]
        direct = {status for peer_access, status in tried if peer_access}
        lacks_p2p = not direct and (tried or any(_is_geforce(host, gpu) for gpu in pair))
        if lacks_p2p or has_nvlink(run, host, *pair):
            continue
        path = PeerPath(pair, None, (devices[pair[0]], devices[pair[1]]))
        if any(gpus.issuperset(pair) for gpus in broken):
            yield path._replace(state="broken")
        else:
            yield path._replace(state="works") if direct == {"ok"} else path


def has_nvlink(run: IndexedRun, host: Host, first: int, second: int) -> bool:
    far_ends = {NVSWITCH, host.gpu_devices[second].address}
    return any(
        (links.host, links.gpu) == (host.name, first) and not far_ends.isdisjoint(links.nvlinks)
        for links in run.gpu_links
    )


def _to_nics(host: Host) -> Iterator[PeerPath]:
    """Yields the pairs for which NCCL uses GPUDirect RDMA by default: those on one PCIe switch."""
    if not (host.peer_memory or host.open_gpu_driver):
        return
    for gpu, device in gpu_devices(host).items():
        for nic in () if _is_geforce(host, gpu) else host.interfaces:
            is_usable = nic.rdma and nic.rdma.active and not nic.rdma.software
            other = host.pci_isolation.get(nic.pcie.address) if is_usable and nic.pcie else None
            if other and device.shares_switch(other):
                yield PeerPath((gpu,), nic.name, (device, other))


def _is_geforce(host: Host, gpu: int) -> bool:
    """NVIDIA's driver gives these GPUs neither peer access over PCIe nor GPUDirect RDMA."""
    return "GeForce" in host.gpus[gpu]
