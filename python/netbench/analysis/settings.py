"""The variables that put a job on the fastest working link."""

from ..model.index import IndexedRun, indexed
from ..model.inventory import Host, Rdma
from ..model.run import Run
from ..model.topology import End, Path
from ..plan import steering
from ..plan.networks import by_network, spanning
from .ceilings import slowest_line_rate
from .findings.paths import is_blackhole


def fastest_network(run: IndexedRun) -> Path | None:
    """Among those that join all the hosts. A link of unknown speed comes last."""
    order = [host.name for host in run.hosts]
    reaches = {
        Path(tuple(End(h, r.interface_of(h), r.addresses[h]) for h in run.in_order(r))): r
        for r in run.reachability
        # Neither MPI nor Gloo can use a link-local IPv6 address.
        if not (r.rdma_only or r.addresses[r.sender].startswith("fe80:"))
    }
    merits = {}
    for links in by_network(list(reaches)):
        network = spanning(links, order)
        own = [reach for link in links for reach in run.reaches_of(reaches[link])]
        is_sound = not any(reach.error or is_blackhole(run, reach) for reach in own)
        if is_sound and len(network.ends) == len(order):
            routed = all(reach.is_routed for reach in own)
            merits[network] = routed, slowest_line_rate(network.cards(run.hosts))
    return max(merits, key=merits.__getitem__, default=None)


def for_hosts(recorded: Run) -> dict[str, dict[str, str]]:
    run = indexed(recorded)
    network = fastest_network(run) if len(run.hosts) > 1 else None
    if not network:
        return {}
    name, settings = steering.network_name(run.hosts, network), {}
    for host, card in network.cards(run.hosts):
        ports = _fastest_rdma(run, host)
        own = {"MASTER_ADDR": network.ends[0].address, **steering.for_job(card.name, ports, name)}
        if not ports and any(reach.rdma_fault for reach in run.reaches_from[host.name]):
            own["NCCL_IB_DISABLE"] = "1"
        settings[host.name] = own
    return settings


def _fastest_rdma(run: IndexedRun, host: Host) -> list[Rdma]:
    """All that were seen to work at the top speed: both twins of a port, and every rail."""
    working = [run.ends(reach) for reach in run.reaches_from[host.name] if reach.rdma]
    top = max(map(slowest_line_rate, working), default=0)
    ports = [both[0][1].rdma for both in working if slowest_line_rate(both) == top]
    return list({(port.device, port.port): port for port in ports if port}.values())
