"""Infers which interfaces should be connected, among those for which no link was found.

An unused interface is normal. One is assumed to be needed only if an address or a route ties it to
another host's interface, the user named it, or a similar interface is in use.
"""

import functools
import ipaddress
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ..grouping import grouped
from ..model.index import IndexedRun
from ..model.inventory import Host, Interface
from ..model.network import Subnet
from ..plan import cabling, pairs
from ..plan.networks import connected_components
from ..plan.selection import is_wired
from .ceilings import assured_rate, line_rate

# A server's management controller shows as a USB NIC with one of these drivers.
BMC_DRIVERS = ("cdc_ether", "rndis_host", "cdc_ncm")


class HostNic(NamedTuple):
    """An interface together with its host."""

    host: Host
    interface: Interface

    @property
    def key(self) -> tuple[str, str]:
        return self.host.name, self.interface.name

    @property
    def speed(self) -> float:
        """Returns the line rate or, if the link is down, the NIC's maximum. 0 means unknown."""
        nics = self.host.nics_under(self.interface)
        best = max((nic.best_bits_per_s or nic.bits_per_s or 0 for nic in nics), default=0)
        return line_rate(*self) or best

    @property
    def is_cabled(self) -> bool:
        """Returns whether a cable is connected."""
        # InfiniBand has no carrier until a subnet manager has configured the port.
        rdma = self.interface.rdma
        return self.interface.carrier or bool(rdma and rdma.physical_state == "LinkUp")

    @property
    def is_ready(self) -> bool:
        """Returns whether it is cabled and has the address that it needs, if any."""
        nic = self.interface
        return self.is_cabled and (bool(nic.configured_ips) or nic.kind == "infiniband")

    @property
    def lacks_address(self) -> bool:
        """Returns whether it is an Ethernet NIC or a bond that is up but has no IP address."""
        nic = self.interface
        return nic.kind in ("ethernet", "bond") and nic.carrier and not nic.configured_ips

    def __str__(self) -> str:
        return f"{self.interface.name} on {self.host.name}"


class Basis(IntEnum):
    """The evidence that two interfaces should be connected, strongest first."""

    # In order: a shared subnet, a route to the other's address, the same interface name, the same
    # NIC model at the same PCI address, and only the same NIC model (driver and speed).
    SUBNET = 0
    ROUTE = 1
    NAME = 2
    SLOT = 3
    NIC = 4


@dataclass(frozen=True, eq=False)
class Network:
    """Interfaces that are connected by links, directly or indirectly."""

    ports: list[HostNic]
    hosts: frozenset[str]
    speed: float

    @property
    def is_one_cable(self) -> bool:
        # A subnet of at most four addresses, such as a /30 or /31, is a point-to-point link.
        addresses = self.ports[0].interface.configured_ips
        return (
            any(address.network.num_addresses <= 4 for address in addresses)
            and len(self.hosts) == 2
        )


@dataclass(frozen=True)
class Gap:
    """An interface that has no link, and the interface on another host that is its likely peer."""

    port: HostNic
    partner: HostNic | None
    basis: Basis | None

    @property
    def is_sure(self) -> bool:
        return self.basis in (Basis.SUBNET, Basis.ROUTE)

    @property
    def speed(self) -> float:
        return max(self.port.speed, self.partner.speed if self.partner else 0)


class Layout:
    """The networks that were found, and the interfaces that seem to be missing from them."""

    def __init__(self, run: IndexedRun) -> None:
        self._run, self.addresses = run, cabling.all_addresses(run.hosts)
        self.networks = []
        self._best: dict[str, float] = {}
        for reaches in connected_components(run.reachability, lambda reach: sorted(reach.ports)):
            ends = [[HostNic(*end) for end in run.ends(reach)] for reach in reaches]
            speeds = [min(local.speed, remote.speed) for local, remote in ends]
            for pair, speed in zip(ends, speeds, strict=True):
                self._best |= {host.name: max(speed, self.best_speed(host)) for host, _ in pair}
            ports = list({port.key: port for pair in ends for port in pair}.values())
            self.networks.append(
                Network(ports, frozenset(port.key[0] for port in ports), max(speeds))
            )
        self.network_of = {port.key: network for network in self.networks for port in network.ports}
        linked = grouped(
            (port.host.name, port) for network in self.networks for port in network.ports
        )
        self._fastest = {name: max(port.speed for port in ports) for name, ports in linked.items()}
        untested = (HostNic(*run.port(entry.host, entry.interface)) for entry in run.untested)
        unlinked = [port for port in untested if not cabling.may_be_internal(*port)]
        self._unlinked = {port.key for port in unlinked}
        chosen = pairs.choose(run.hosts, run.options.get("pairs")) if unlinked else []
        #: For each host, the hosts that it was tested with.
        self.peers = grouped(
            (host.name, peer) for pair in chosen for host, peer in (pair, pair[::-1])
        )
        free = functools.cache(self._free_ports)
        self.gaps = [self._gap(port, free(port.host.name)) for port in unlinked]

    def best_speed(self, host: Host) -> float:
        """Returns the line rate of the host's fastest link."""
        return self._best.get(host.name, 0)

    def is_named(self, port: HostNic) -> bool:
        """Returns whether the user named this interface, or a NIC beneath it."""
        names = {nic.name for nic in (port.interface, *port.host.nics_under(port.interface))}
        return not names.isdisjoint(self._run.named.get(port.host.name, ()))

    def serves_another_network(self, port: HostNic) -> bool:
        is_unlinked = port.key not in self.network_of
        return is_unlinked and cabling.serves_another_network(*port, self.addresses)

    def is_expected_on(self, network: Network, host: Host) -> bool:
        """Returns whether most hosts are on `network`, and it is not a direct cable."""
        is_named = any(map(self.is_named, network.ports[:1]))
        # More than half of the hosts must be on it. Exactly half is enough if the user named it.
        if 2 * len(network.hosts) + is_named <= len(self._run.hosts) or network.is_one_cable:
            return False
        host_networks = (self.network_of.get((host.name, nic.name)) for nic in host.interfaces)
        is_direct = any(
            other and len(other.hosts) == 2 and other.speed >= network.speed
            for other in host_networks
        )
        return not (is_direct and len(network.hosts) == 2)

    def absences(self) -> Iterator[tuple[Host, Network]]:
        """Yields (host, network) for each host that has no interface for a common network.

        A network is common if at least half of the hosts are on it.
        """
        explained = {
            (gap.port.host.name, self.network_of.get(gap.partner.key))
            for gap in self.gaps
            if gap.partner
        }
        common = (
            network for network in self.networks if 2 * len(network.hosts) >= len(self._run.hosts)
        )
        for network in common:
            example = network.ports[0]
            for host in (host for host in self._run.hosts if host.name not in network.hosts):
                candidates = (HostNic(host, nic) for nic in with_hardware(host))
                has_match = any(
                    _basis(port, example) in (Basis.SUBNET, Basis.NAME) for port in candidates
                )
                if not has_match and (host.name, network) not in explained:
                    yield host, network

    def faster_untested(self) -> list[HostNic]:
        """Returns the untested interfaces that a user might wrongly assume a pass covers.

        They are either faster than their host's tested links, regardless of `--iface`, or equally
        fast and skipped only because they have no IP address.
        """
        wanted = {gap.port.key for gap in self.gaps if gap.is_sure or self.is_named(gap.port)}
        ports = (HostNic(host, nic) for host in self._run.hosts for nic in host.interfaces)
        return [
            port
            for port in ports
            if port.key not in self.network_of and (port.is_cabled or port.key in wanted)
            if port.speed > self._fastest.get(port.host.name, 0) or self.lacks_only_address(port)
            if is_wired(*port)
            if not (cabling.may_be_internal(*port) or self.serves_another_network(port))
        ]

    def lacks_only_address(self, port: HostNic) -> bool:
        """Returns whether a NIC with no address is up, unused, and as fast as the tested links."""
        host, nic = port
        if port.key not in self._unlinked or not port.lacks_address or nic.undecodable_name:
            return False
        if not 0 < port.speed >= self.best_speed(host) or self.serves_another_network(port):
            return False
        is_in_use = (
            nic.driver in BMC_DRIVERS
            # Virtual machines and containers use these NICs with addresses of their own.
            or nic.physical_function
            or nic.virtual_functions
            or any(nic.name in other.lower for other in host.interfaces)
            or any(
                twin.configured_ips or (host.name, twin.name) in self.network_of
                for twin in host.twins_of(nic)
            )
        )
        return not is_in_use

    def faster_without_address(self, speed: float) -> list[HostNic]:
        """Returns the NICs whose lack of an IP address keeps the hosts from a faster network.

        There are none unless every host has a cabled NIC that is faster than `speed`, and that
        neither `--iface` leaves out nor another network uses.
        """
        linked = (port for network in self.networks for port in network.ports)
        faster = [
            port
            for port in (*linked, *(gap.port for gap in self.gaps))
            if assured_rate(*port) > speed and not self.serves_another_network(port)
        ]
        on_link = [
            port
            for port in faster
            if port.key in self.network_of and port.lacks_address
            if not any(twin.configured_ips for twin in port.host.twins_of(port.interface))
        ]
        unaddressed = [*on_link, *filter(self.lacks_only_address, faster)]
        waiting = {port.host.name for port in unaddressed}
        ready = {port.host.name for port in faster if port.is_ready}
        # If all hosts have a fast NIC with an address, one more that has no peer is a spare.
        is_spare = waiting <= ready and len(waiting) == 1 and not on_link
        return [] if is_spare or len(waiting | ready) < len(self._run.hosts) else unaddressed

    def _gap(self, port: HostNic, free: "_FreePorts") -> Gap:
        bases = ((remote, _basis(port, remote)) for remote in free.candidates_for(port))
        gaps = [Gap(port, remote, basis) for remote, basis in bases if basis is not None]
        return min(gaps, key=self._likelihood, default=Gap(port, None, None))

    def _free_ports(self, host: str) -> "_FreePorts":
        ports = (HostNic(peer, nic) for peer in self.peers.get(host, ()) for nic in peer.interfaces)
        return _FreePorts([port for port in ports if self._is_free_for(host, port)])

    def _likelihood(self, gap: Gap) -> tuple[object, ...]:
        """Returns a sort key that puts the gap with the likeliest partner first."""
        assert gap.partner
        # Unused interfaces also resemble each other, so prefer a peer that is ready for use.
        is_spare = not gap.is_sure and not gap.partner.is_ready
        return (
            not gap.is_sure,
            gap.basis == Basis.NIC,
            is_spare,
            gap.basis,
            not gap.partner.is_ready,
        )

    def _is_free_for(self, host: str, remote: HostNic) -> bool:
        """Returns whether `remote` has no link, or is on a network that `host` is missing from."""
        network = self.network_of.get(remote.key)
        return host not in network.hosts if network else remote.key in self._unlinked


class _FreePorts:
    """The peers' interfaces that are available to pair, indexed because there may be hundreds."""

    def __init__(self, ports: list[HostNic]) -> None:
        self._ports = ports
        self._addresses = [
            (index, address)
            for index, port in enumerate(ports)
            for address in port.interface.configured_ips
        ]
        self._routes = [
            (index, subnet) for index, port in enumerate(ports) for subnet in _routed_subnets(port)
        ]
        self._by_name = grouped((port.interface.name, index) for index, port in enumerate(ports))
        # Equivalent interfaces are equally likely peers, so only the first of each kind is kept.
        self._by_subnet: dict[Subnet, dict[bool, int]] = {}
        for index, address in self._addresses:
            self._by_subnet.setdefault(address.network, {}).setdefault(ports[index].is_ready, index)
        self._by_nic: dict[object, int] = {}
        for index, port in enumerate(ports):
            if nics := port.host.nics_under(port.interface):
                signature = port.host.name, nics[0].name, bool(port.speed), port.is_ready
                self._by_nic.setdefault(signature, index)

    def candidates_for(self, port: HostNic) -> list[HostNic]:
        """Returns an ordered shortlist that includes the likeliest peer of `port`."""
        addresses, subnets = port.interface.configured_ips, _routed_subnets(port)
        indices = {
            index
            for address in addresses
            for index in self._by_subnet.get(address.network, {}).values()
        }
        indices.update(
            index for subnet in subnets for index, remote in self._addresses if remote in subnet
        )
        indices.update(
            index for local in addresses for index, subnet in self._routes if local in subnet
        )
        if port.host.nics_under(port.interface):
            indices.update(self._by_name.get(port.interface.name, ()), self._by_nic.values())
        return [self._ports[index] for index in sorted(indices)]


def with_hardware(host: Host) -> Iterator[Interface]:
    """Yields the host's interfaces, except bridges that have no NIC beneath them."""
    return (nic for nic in host.interfaces if nic.kind != "bridge" or host.nics_under(nic))


def _basis(local: HostNic, remote: HostNic) -> Basis | None:
    """Returns the strongest evidence that the two interfaces should be connected, if any."""
    local_interface, remote_interface = local.interface, remote.interface
    subnets = (
        a.network == b.network
        for a in local_interface.configured_ips
        for b in remote_interface.configured_ips
    )
    if any(subnets):
        return Basis.SUBNET
    if _has_route(local, remote) or _has_route(remote, local):
        return Basis.ROUTE
    nics = local.host.nics_under(local_interface), remote.host.nics_under(remote_interface)
    if not all(nics) or nics[0][0].kind != nics[1][0].kind:
        return None
    if local_interface.name == remote_interface.name:
        return Basis.NAME
    local_nic, remote_nic = nics[0][0], nics[1][0]
    if local_nic.driver != remote_nic.driver or (
        local.speed and remote.speed and not _same_max_speed(local_nic, remote_nic)
    ):
        return None
    is_same_slot = (
        local_nic.pcie and remote_nic.pcie and local_nic.pcie.address == remote_nic.pcie.address
    )
    return Basis.SLOT if is_same_slot else Basis.NIC


def _same_max_speed(first: Interface, second: Interface) -> bool:
    return (first.best_bits_per_s or first.bits_per_s) == (
        second.best_bits_per_s or second.bits_per_s
    )


def _has_route(local: HostNic, remote: HostNic) -> bool:
    subnets = _routed_subnets(local)
    return any(
        address in subnet for subnet in subnets for address in remote.interface.configured_ips
    )


def _routed_subnets(port: HostNic) -> list[Subnet]:
    routes = (route for route in port.host.network.routes if route.interface == port.interface.name)
    return [route.subnet for route in routes if not route.is_default]


def subnet_of(
    interface: Interface, address: str
) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    """Returns the interface's subnet that contains `address`, if any."""
    wanted = ipaddress.ip_address(address)
    return next((ip.network for ip in interface.ips if wanted in ip.network), None)
