"""An interface on each of some hosts: where a series or a trial runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..plan.selection import Selector, addresses_of, selected, usable_addresses
from .inventory import Host, Interface


@dataclass(frozen=True)
class End:
    host: str
    interface: str
    address: str

    @property
    def port(self) -> tuple[str, str]:
        return self.host, self.interface


@dataclass(frozen=True)
class Path:
    """An interface on each of some hosts, through which they all reach one another."""

    ends: tuple[End, ...]
    #: InfiniBand with no IP address, or a device by itself within one host.
    rdma_only: bool = False

    @cached_property
    def hosts(self) -> list[str]:
        return [end.host for end in self.ends]

    @property
    def interfaces(self) -> dict[str, list[str]]:
        return {end.host: [end.interface] for end in self.ends}

    @property
    def addresses(self) -> dict[str, str]:
        return {end.host: end.address for end in self.ends}

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.ends[0].address

    def cards(self, hosts: Iterable[Host]) -> list[tuple[Host, Interface]]:
        """Each end's host and interface. `hosts` are its ends', in order."""
        return [(h, h.interface(end.interface)) for h, end in zip(hosts, self.ends, strict=True)]

    def subnets(self, hosts: Sequence[Host]) -> list[str]:
        """Those that its addresses are in."""
        found = {
            str(address.network)
            for (_, card), end in zip(self.cards(hosts), self.ends, strict=True)
            for address in addresses_of(card)
            if str(address.ip) == end.address
        }
        return sorted(found)

    def reversed(self) -> "Path":
        return Path(self.ends[::-1], self.rdma_only)


def loopback(host: Host, selectors: Sequence[Selector]) -> Path | None:
    for interface in host.interfaces:
        addresses = usable_addresses(host, interface, selectors)
        if interface.kind == "loopback" and interface.up and addresses:
            address = min(addresses, key=lambda address: (not address.is_loopback, address.version))
            return Path((End(host.name, interface.name, str(address.ip)),))
    return None


def within_device(host: Host, selectors: Sequence[Selector]) -> Iterator[Path]:
    """For RDMA between two processes of one host."""
    for port in selected(host, selectors) if selectors else []:
        if port.rdma:
            usable = usable_addresses(host, port, selectors)
            best = min(usable, key=lambda one: (one.is_link_local, one.version), default=None)
            address = str(best.ip) if best else "no address"
            yield Path((End(host.name, port.name, address),), rdma_only=True)
