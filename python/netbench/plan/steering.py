"""How the libraries are kept to a link. netbench's own ranks get what `doctor` advises."""

from collections.abc import Sequence

from ..model.catalogue import Library
from ..model.inventory import Host, Rdma
from ..model.topology import Path
from .workload import Workload


def for_job(interface: str, rdma: Sequence[Rdma], network: str) -> dict[str, str]:
    """`network` names the link for mpirun, which hands its own settings to every host."""
    # Without the =, NCCL takes every interface or device whose name starts like this.
    variables = {"NCCL_SOCKET_IFNAME": f"={interface}"}
    if rdma:
        names = (one.device if one.port == 1 else f"{one.device}:{one.port}" for one in rdma)
        variables["NCCL_IB_HCA"] = f"={','.join(names)}"
    return variables | {
        "GLOO_SOCKET_IFNAME": interface,
        "OMPI_MCA_btl_tcp_if_include": network,
        "OMPI_MCA_oob_tcp_if_include": network,
        "PRTE_MCA_prte_if_include": network,
        "UCX_NET_DEVICES": ",".join(f"{one.device}:{one.port}" for one in rdma) or interface,
    }


def for_rank(work: Workload, host: Host, rank: int) -> dict[str, str]:
    """A figure is labelled with its link, so whatever else a library might take is closed too."""
    port = host.interface(work.interfaces[host.name][0]) if work.rails else None
    interface, rdma = (port.name, port.rdma) if port else ("lo", None)
    # A rank sets these for itself, so the interface's name may differ from host to host.
    variables = for_job(interface, [rdma] if rdma else [], interface)
    for name in ("FI_TCP_IFACE", "FI_SOCKETS_IFACE", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE"):
        variables[name] = interface
    is_ipv6 = any(rail.is_ipv6 for rail in work.rails)
    variables["NCCL_SOCKET_FAMILY"] = "AF_INET6" if is_ipv6 else "AF_INET"
    if not rdma:
        # Otherwise it would take any RDMA card that it finds, which is another link.
        variables["NCCL_NET"] = "Socket"
    if len(work.hosts) > 1:
        variables["NCCL_MNNVL_ENABLE"] = "0"
    if work.shares_gpu(host):
        # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
        variables["NCCL_HOSTID"] = f"netbench-rank-{rank}"
    return variables


def for_mpirun(work: Workload) -> list[str]:
    """The flags that keep Open MPI's own daemons to the link."""
    mpi = work.hosts[0].mpi if work.transport.library == Library.MPI else None
    if not mpi or not mpi.name.startswith("Open MPI"):
        return []
    subnets = ",".join(work.rails[0].subnets(work.hosts)) if work.rails else ""
    if mpi.name.startswith("Open MPI 4"):
        return ["--mca", "oob_tcp_if_include", subnets or "127.0.0.0/8"]
    # Open MPI 5's launcher refuses loopback. With no daemon to talk to, it sends nothing.
    return ["--prtemca", "prte_if_include", subnets] if len(work.hosts) > 1 else []


def network_name(hosts: Sequence[Host], path: Path) -> str:
    """What means this link on each of its hosts."""
    names = list(dict.fromkeys(end.interface for end in path.ends))
    return ",".join(names if len(names) == 1 or path.is_ipv6 else path.subnets(hosts))
