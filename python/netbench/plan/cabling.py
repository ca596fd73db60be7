"""Works out which interface of one host is connected to which interface of another.

Addresses only suggest candidates, since several NICs may share a subnet. A candidate becomes a link
once a TCP connection bound to both interfaces succeeds.
"""

import ipaddress
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from ..model.evidence import UntestedInterface
from ..model.inventory import Address, Host, Interface
from ..model.network import MAIN_TABLE
from ..model.targets import Selector
from ..model.topology import End, Path
from .expected_links import AddressedNics, Ledger, expected_links
from .likely_pairs import is_veth, likely_pairs, omits_pairs
from .selection import selected, usable_addresses
from .shadowed_addresses import shadowed_addresses


class RouteKind(IntEnum):
    """How two addresses might reach each other, in the order that applications prefer."""

    IPV4_SUBNET = 0
    IPV6_SUBNET = 1
    ROUTED = 2
    LINK_LOCAL = 3
    INFINIBAND = 4


@dataclass(frozen=True)
class Candidate:
    """A pair of interfaces on two hosts that may be connected."""

    path: Path
    route: RouteKind
    #: Whether each end shares its physical port with another interface (its twin).
    twinned: tuple[bool, bool] = (False, False)

    @property
    def on_shared_subnet(self) -> bool:
        return self.route <= RouteKind.IPV6_SUBNET

    @property
    def claims(self) -> set[tuple[str, ...]]:
        """Returns keys that no other accepted candidate may share.

        An interface has at most one link to each other host. The exception is an interface without
        a twin that faces twins: it may have a link to each.
        """
        ends = zip(
            self.path.ends, self.path.ends[::-1], self.twinned, self.twinned[::-1], strict=True
        )
        return {
            (*end.port, other.host, other.interface if faces_twins and not is_twin else "")
            for end, other, is_twin, faces_twins in ends
        }

    @property
    def preference(self) -> tuple[RouteKind, bool]:
        """Returns a sort key: the preferred kind of route first, then equal interface names."""
        return self.route, self.path.ends[0].interface != self.path.ends[1].interface


def candidates(
    pairs: Sequence[tuple[Host, Host]], selectors: Sequence[Selector]
) -> list[Candidate]:
    """Returns the pairs of interfaces to try between each pair of hosts, most likely first."""
    hosts = {host.name: host for pair in pairs for host in pair}.values()
    addressed = {host.name: _addressed_nics(host, selectors) for host in hosts}
    ips_by_host = {
        host.name: {address.ip for nic in host.interfaces for address in nic.ips} for host in hosts
    }
    # These are tried all the same, so that the link fails as it does for a job.
    shadowed = {(entry.owner.name, entry.address.ip) for entry in shadowed_addresses(hosts)}
    result = []
    for first, second in pairs:
        # Connecting to an address that both hosts have, such as docker0's, never leaves the host.
        shared_ips = ips_by_host[first.name] & ips_by_host[second.name]
        local, remote = (
            [
                (nic, address)
                for nic, address in addressed[host.name]
                if address.ip not in shared_ips or (host.name, address.ip) in shadowed
            ]
            for host in (first, second)
        )
        result += _preferred_routes_only(list(_pairings(first, local, second, remote)))
    return sorted(result, key=lambda candidate: candidate.preference)


def hosts_with_too_many_addresses(
    pairs: Sequence[tuple[Host, Host]], selectors: Sequence[Selector]
) -> set[str]:
    """Returns the hosts whose addresses are too many for `candidates` to pair in every way."""
    hosts = {host.name: host for pair in pairs for host in pair}.values()
    addressed = {host.name: _addressed_nics(host, selectors) for host in hosts}
    names = ((first.name, second.name) for first, second in pairs)
    return {
        name
        for pair in names
        if omits_pairs(addressed[pair[0]], addressed[pair[1]])
        for name in pair
    }


def _addressed_nics(host: Host, selectors: Sequence[Selector]) -> AddressedNics:
    return [
        (interface, address)
        for interface in selected(host, selectors)
        if interface.carrier and interface.kind != "loopback" and not interface.undecodable_name
        for address in usable_addresses(host, interface, selectors)
    ]


def _pairings(
    first: Host, local: AddressedNics, second: Host, remote: AddressedNics
) -> Iterator[Candidate]:
    for (local_nic, local_address), (remote_nic, remote_address) in likely_pairs(
        first, local, second, remote
    ):
        route = _route(local_address, remote_address)
        # A container host has dozens of veths with nothing but a link-local address.
        is_unrelated_veth = local_nic.name != remote_nic.name and any(
            map(is_veth, (local_nic, remote_nic))
        )
        if route is not None and not (route is RouteKind.LINK_LOCAL and is_unrelated_veth):
            ends = (
                End(first.name, local_nic.name, str(local_address.ip)),
                End(second.name, remote_nic.name, str(remote_address.ip)),
            )
            twinned = bool(first.twins_of(local_nic)), bool(second.twins_of(remote_nic))
            yield Candidate(Path(ends), route, twinned)


def _route(local: Address, remote: Address) -> RouteKind | None:
    if local.version != remote.version or local.is_link_local != remote.is_link_local:
        return None
    if local.version == 6 and local.is_link_local:
        return RouteKind.LINK_LOCAL
    if local.ip in remote.network or remote.ip in local.network:
        return RouteKind.IPV4_SUBNET if local.version == 4 else RouteKind.IPV6_SUBNET
    return RouteKind.ROUTED


def _preferred_routes_only(proposed: list[Candidate]) -> list[Candidate]:
    """Keeps only the preferred kind of address for each interface that shares a subnet with a peer.

    Otherwise a link on which IPv4 is blocked would pass over IPv6, and applications would still
    fail. NICs with several peers in a subnet keep link-local IPv6 as a fallback, because the wrong
    NIC may answer ARP.
    """
    best_route: dict[tuple[str, str], RouteKind] = {}
    peers: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for candidate in proposed:
        for end, other in itertools.permutations(candidate.path.ends):
            if candidate.on_shared_subnet:
                best_route[end.port] = min(
                    candidate.route, best_route.get(end.port, candidate.route)
                )
                peers.setdefault(end.port, set()).add(other.port)

    def is_needed(candidate: Candidate, end: End) -> bool:
        has_unreliable_arp = len(peers.get(end.port, ())) > 1
        fallback = has_unreliable_arp and candidate.route is RouteKind.LINK_LOCAL
        return fallback or candidate.route == best_route.get(end.port, candidate.route)

    return [
        candidate
        for candidate in proposed
        if all(is_needed(candidate, end) for end in candidate.path.ends)
    ]


def fallbacks(proposed: Sequence[Candidate]) -> list[Candidate]:
    """Returns the link-local candidates whose interfaces also share a subnet with a peer."""
    on_subnet = {
        end.port
        for candidate in proposed
        if candidate.on_shared_subnet
        for end in candidate.path.ends
    }
    link_local = (candidate for candidate in proposed if candidate.route is RouteKind.LINK_LOCAL)
    return [
        candidate
        for candidate in link_local
        if all(end.port in on_subnet for end in candidate.path.ends)
    ]


def without_arp_flux(
    proposed: Sequence[Candidate], reached: Sequence[Candidate], hosts: Sequence[Host]
) -> list[Candidate]:
    """Drops the IPv4 candidates that ARP flux makes unreliable.

    NICs of one host on the same segment answer ARP for each other, so IPv4 may work only
    intermittently. `reached` are the link-local fallbacks that connected. They reveal such NICs,
    and are used instead of IPv4.
    """
    flux_hosts = {host.name for host in hosts if host.answers_arp_on_any_nic}
    peer_nic_counts = Counter(
        (local.port, remote.host)
        for candidate in reached
        for local, remote in itertools.permutations(candidate.path.ends)
    )
    unreliable = {
        nic for (nic, peer), count in peer_nic_counts.items() if count > 1 and peer in flux_hosts
    }
    return [
        candidate
        for candidate in proposed
        if candidate.route is not RouteKind.IPV4_SUBNET
        or unreliable.isdisjoint(candidate.path.ports)
    ]


def non_conflicting(proposed: Iterable[Candidate], chosen: Iterable[Candidate]) -> list[Candidate]:
    """Returns the candidates that do not conflict with any of `chosen`."""
    taken = {claim for candidate in chosen for claim in candidate.claims}
    return [candidate for candidate in proposed if not candidate.claims & taken]


def match(proposed: Iterable[Candidate]) -> list[Candidate]:
    """Greedily accepts candidates in order, skipping those that conflict with an accepted one."""
    chosen: list[Candidate] = []
    taken: set[tuple[str, ...]] = set()
    for candidate in proposed:
        if not candidate.claims & taken:
            chosen.append(candidate)
            taken |= candidate.claims
    return chosen


def blocked(proposed: Sequence[Candidate], working: Sequence[Candidate]) -> list[Candidate]:
    """Returns the candidates that share a subnet but failed to connect."""
    return broken_links(
        (
            candidate
            for candidate in non_conflicting(proposed, working)
            if candidate.on_shared_subnet
        ),
        working,
    )


def broken_links(failed: Iterable[Candidate], working: Sequence[Candidate]) -> list[Candidate]:
    """Returns the failed candidates that count as broken links.

    A failure is expected, and ignored, if both interfaces already belong to working links.
    """
    in_use = {end.port for candidate in working for end in candidate.path.ends}
    return match(
        candidate
        for candidate in failed
        if not all(end.port in in_use for end in candidate.path.ends)
    )


def overlooked(
    pairs: Sequence[tuple[Host, Host]],
    selectors: Sequence[Selector],
    chosen: Iterable[Candidate],
    works: Callable[[Path], bool],
) -> list[Candidate]:
    """Returns a candidate for each subnet or route between two hosts that `chosen` leaves out."""
    hosts = {host.name: host for pair in pairs for host in pair}
    ledger, added = Ledger(hosts.values()), []
    for candidate in chosen:
        ledger.add(candidate.path.ports, works(candidate.path))
    for link in expected_links(pairs, lambda host: _addressed_nics(host, selectors)):
        if not (ledger.covers(link) or ledger.is_across_a_ring(link)):
            path = link.path
            on_subnet = RouteKind.IPV6_SUBNET if path.is_ipv6 else RouteKind.IPV4_SUBNET
            route = on_subnet if link.subnet else RouteKind.ROUTED
            added.append(Candidate(path, route))
            ledger.add(path.ports, works=False)
    return added


def infiniband_candidates(
    pairs: Iterable[tuple[Host, Host]], selectors: Sequence[Selector]
) -> Iterator[Candidate]:
    """Yields pairs of InfiniBand ports that appear to share a fabric.

    Only an RDMA test can confirm that they do.
    """

    def ends(host: Host) -> list[tuple[End, str]]:
        """Returns each active InfiniBand port of the host, with the ID of its fabric."""
        return [
            (End(host.name, nic.name, f"LID {nic.rdma.lid}"), nic.rdma.fabric)
            for nic in selected(host, selectors)
            if nic.rdma and nic.rdma.active and nic.rdma.fabric and not nic.undecodable_name
        ]

    for first, second in pairs:
        for (local, local_fabric), (remote, remote_fabric) in itertools.product(
            ends(first), ends(second)
        ):
            if local_fabric == remote_fabric and local.address != remote.address:
                yield Candidate(Path((local, remote), rdma_only=True), RouteKind.INFINIBAND)


def may_be_internal(host: Host, nic: Interface) -> bool:
    """Returns whether `nic` looks like the adapter that manages a GPU board's NVSwitches.

    That adapter has four PCI functions and is not connected to another host.
    """
    if nic.kind != "infiniband" or not nic.pcie:
        return False
    pcie_links = [other.pcie.link for other in host.interfaces if other.pcie]
    return pcie_links.count(nic.pcie.link) == 4


def serves_another_network(host: Host, nic: Interface, cluster_ips: Collection[str]) -> bool:
    """Returns whether `nic` appears to belong to a network other than the one under test.

    It does if it has the default route, routes only to other destinations, or has neighbours that
    are not among `cluster_ips`, the addresses of the hosts under test.
    """
    routes = [
        route for route in host.network.routes if route.interface == nic.name and route.gateway
    ]
    # Gateways do not count, nor do link-local neighbours, which appear without any traffic.
    gateways = {route.gateway for route in routes}
    neighbours = (ip for ip in host.network.neighbours.get(nic.name, ()) if ip[:5] != "fe80:")
    has_foreign_neighbours = any(ip not in cluster_ips and ip not in gateways for ip in neighbours)
    is_uplink = any(route.is_default and route.table == MAIN_TABLE for route in routes)
    routed_subnets = [route.subnet for route in routes if not route.is_default]
    addresses = map(ipaddress.ip_address, cluster_ips if routed_subnets else ())
    routes_to_cluster = any(address in subnet for address in addresses for subnet in routed_subnets)
    return nic.carrier and (
        has_foreign_neighbours or is_uplink or (bool(routed_subnets) and not routes_to_cluster)
    )


def all_addresses(hosts: Iterable[Host]) -> set[str]:
    return {str(address.ip) for host in hosts for nic in host.interfaces for address in nic.ips}


def is_blocked_by_its_name(host: Host, interface: Interface, hosts: Sequence[Host]) -> bool:
    """Returns whether an interface may be on a link, but has a name that cannot be bound to."""
    if not (interface.undecodable_name and interface.carrier):
        return False
    subnets = {address.network for address in interface.configured_ips}
    others = (nic for peer in hosts if peer.name != host.name for nic in peer.interfaces)
    shares_subnet = any(ip.network in subnets for nic in others for ip in nic.configured_ips)
    return shares_subnet or bool(host.nics_under(interface))


def find_untested_interfaces(
    hosts: Sequence[Host], selectors: Sequence[Selector], links: Sequence[Path]
) -> list[UntestedInterface]:
    """Returns the selected interfaces that belong to no link, each with the reason.

    Virtual interfaces without an address, such as a container host's veths, are left out.
    """
    linked, cluster_ips = {end.port for link in links for end in link.ends}, all_addresses(hosts)
    untested = []
    for host in hosts:
        for nic in selected(host, selectors):
            configured = nic.configured_ips or nic.kind == "infiniband"
            if (host.name, nic.name) not in linked and (configured or host.nics_under(nic)):
                reason_if_up = "reaches none of the other hosts" if configured else "no address"
                if configured and serves_another_network(host, nic, cluster_ips):
                    reason_if_up = "serves another network"
                if configured and any(peer.is_cut_off for peer in hosts if peer is not host):
                    reason_if_up = "may lead to a container that cannot be reached"
                if nic.undecodable_name:
                    reason_if_up = "its name is not UTF-8"
                reason = reason_if_up if nic.carrier else "no carrier" if nic.up else "down"
                untested.append(UntestedInterface(host.name, nic.name, reason))
    return untested
