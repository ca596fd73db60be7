"""The variables that put a job on the fastest working link."""

from ..plan.paths import End, Path, spanning
from ..results.model import Run
from .ceilings import slowest_line_rate
from .findings.ports import is_blackhole


def fastest_network(run: Run) -> Path | None:
    """Among those that join all the hosts. A link of unknown speed comes last."""
    order = [host.name for host in run.hosts]
    broken = [r.interfaces for r in run.reachability if r.error or is_blackhole(run, r)]
    links = [
        Path(tuple(End(h, r.interface_of(h), r.addresses[h]) for h in (r.sender, r.receiver)))
        for r in run.reachability
        if r.interfaces not in broken and order.index(r.sender) < order.index(r.receiver)
        # Neither MPI nor Gloo can use a link-local IPv6 address.
        if not r.addresses[r.sender].startswith("fe80:")
    ]

    def merit(path: Path) -> tuple[bool, float]:
        ends = [
            (run.host(end.host), run.host(end.host).interface(end.interface)) for end in path.ends
        ]
        mine = (r for r in run.reachability if r.interfaces.items() <= path.interfaces.items())
        routed = all(r.routed_by == r.interface_of(r.sender) for r in mine)
        return routed, slowest_line_rate(ends)

    return max(spanning(links, order), key=merit, default=None)


def for_hosts(run: Run) -> dict[str, dict[str, str]]:
    network = fastest_network(run) if len(run.hosts) > 1 else None
    if not network:
        return {}
    for_mpi = _named_for_all(run, network)
    settings = {}
    for end in network.ends:
        rdma = run.host(end.host).interface(end.interface).rdma_device
        settings[end.host] = {
            "MASTER_ADDR": network.ends[0].address,
            # Without the =, NCCL takes every interface whose name starts like this.
            "NCCL_SOCKET_IFNAME": f"={end.interface}",
            **({"NCCL_IB_HCA": f"={rdma}"} if rdma else {}),
            "GLOO_SOCKET_IFNAME": end.interface,
            "OMPI_MCA_btl_tcp_if_include": for_mpi,
            "OMPI_MCA_oob_tcp_if_include": for_mpi,
            "PRTE_MCA_prte_if_include": for_mpi,
            "UCX_NET_DEVICES": f"{rdma}:1" if rdma else end.interface,
        }
    return settings


def _named_for_all(run: Run, network: Path) -> str:
    """mpirun hands its own settings to every host, so they must mean the same on each."""
    names = list(dict.fromkeys(end.interface for end in network.ends))
    if len(names) == 1 or network.is_ipv6:
        return ",".join(names)
    return ",".join(network.subnets([run.host(name) for name in network.hosts]))
