"""Assigns each rank of concurrent workloads its host, CPUs and settings."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..model.catalogue import Library
from ..model.inventory import Host
from ..model.targets import NO_CONTROLS, Controls
from ..model.topology import End
from ..protocol.messages.ranks import Rail, RdmaPort, Settings, Setup, SocketControls
from . import cores, gpus, open_mpi, rdma_use, steering
from .workload import Workload

# netbench's own transports time out after this long without progress from a peer.
STALL_SECONDS = 10.0


@dataclass(frozen=True)
class Placement:
    host: str
    setup: Setup
    settings: Settings
    #: Whether other processes leave too few idle cores for the host's ranks.
    crowded: bool


def place(
    workloads: Sequence[Workload],
    controls: Controls = NO_CONTROLS,
    busy_cpus: Mapping[str, Sequence[int]] | None = None,
) -> list[list[Placement]]:
    """Returns the placement of each workload's ranks. Threads get distinct cores while enough
    exist.
    """
    threads_by_host: Counter[str] = Counter()
    return [
        list(_place_ranks(workload, threads_by_host, controls, busy_cpus or {}))
        for workload in workloads
    ]


def _place_ranks(
    workload: Workload,
    threads_by_host: Counter[str],
    controls: Controls,
    busy_cpus: Mapping[str, Sequence[int]],
) -> Iterator[Placement]:
    threads = workload.streams * (len(workload.connection_paths) or 1) * workload.ranks_per_host
    addresses = [end.address for rail in workload.connection_paths[:1] for end in rail.ends]
    library, mpirun_flags = workload.transport.library, steering.for_mpirun(workload)
    sleeps = _should_block(workload) or bool(workload.offered(controls))
    variables = steering.for_ranks(workload) if library else itertools.repeat({})
    for host_index, host in enumerate(workload.hosts):
        rails = [
            _rail(host, rail.ends[host_index], workload.patient, controls.dscp)
            for rail in workload.connection_paths
        ]
        threads_by_host[host.name] += threads
        busy = busy_cpus.get(host.name, ())
        cpus, crowded = _cpus(workload, host, threads_by_host[host.name], busy)
        cpus, spin = cpus[-threads:], cores.may_spin(host, threads) and not sleeps
        rank_gpus = gpus.of_ranks(workload, host)
        for local_rank in range(workload.ranks_per_host):
            rank = host_index * workload.ranks_per_host + local_rank
            setup: Setup = {
                "rank": rank,
                "ranks": workload.ranks,
                "pattern": workload.pattern.name,
                "dtype": workload.dtype,
                "in_place": bool(workload.in_place),
                "cuda_graph": workload.cuda_graph,
                "capacity": workload.sizes[-1],
                "cpus": cpus[local_rank :: workload.ranks_per_host]
                if workload.transport.pinned
                else [None],
                "spin": spin and not (crowded and workload.transport.blocks),
                "stall_seconds": STALL_SECONDS,
            }
            settings = Settings(
                transport=workload.transport.name,
                driver=f"drivers.{workload.transport.driver}",
                mode=workload.mode,
                controls=_socket_controls(workload, controls),
                steady=workload.steady,
                held=workload.held,
                discards=workload.discards,
                rails=rails,
                addresses=addresses,
                local_rank=local_rank,
                local_ranks=workload.ranks_per_host,
                gpu=rank_gpus[local_rank] if rank_gpus else None,
                library=host.libraries.get(library or "", ""),
                library_path=_library_path(host, library) or "",
                variables={**next(variables), **workload.variables},
                mpi_files=open_mpi.conflicting_files(host) if library == Library.MPI else [],
                mpirun_flags=mpirun_flags,
                mpi_args=list(workload.mpi_args),
            )
            yield Placement(host.name, setup, settings, crowded)


def _cpus(
    workload: Workload, host: Host, threads: int, busy: Sequence[int]
) -> tuple[list[int | None], bool]:
    """Returns CPUs for all of the host's threads so far, and whether idle cores are scarce."""
    interface = workload.interfaces[host.name][0] if workload.rails else None
    turn, is_single_host = sorted(workload.names).index(host.name), len(workload.hosts) == 1
    # The peer may be a container that shares these cores, so count its threads too.
    crowded = cores.lacks_idle_cores(host, threads if is_single_host else 2 * threads, busy)
    may_share = crowded and (workload.steady or workload.transport.blocks)
    # If cores are scarce, ranks that busy-poll ignore which cores are busy. Otherwise they and a
    # peer on the same machine would all pick the last idle core.
    avoided = busy if may_share or is_single_host or not crowded else ()
    return cores.choose(host, interface, threads, turn, avoided, may_share), crowded


def _socket_controls(workload: Workload, controls: Controls) -> SocketControls:
    rate = workload.offered(controls)
    return SocketControls(
        bits_per_s=rate and rate / (workload.flows * len(workload.rails)),
        congestion=controls.congestion,
        buffer=controls.buffer,
        dscp=controls.dscp,
        ports=controls.ports,
    )


def _library_path(host: Host, library: Library | None) -> str | None:
    """Returns the path of mpirun or libnccl. PyTorch uses its bundled NCCL unless `--nccl` is
    given.
    """
    if library == Library.MPI:
        return host.mpi.launcher if host.mpi else None
    return host.nccl_library if library == Library.NCCL or host.nccl_chosen else None


def _should_block(workload: Workload) -> bool:
    """Returns whether the ranks should block instead of busy-waiting, even with a core each."""
    if workload.transport.verbs and not workload.steady:
        # Soft-RoCE needs the CPU that a busy-waiting rank would occupy.
        return workload.pattern.streaming and any(nic.has_software_rdma for nic in workload.nics)
    # Parallel streams block as they did in the link test, which chose their number.
    return workload.steady or workload.streams > 1 or workload.transport.datagrams


def _rail(host: Host, end: End, patient: bool, dscp: int | None) -> Rail:
    rail = Rail(interface=end.interface, address=end.address, rdma=None)
    if rdma := host.interface(end.interface).rdma:
        rail["rdma"] = RdmaPort(
            device=rdma.device,
            port=rdma.port,
            link_layer=rdma.link_layer,
            gid_index=rdma.gid_for(end.address),
            software=rdma.software,
            counted=rdma.counted,
            traffic_class=rdma_use.traffic_class(host, dscp),
            service_level=rdma_use.service_level(host),
            ack_timeout=rdma_use.ack_timeout(host, patient),
        )
    return rail
