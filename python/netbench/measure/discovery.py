"""Trying the candidate pairs of cards, to find the links."""

from dataclasses import dataclass

import msgspec

from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan import paths
from ..plan.options import Options
from ..plan.paths import Candidate, End, Path
from ..plan.selection import addresses_of
from ..results.evidence import Reach
from .packets import known_mtu, largest_packet

# Long enough for TCP to repeat a call that was lost.
DIAL_SECONDS = 1.3


class Call(msgspec.Struct, frozen=True):
    """How a call from a path's first end to its second went."""

    error: str | None
    #: The address that the routing table gives a program which is not bound to a card.
    routed_from: str | None = None


@dataclass(frozen=True)
class Topology:
    links: list[Path]
    #: The links on which each end can call the other.
    working: list[Path]
    #: For each link, in both directions.
    reachability: list[Reach]


def discover(cluster: Cluster, options: Options) -> Topology:
    found = paths.candidates(cluster.hosts, options.iface)
    calls: dict[Path, Call] = {}
    chosen: list[Candidate] = []
    # A pair that leads nowhere costs a time-out, so the unlikely ones wait for what is left over.
    stages = (
        [c for c in found if c.on_shared_subnet and not c.preference[1]],
        [c for c in found if c.on_shared_subnet and c.preference[1]],
        [c for c in found if not c.on_shared_subnet],
    )
    for stage in stages:
        trying = paths.still_open(stage, chosen)
        calls |= _dial(cluster, [way for c in trying for way in (c.path, c.path.reversed())])
        chosen += paths.match(c for c in trying if _is_open(c.path, calls))
    one_way = [c for c in paths.still_open(found, chosen) if _gets_through(c.path, calls)]
    chosen += paths.match(one_way)
    links = [candidate.path for candidate in chosen + paths.blocked(found, chosen)]
    order = {host.name: index for index, host in enumerate(cluster.hosts)}
    links.sort(key=lambda path: ([order[host] for host in path.hosts], path.ends[0].interface))
    working = [path for path in links if _is_open(path, calls)]
    ways = [way for path in links for way in (path, path.reversed())]
    return Topology(links, working, [_describe(cluster, way, calls[way]) for way in ways])


def _describe(cluster: Cluster, way: Path, call: Call) -> Reach:
    caller = cluster.host(way.hosts[0])
    # Every card may have the same link-local address, so the one that was called from goes first.
    cards = [caller.interface(way.ends[0].interface), *caller.interfaces]
    routed = (i.name for i in cards if any(str(a.ip) == call.routed_from for a in addresses_of(i)))
    return Reach(
        sender=way.hosts[0],
        receiver=way.hosts[1],
        interfaces=way.interfaces,
        addresses=way.addresses,
        error=call.error,
        routed_by=next(routed, None),
        largest_packet=None if call.error else largest_packet(cluster, way),
        known_mtu=None if call.error else known_mtu(cluster, way),
    )


def _is_open(path: Path, calls: dict[Path, Call]) -> bool:
    return not (calls[path].error or calls[path.reversed()].error)


def _gets_through(path: Path, calls: dict[Path, Call]) -> bool:
    return any(way in calls and not calls[way].error for way in (path, path.reversed()))


def _dial(cluster: Cluster, ways: list[Path]) -> dict[Path, Call]:
    if not ways:
        return {}
    listening: dict[str, list[End]] = {}
    for end in dict.fromkeys(way.ends[1] for way in ways):
        listening.setdefault(end.host, []).append(end)
    replies = (
        cluster.survey(host, "listen", ends=[(end.interface, end.address) for end in ends])
        for host, ends in listening.items()
    )
    opened = gather(replies, QUICK_SECONDS, "opening a port")
    ports = {
        end: port
        for ends, host_ports in zip(listening.values(), opened, strict=True)
        for end, port in zip(ends, host_ports, strict=True)
    }
    calls = {way: Call("its address is not ready") for way in ways if not ports[way.ends[1]]}
    calling: dict[str, list[Path]] = {}
    for way in ways:
        if way not in calls:
            calling.setdefault(way.hosts[0], []).append(way)

    def request(way: Path) -> tuple[str, str, str, int]:
        caller, callee = way.ends
        return caller.interface, caller.address, callee.address, ports[callee]

    replies = (
        cluster.survey(host, "dial", calls=list(map(request, own)), timeout=DIAL_SECONDS)
        for host, own in calling.items()
    )
    for own, outcomes in zip(
        calling.values(), gather(replies, QUICK_SECONDS, "finding links"), strict=True
    ):
        calls.update(zip(own, msgspec.convert(outcomes, list[Call]), strict=True))
    for host in listening:
        cluster.survey(host, "close_ports")
    return calls
