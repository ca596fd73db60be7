"""The paths between two processes of one host."""

from collections.abc import Iterator, Sequence

from ..model.inventory import Host
from ..model.targets import Selector
from ..model.topology import End, Path
from .selection import selected, usable_addresses


def loopback(host: Host, selectors: Sequence[Selector]) -> Path | None:
    for interface in host.interfaces:
        addresses = usable_addresses(host, interface, selectors)
        if interface.kind == "loopback" and interface.up and addresses:
            address = min(addresses, key=lambda address: (not address.is_loopback, address.version))
            return Path((End(host.name, interface.name, str(address.ip)),))
    return None


def rdma_devices(host: Host, selectors: Sequence[Selector]) -> Iterator[Path]:
    """Only those that `--iface` names."""
    for port in selected(host, selectors) if selectors else []:
        if port.rdma:
            usable = usable_addresses(host, port, selectors)
            best = min(usable, key=lambda one: (one.is_link_local, one.version), default=None)
            address = str(best.ip) if best else "no address"
            yield Path((End(host.name, port.name, address),), rdma_only=True)
