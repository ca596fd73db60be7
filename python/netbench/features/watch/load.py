"""Link utilisation: the share of the time for which a job keeps each link busy."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...checks.ceilings import attainable, rdma_ceiling, tcp_ceiling
from ...grouping import grouped
from ...model.index import IndexedRun
from ...model.topology import End, Path, PortPair
from ...model.watch import Traffic, TrafficChannel
from .timeline import MIN_DATA_BITS_PER_S, Timeline

# An interface that carries less than this share of its twin's bytes counts as idle.
MIN_TWIN_SHARE = 0.02


class Load(NamedTuple):
    """The utilisation of one physical port, in its busier direction."""

    #: The port's flow that sent the most.
    flow: TrafficChannel
    #: The port's interfaces that are in use. A DGX Spark has two on each port, called twins.
    interfaces: list[str]
    bits_per_s: float
    ceiling: float | None
    #: The share of the time that the bytes would take at the ceiling.
    transfer_share: float
    #: The share of the time in which bytes were queued for the link.
    queued_share: float
    #: The port's RDMA interfaces that are not in use, and the ceiling if they were.
    idle_twins: list[str]
    port_ceiling: float | None

    @property
    def busy_share(self) -> float:
        return max(self.transfer_share, self.queued_share)


def remote_flows(run: IndexedRun) -> list[TrafficChannel]:
    """Returns the flows that carried the job's data between hosts."""
    timeline = run.derived(Timeline)
    min_bytes = MIN_DATA_BITS_PER_S * timeline.seconds / 8 if timeline.has_only_counters else 1
    remote = (flow for flow in timeline.flows if flow.peer != flow.host and flow.interface)
    return [flow for flow in remote if max(flow.sent, flow.received) >= min_bytes]


def traffic(run: IndexedRun) -> list[Traffic]:
    """Returns the mean rate and utilisation for each sender, receiver and physical port."""
    directions = grouped(((f.host, f.peer, _port_of(run, f)), f) for f in remote_flows(run))
    rows = []
    for (host, peer, _), flows in directions.items():
        load, first = _load(run, flows, _bytes_sent), flows[0]
        # Counters do not name the peer, but with two hosts it can only be the other.
        if not peer and len(run.hosts) == 2 and not run.derived(Timeline).watch.is_partial:
            peer = next(other.name for other in run.hosts if other.name != host)
        far_ends = (flow.peer_interface for flow in flows if flow.interface in load.interfaces)
        remote = list(dict.fromkeys(filter(None, far_ends)))
        rows.append(
            Traffic(
                sender=host,
                receiver=peer,
                interfaces={host: load.interfaces} | ({peer: remote} if peer and remote else {}),
                by=first.by,
                bits_per_s=load.bits_per_s,
                ceiling_bits_per_s=load.ceiling,
                busy_share=load.busy_share if load.ceiling or first.by == "tcp" else None,
            )
        )
    return sorted(rows, key=lambda row: (run.positions[row.sender], row.receiver or ""))


def interface_loads(run: IndexedRun) -> list[Load]:
    """Returns the load on each physical port that the job uses, the busiest first."""
    by_port = grouped(((flow.host, _port_of(run, flow)), flow) for flow in remote_flows(run))
    loads = (_load(run, flows, _bytes_in_busier_direction) for flows in by_port.values())
    return sorted(loads, key=lambda load: (load.busy_share, load.bits_per_s), reverse=True)


def highest_load(run: IndexedRun) -> Load | None:
    return next(iter(run.derived(interface_loads)), None)


def _port_of(run: IndexedRun, flow: TrafficChannel) -> str:
    """Returns a key that is the same for twins, the interfaces of one physical port."""
    return run.port(flow.host, flow.interface)[1].port_id or flow.interface


def _bytes_sent(flows: Sequence[TrafficChannel]) -> int:
    return sum(flow.sent for flow in flows)


def _bytes_in_busier_direction(flows: Sequence[TrafficChannel]) -> int:
    return max(_bytes_sent(flows), sum(flow.received for flow in flows))


def _load(
    run: IndexedRun,
    flows: Sequence[TrafficChannel],
    bytes_of: Callable[[Sequence[TrafficChannel]], int],
) -> Load:
    """Returns the load of flows that share a physical port."""
    by_interface = grouped((flow.interface, flow) for flow in flows)
    min_bytes = MIN_TWIN_SHARE * max(map(bytes_of, by_interface.values()))
    used = {name: group for name, group in by_interface.items() if bytes_of(group) >= min_bytes}
    in_use = [flow for group in used.values() for flow in group]
    watch, largest = run.derived(Timeline).watch, max(in_use, key=lambda flow: flow.sent)
    seconds = watch.lost.get(largest.host) or watch.seconds
    host, nic = run.port(largest.host, largest.interface)
    idle = [twin.name for twin in host.twins_of(nic) if twin.rdma and twin.name not in used]
    # The port can be full, or else the PCIe link of one of its twins.
    transfer_shares = (
        8 * bytes_of(group) / seconds / (_ceiling(run, group) or math.inf)
        for group in (flows, *used.values())
    )
    return Load(
        flow=largest,
        interfaces=list(used),
        bits_per_s=8 * bytes_of(flows) / seconds,
        ceiling=_ceiling(run, in_use),
        transfer_share=min(1, max(transfer_shares)),
        queued_share=min(1, max(flow.backlog_seconds for flow in flows) / seconds),
        idle_twins=idle,
        port_ceiling=_ceiling(run, in_use, idle),
    )


def _ceiling(
    run: IndexedRun, flows: Sequence[TrafficChannel], idle_twins: Sequence[str] = ()
) -> float | None:
    """Returns the highest rate of the flows' link, or of the local NICs if the peer is unknown."""
    largest = max(flows, key=lambda flow: flow.sent)
    has_peer = bool(largest.peer and largest.peer_interface)

    def rail(flow: TrafficChannel) -> Path:
        local = End(flow.host, flow.interface, flow.address)
        remote = End(flow.peer or "", flow.peer_interface or "", "")
        return Path((local, remote if has_peer else local))

    rails = dict.fromkeys(
        rail(flow)
        for flow in flows
        if not has_peer or (flow.peer == largest.peer and flow.peer_interface)
    )
    link = PortPair(tuple(rails), tuple((largest.host, name) for name in idle_twins))
    expected = run.expected.get(largest.host, {}).get(largest.interface)
    ceiling_of = rdma_ceiling if largest.by == "rdma" else tcp_ceiling
    hosts = list(map(run.host, link.hosts))
    ceiling = attainable(ceiling_of(hosts, link, ((None, expected),) if expected else ()))
    return ceiling.bits_per_s if ceiling else None
