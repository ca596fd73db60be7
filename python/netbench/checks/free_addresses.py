"""Proposes IP addresses and subnets that no host uses, has as a neighbour, or routes to."""

import ipaddress
import itertools
from collections.abc import Collection, Iterator

from ..model.index import IndexedRun
from ..model.inventory import Host
from ..model.network import Subnet

# Only this many addresses of a subnet are searched. A larger one always has a free address there.
MAX_ADDRESSES_SEARCHED = 1 << 16
PRIVATE_BLOCKS = ("192.168.0.0/16", "172.16.0.0/12", "10.0.0.0/8")


def spare_subnets(used: Collection[Subnet], hosts: int) -> Iterator[ipaddress.IPv4Network]:
    """Yields the private subnets that overlap none of `used`, and have room for the hosts."""
    # A /24, or larger if needed to hold every host and the network and broadcast addresses.
    length = min(24, 32 - (hosts + 1).bit_length())
    # Home routers commonly use the subnets below 192.168.100.0.
    home_subnets = ipaddress.IPv4Address("192.168.0.0"), ipaddress.IPv4Address("192.168.100.0")
    for block in map(ipaddress.IPv4Network, PRIVATE_BLOCKS):
        for subnet in block.subnets(new_prefix=length):
            is_home = home_subnets[0] <= subnet[0] < home_subnets[1]
            if not is_home and not any(map(subnet.overlaps, used)):
                yield subnet


class AddressBook:
    def __init__(self, run: IndexedRun) -> None:
        assigned = [address for host in run.hosts for nic in host.interfaces for address in nic.ips]
        routes = [route for host in run.hosts for route in host.network.routes]
        neighbours = (
            ip for host in run.hosts for ips in host.network.neighbours.values() for ip in ips
        )
        self._run = run
        self._taken = {
            *(str(ip.ip) for ip in assigned),
            *neighbours,
            *(route.gateway for route in routes),
        }
        self._subnets = {ip.network for ip in assigned} | {
            route.subnet for route in routes if not route.is_default
        }

    def spare_subnets(self) -> Iterator[Subnet]:
        """Returns unused private subnets that are large enough for all hosts."""
        return spare_subnets(self._subnets, len(self._run.hosts))

    def has_room(self, subnet: Subnet) -> bool:
        return any(self._free(subnet, 0))

    def address_in(self, subnet: Subnet, host: Host, has_unknown_machines: bool = False) -> str:
        """Returns a free address in CIDR notation, distinct for each host while enough remain."""
        # Machines that netbench does not know most likely hold the low addresses. To avoid them,
        # start seven eighths of the way in, which is at .224 in a /24.
        first = min(subnet.num_addresses, 256) * 7 // 8 if has_unknown_machines else 0
        address = next(self._free(subnet, first + self._run.positions[host.name]))
        return f"{address}/{subnet.prefixlen}"

    def _free(self, subnet: Subnet, position: int) -> Iterator[str]:
        """Yields the subnet's free addresses, first those set aside for the host at `position`.

        Each of n hosts gets every nth address, so that no two are offered the same one.
        """
        last = min(MAX_ADDRESSES_SEARCHED, subnet.num_addresses - 1)
        preferred = range(position + 1, last, len(self._run.hosts))
        offsets = itertools.chain(preferred, range(1, last) if last > 1 else range(last + 1))
        return (str(subnet[offset]) for offset in offsets if str(subnet[offset]) not in self._taken)
