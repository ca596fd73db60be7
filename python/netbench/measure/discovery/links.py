"""Trying the candidate pairs of cards, to find the links."""

from collections.abc import Iterable

from ...agent.messages import Call, Dialled, SurveyCalls
from ...cluster.agent import RemoteError, Result
from ...cluster.cluster import Cluster
from ...cluster.replies import settle
from ...grouping import grouped
from ...model.evidence import Fault, Reach
from ...model.inventory import Host
from ...model.topology import Path, Topology
from ...options.table import Options
from ...plan import cabling
from ...plan.cabling import Candidate
from ...plan.networks import by_network
from ...plan.pairs import choose
from ...plan.port_pairs import by_port
from .mtu_probe import probe_packets
from .rdma_probe import probe

# Long enough for TCP to repeat a call that was lost.
DIAL_SECONDS = 1.3

# How a call from each path's first end to its second went.
Calls = dict[Path, Dialled]
Probes = dict[Path, Fault | None]


def discover(cluster: Cluster, options: Options, with_rdma: bool) -> Topology:
    """A host that is lost meanwhile is left out."""
    pairs = choose(cluster.hosts, options.pairs)
    chosen, calls = _dial_candidates(cluster, cabling.candidates(pairs, options.iface))
    rdma: Probes = {}
    if with_rdma:
        rdma = probe(cluster, [c.path for c in chosen if _is_open(c.path, calls)])
        chosen += _try_infiniband(cluster, cabling.without_ip(pairs, options.iface), chosen, rdma)
    links = _in_order([candidate.path for candidate in chosen], pairs)
    ways = [way for path in links for way in (path, path.reversed())]
    packets = probe_packets(cluster, [way for way in ways if _connects(way, calls)])
    lost, reachability = cluster.lost, []
    links = [link for link in links if lost.keys().isdisjoint(link.hosts)]
    working = [link for link in links if link.rdma_only or _is_open(link, calls)]
    for link in links:
        for way in (link, link.reversed()):
            reach = _describe(cluster, way, calls.get(way, _outcome(None)))
            reach.largest_packet, reach.known_mtu = packets.get(way, (None, None))
            if link in rdma:
                reach.rdma, reach.rdma_fault = not rdma[link], rdma[link]
            reachability.append(reach)
    hosts = {host.name: host for host in cluster.hosts}
    return Topology(
        links, working, by_port(hosts, options.iface, links, set(working)), reachability
    )


def _dial_candidates(cluster: Cluster, found: list[Candidate]) -> tuple[list[Candidate], Calls]:
    fallbacks = cabling.fallbacks(found)
    calls = _dial(cluster, _both_ways(fallbacks))
    reached = [candidate for candidate in fallbacks if _is_open(candidate.path, calls)]
    found = cabling.without_arp_flux(found, reached, cluster.hosts)
    chosen: list[Candidate] = []
    # A pair that leads nowhere costs a time-out, so the unlikely ones wait for what is left over.
    stages = (
        [c for c in found if c.on_shared_subnet and not c.preference[1]],
        [c for c in found if c.on_shared_subnet and c.preference[1]],
        [c for c in found if not c.on_shared_subnet],
    )
    for stage in stages:
        trying = cabling.still_open(stage, chosen)
        calls |= _dial(cluster, [way for way in _both_ways(trying) if way not in calls])
        chosen += cabling.match(c for c in trying if _is_open(c.path, calls))
    one_way = [c for c in cabling.still_open(found, chosen) if _gets_through(c.path, calls)]
    chosen += cabling.match(one_way)
    return chosen + cabling.blocked(found, chosen), calls


def _try_infiniband(
    cluster: Cluster, found: Iterable[Candidate], linked: list[Candidate], rdma: Probes
) -> list[Candidate]:
    """Ports of one name are tried first. Hosts that nothing joins are still reported as a pair."""
    left = sorted(cabling.still_open(found, linked), key=lambda candidate: candidate.preference)
    proved: list[Candidate] = []
    while trying := cabling.match(
        c for c in cabling.still_open(left, proved) if c.path not in rdma
    ):
        rdma |= probe(cluster, [candidate.path for candidate in trying])
        proved += [candidate for candidate in trying if not rdma[candidate.path]]
    joined = {tuple(one.path.hosts) for one in proved}
    unjoined = (one for one in left if tuple(one.path.hosts) not in joined)
    return proved + cabling.unexplained(unjoined, proved)


def _in_order(links: list[Path], pairs: list[tuple[Host, Host]]) -> list[Path]:
    """Network by network, so that a round holds links of one kind, and then pair by pair."""
    turns = {(first.name, second.name): turn for turn, (first, second) in enumerate(pairs)}
    links.sort(key=lambda link: (turns[link.hosts[0], link.hosts[1]], link.ends[0].interface))
    return [link for network in by_network(links) for link in network]


def _describe(cluster: Cluster, way: Path, call: Dialled) -> Reach:
    caller = cluster.host(way.hosts[0])
    # Every card may have the same link-local address, so the one that was called from goes first.
    cards = [caller.interface(way.ends[0].interface), *caller.interfaces]
    routed = (i.name for i in cards if any(str(a.ip) == call["routed_from"] for a in i.ips))
    return Reach(
        sender=way.hosts[0],
        receiver=way.hosts[1],
        interfaces=way.interfaces,
        addresses=way.addresses,
        error=call["error"],
        routed_by=next(routed, None),
        rdma_only=way.rdma_only,
    )


def _both_ways(found: list[Candidate]) -> list[Path]:
    return [way for candidate in found for way in (candidate.path, candidate.path.reversed())]


def _connects(way: Path, calls: Calls) -> bool:
    return way in calls and not calls[way]["error"]


def _is_open(path: Path, calls: Calls) -> bool:
    return _connects(path, calls) and _connects(path.reversed(), calls)


def _gets_through(path: Path, calls: Calls) -> bool:
    return _connects(path, calls) or _connects(path.reversed(), calls)


def _outcome(error: str | None) -> Dialled:
    return Dialled(error=error, routed_from=None)


def _dial(cluster: Cluster, ways: list[Path]) -> Calls:
    listening = grouped((end.host, end) for end in dict.fromkeys(way.ends[1] for way in ways))
    opening = (
        cluster.survey(host, SurveyCalls.listen, [(end.interface, end.address) for end in ends])
        for host, ends in listening.items()
    )
    opened = _from_those_left(cluster, settle(opening, "opening a port"))
    ports = {
        end: port
        for ends, host_ports in zip(listening.values(), opened, strict=True)
        for end, port in zip(ends, host_ports, strict=False)
        if port
    }
    calls = {way: _outcome("its address is not ready") for way in ways if way.ends[1] not in ports}
    calling = grouped((way.hosts[0], way) for way in ways if way not in calls)

    def call(way: Path) -> Call:
        caller, callee = way.ends
        return caller.interface, caller.address, callee.address, ports[callee]

    dialling = (
        cluster.survey(host, SurveyCalls.dial, list(map(call, own)), DIAL_SECONDS)
        for host, own in calling.items()
    )
    dialled = _from_those_left(cluster, settle(dialling, "finding links"))
    for own, outcomes in zip(calling.values(), dialled, strict=True):
        calls.update(zip(own, outcomes or [_outcome("lost")] * len(own), strict=True))
    for host in listening:
        cluster.survey(host, SurveyCalls.close_ports)
    return calls


def _from_those_left(cluster: Cluster, outcomes: list[list[Result] | Fault]) -> list[list[Result]]:
    """Nothing for a host that has been lost. Any other fault is raised."""
    for outcome in outcomes:
        if isinstance(outcome, Fault) and not cluster.is_lost(str(outcome.host)):
            raise RemoteError(outcome)
    return [[] if isinstance(outcome, Fault) else outcome for outcome in outcomes]
