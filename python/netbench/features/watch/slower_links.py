"""Detects a job that uses a slower link than the hosts share, or TCP where RDMA is available.

The better link is inferred from the hosts' inventories. `watch` sends no traffic to test it.
"""

from dataclasses import replace
from typing import NamedTuple

import msgspec

from ...checks.ceilings import assured_rate, line_rate
from ...checks.jobs.host_ring import fastest_ring
from ...checks.jobs.links import Networks
from ...model.evidence import Reach
from ...model.index import IndexedRun, indexed
from ...model.jobs import InterfaceSelection
from ...model.topology import JobLinks
from ...model.watch import TrafficChannel
from ...plan import cabling, pairs
from .load import remote_flows
from .timeline import Timeline

# A link counts as slower if its rate is below this fraction of the best link's.
MAX_SLOWER_RATIO = 0.75
# The share of the job's bytes that must cross slower links for that to be reported. It is higher
# for interface counters, which include other programs' traffic.
MIN_SLOW_SHARE, MIN_SLOW_SHARE_OF_COUNTERS = 0.1, 0.9


class SlowerLink(NamedTuple):
    #: The largest flow over the slower link.
    flow: TrafficChannel
    #: The hosts that send over it.
    hosts: list[str]
    #: The share of the job's bytes that cross it.
    share: float
    recommended: InterfaceSelection
    #: Whether the job uses the right link, and only leaves RDMA unused.
    lacks_rdma: bool


def best_links(run: IndexedRun) -> JobLinks | None:
    """Returns the links that `doctor` would recommend, assuming that each shared subnet works."""
    job_hosts = {flow.host for flow in run.derived(Timeline).flows}
    hosts = [host for host in run.hosts if host.name in job_hosts]
    if len(hosts) < 2:
        return None
    candidates = cabling.candidates(pairs.choose(hosts, None), ())
    assumed = []
    for link in cabling.match(link for link in candidates if link.on_shared_subnet):
        nics = [run.port(*end.port)[1] for end in link.path.ends]
        has_rdma = all(nic.rdma and nic.rdma.active and not nic.rdma.software for nic in nics)
        assumed += [
            Reach(
                sender=path.hosts[0],
                receiver=path.hosts[1],
                interfaces=path.interfaces,
                addresses=path.addresses,
                routed_by=path.ends[0].interface,
                rdma=has_rdma or None,
            )
            for path in (link.path, link.path.reversed())
        ]
    as_if_probed = indexed(msgspec.structs.replace(run, hosts=hosts, reachability=assumed))
    timeline = run.derived(Timeline)
    libraries = {rank.library for rank in timeline.watch.processes}
    if "mlx" in libraries:
        return fastest_ring(as_if_probed)
    links = Networks(as_if_probed).for_job
    # Nothing suggests that a program without a known library could use RDMA.
    if links and libraries == {None} and not timeline.uses_rdma:
        return replace(links, rdma=(), is_ring=False)
    return links


def find_slower_link(run: IndexedRun) -> SlowerLink | None:
    """Returns the slower link that the job uses, or None if it already uses the best."""
    links = run.derived(best_links)
    flows = [f for f in remote_flows(run) if f.sent and f.peer in (None, *run.positions)]
    if not links or not flows:
        return None

    def rate_of(hostname: str, interface: str) -> float | None:
        host, nic = run.port(hostname, interface)
        # Wi-Fi and tunnels report no speed, and are assumed to be slower than any wired link.
        fallback = 0.0 if nic.kind in ("wifi", "tunnel") else None
        return run.expected.get(hostname, {}).get(interface) or line_rate(host, nic) or fallback

    # Thunderbolt may report no speed, or one far above what it carries.
    best_rate = min(
        run.expected.get(end.host, {}).get(end.interface) or assured_rate(*run.port(*end.port))
        for end in links.rails[0].ends
    )

    def is_slower(flow: TrafficChannel) -> bool:
        ends = [(flow.host, flow.interface), (flow.peer, flow.peer_interface)]
        rates = (rate_of(host, interface) for host, interface in ends if host and interface)
        return any(rate is not None and rate < MAX_SLOWER_RATIO * best_rate for rate in rates)

    slower = list(filter(is_slower, flows))
    share = sum(flow.sent for flow in slower) / sum(flow.sent for flow in flows)
    has_only_counters = run.derived(Timeline).has_only_counters
    is_slow = share >= (MIN_SLOW_SHARE_OF_COUNTERS if has_only_counters else MIN_SLOW_SHARE)
    if not is_slow and not (links.rdma and all(flow.by == "tcp" for flow in flows)):
        return None
    affected = slower if is_slow else flows
    largest = max(affected, key=lambda flow: flow.sent)
    interfaces = tuple(
        end.interface for rail in links.rails for end in rail.ends if end.host == largest.host
    )
    return SlowerLink(
        flow=largest,
        hosts=sorted({flow.host for flow in affected}),
        share=share if is_slow else 1.0,
        recommended=InterfaceSelection(interfaces, "rdma" if links.rdma else "tcp"),
        lacks_rdma=not is_slow,
    )
