"""Whether a series can run on its hosts at all, and if not, what to do about it."""

import os
from collections.abc import Iterator, Sequence

from ..model.evidence import Fault, Reach
from ..model.inventory import Host
from ..model.topology import Path
from .series import SeriesPlan

# For checking NCCL on a machine with one GPU. The ranks take turns, so the times mean nothing.
SHARE_GPU = "NETBENCH_SHARE_GPU"
TOO_FEW_GPUS, NO_RDMA = "too-few-gpus", "no-rdma"
LINUX_ONLY = ("cma", "rdma", "mpi-cma", "nccl", "torch-nccl")


def obstacle(plan: SeriesPlan, reachability: Sequence[Reach]) -> Fault | None:
    return next(_obstacles(plan, reachability), None)


def shares_gpu(plan: SeriesPlan, host: Host) -> bool:
    return plan.device == "cuda" and plan.ranks_per_host > len(host.gpus)


def blind_spots(hosts: Sequence[Host]) -> list[str]:
    """What the hosts' operating system keeps netbench from seeing or doing."""
    macs = ", ".join(host.name for host in hosts if host.is_mac)
    unseen = "PCIe, damaged frames, carrier drops and each core's load"
    return [f"{unseen} on {macs}: these need Linux, as does pinning threads"] if macs else []


def rdma_obstacle(hosts: Sequence[Host], path: Path, reachability: Sequence[Reach]) -> Fault | None:
    if not all(port.rdma for _, port in path.cards(hosts)):
        if len(hosts) == 1:
            return Fault(NO_RDMA, None, "within one host, it needs --iface to name an RDMA device")
        return Fault(NO_RDMA, None, "the link does not have an RDMA device at each end")
    return next(filter(None, (reach.rdma_fault for reach in _over(path, reachability))), None)


def _over(path: Path, reachability: Sequence[Reach]) -> Iterator[Reach]:
    interfaces = path.interfaces.items()
    return (reach for reach in reachability if reach.interfaces.items() <= interfaces)


def _obstacles(plan: SeriesPlan, reachability: Sequence[Reach]) -> Iterator[Fault]:
    transport, library = plan.transport, plan.transport.library
    if plan.device not in transport.devices:
        yield Fault("unsupported", None, f"its buffers cannot be on --device {plan.device}")
    if (
        plan.device == "cuda"
        and transport.name == "torch-gloo"
        and plan.pattern.name not in ("allreduce", "broadcast")
    ):
        yield Fault("unsupported", None, "Gloo takes GPU buffers only for allreduce and broadcast")
    for host in plan.hosts:
        yield from (Fault(kind, host.name, why) for kind, why in _on_host(plan, host))
    if library in ("mpi", "nccl") and len({h.libraries.get(library) for h in plan.hosts}) > 1:
        found = ", ".join(f"{host.name} has {host.libraries[library]}" for host in plan.hosts[:4])
        yield Fault("unsupported", None, f"the hosts' versions must be the same, and {found}")
    if transport.name == "rdma" and plan.path:
        yield from filter(None, [rdma_obstacle(plan.hosts, plan.path, reachability)])
    if library and plan.path:
        yield from _on_path(plan, reachability)


def _on_host(plan: SeriesPlan, host: Host) -> Iterator[tuple[str, str]]:
    transport = plan.transport
    if host.is_mac and transport.name in LINUX_ONLY:
        yield "unsupported", "it needs Linux, and this host runs macOS"
    if host.is_mac and plan.mode == "zerocopy":
        yield "unsupported", "--mode zerocopy needs Linux, and this host runs macOS"
    if plan.device == "cuda" and not host.gpus:
        yield "unsupported", "there is no NVIDIA GPU with a working driver (see nvidia-smi)"
    if transport.library in host.missing:
        yield "unsupported", host.missing[transport.library]
    if transport.library == "mpi" and host.mpi:
        if not host.mpi.launcher:
            yield (
                "unsupported",
                f"mpi4py uses {host.mpi.name}, whose mpirun was not found: put it on the PATH",
            )
        if transport.name != "mpi" and not host.mpi.name.startswith("Open MPI"):
            yield (
                "unsupported",
                f"it needs Open MPI, and mpi4py uses {host.mpi.name}: try --transport mpi",
            )
        if plan.device == "cuda" and not host.mpi.cuda_aware:
            yield (
                "mpi-not-cuda-aware",
                f"{host.mpi.name} is not CUDA-aware, and a GPU buffer would crash it",
            )
    if transport.name == "mpi-cma" and host.cma is False:
        yield (
            "cma-denied",
            "the kernel refuses CMA, and Open MPI would copy twice without saying so",
        )
    if shares_gpu(plan, host) and not os.environ.get(SHARE_GPU):
        yield (
            TOO_FEW_GPUS,
            f"{plan.ranks_per_host} ranks need a GPU each, and it has {len(host.gpus)}",
        )


def _on_path(plan: SeriesPlan, reachability: Sequence[Reach]) -> Iterator[Fault]:
    """The libraries bind to an address at most, so the routing table has to choose the card."""
    assert plan.path
    if plan.path.is_ipv6 and (plan.transport.library != "nccl" and len(plan.hosts) > 1):
        yield Fault(
            "unsupported", None, "it is run only over IPv4, and this link was tested over IPv6"
        )
    hosts = {host.name: host for host in plan.hosts}
    for reach in _over(plan.path, reachability):
        port = hosts[reach.sender].interface(reach.interface_of(reach.sender))
        if reach.routed_by != port.name and not (plan.transport.may_use_rdma and port.rdma):
            message = (
                f"the route to {reach.addresses[reach.receiver]} does not lead over {port.name}: "
                "give each link a subnet of its own"
            )
            yield Fault("unsupported", reach.sender, message)
