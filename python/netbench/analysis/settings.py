"""The variables that put a job on the fastest working link."""

from ..model.index import index_of
from ..model.inventory import Host, Rdma
from ..model.run import Run
from ..model.topology import End, Path
from ..plan.networks import by_network, spanning
from .ceilings import slowest_line_rate
from .findings.paths import is_blackhole
from .findings.places import ends, in_order, reaches_of


def fastest_network(run: Run) -> Path | None:
    """Among those that join all the hosts. A link of unknown speed comes last."""
    order = [host.name for host in run.hosts]
    reaches = {
        Path(
            tuple(End(h, r.interface_of(h), r.addresses[h]) for h in (r.sender, r.receiver))
        ): reaches_of(run, r)
        for r in run.reachability
        # Neither MPI nor Gloo can use a link-local IPv6 address.
        if r.sender == in_order(run, r)[0]
        and not (r.rdma_only or r.addresses[r.sender].startswith("fe80:"))
    }
    merits = {}
    for links in by_network(list(reaches)):
        network, own = spanning(links, order), [reach for link in links for reach in reaches[link]]
        if len(network.ends) == len(order) and not any(
            r.error or is_blackhole(run, r) for r in own
        ):
            routed = all(reach.routed_by == reach.interface_of(reach.sender) for reach in own)
            merits[network] = routed, slowest_line_rate(network.cards(run.hosts))
    return max(merits, key=merits.__getitem__, default=None)


def for_hosts(run: Run) -> dict[str, dict[str, str]]:
    network = fastest_network(run) if len(run.hosts) > 1 else None
    if not network:
        return {}
    for_mpi = _named_for_all(run, network)
    settings = {}
    for host, card in network.cards(run.hosts):
        ports = _fastest_rdma(run, host)
        # Without the =, NCCL takes every interface or device whose name starts like this.
        for_nccl = {"NCCL_SOCKET_IFNAME": f"={card.name}"}
        if ports:
            names = (port.device + f":{port.port}" * (port.port != 1) for port in ports)
            for_nccl["NCCL_IB_HCA"] = f"={','.join(names)}"
        elif any(reach.rdma_fault for reach in index_of(run).reaches_from[host.name]):
            for_nccl["NCCL_IB_DISABLE"] = "1"
        settings[host.name] = {
            "MASTER_ADDR": network.ends[0].address,
            **for_nccl,
            "GLOO_SOCKET_IFNAME": card.name,
            "OMPI_MCA_btl_tcp_if_include": for_mpi,
            "OMPI_MCA_oob_tcp_if_include": for_mpi,
            "PRTE_MCA_prte_if_include": for_mpi,
            "UCX_NET_DEVICES": ",".join(f"{port.device}:{port.port}" for port in ports)
            or card.name,
        }
    return settings


def _fastest_rdma(run: Run, host: Host) -> list[Rdma]:
    """All that were seen to work at the top speed: both twins of a port, and every rail."""
    working = [ends(run, reach) for reach in index_of(run).reaches_from[host.name] if reach.rdma]
    top = max(map(slowest_line_rate, working), default=0)
    ports = [both[0][1].rdma for both in working if slowest_line_rate(both) == top]
    return list({(port.device, port.port): port for port in ports if port}.values())


def _named_for_all(run: Run, network: Path) -> str:
    """mpirun hands its own settings to every host, so they must mean the same on each."""
    names = list(dict.fromkeys(end.interface for end in network.ends))
    if len(names) == 1 or network.is_ipv6:
        return ",".join(names)
    return ",".join(network.subnets([run.host(name) for name in network.hosts]))
