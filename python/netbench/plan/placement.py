"""What each rank of a series is told."""

from typing import Any

from ..measure.rank_group import Placement
from ..model.inventory import Host
from ..model.topology import End
from . import pinning
from .availability import shares_gpu
from .series import SeriesPlan


def place_series(plan: SeriesPlan) -> list[Placement]:
    threads, placements = (plan.streams or 1) * plan.ranks_per_host, []
    shared = _for_all(plan)
    # Parallel TCP streams wait as the link test's did, which is what chose their number.
    sleeps = plan.transport.name == "tcp" and (plan.streams or 1) > 1
    if plan.transport.name == "rdma" and plan.path and plan.pattern.streaming:
        # Soft-RoCE moves the data on the processor that a spinning rank would take.
        sleeps = any(card.rdma and card.rdma.software for _, card in plan.path.cards(plan.hosts))
    for turn, host in enumerate(plan.hosts):
        end = plan.path.ends[turn] if plan.path else None
        cpus = pinning.choose_cpus(host, end.interface if end else None, threads, turn)
        settings = {**shared, **_for_host(host), "shares_gpu": shares_gpu(plan, host)}
        if end:
            settings.update(for_end(host, end))
        for local_rank in range(plan.ranks_per_host):
            setup = {
                "pattern": plan.pattern.name,
                "dtype": plan.dtype,
                "capacity": plan.sizes[-1],
                "cpus": cpus[local_rank :: plan.ranks_per_host]
                if plan.transport.pinned
                else [None],
                "spin": pinning.may_spin(host, threads) and not sleeps,
            }
            gpu = local_rank % len(host.gpus) if plan.device == "cuda" else None
            placements.append(
                Placement(host.name, setup, {**settings, "local_rank": local_rank, "gpu": gpu})
            )
    return placements


def for_end(host: Host, end: End) -> dict[str, Any]:
    rdma = host.interface(end.interface).rdma
    return {
        "interface": end.interface,
        "address": end.address,
        "rdma_device": rdma and rdma.device,
        "rdma": rdma
        and {
            "device": rdma.device,
            "port": rdma.port,
            "gid_index": rdma.gid_for(end.address),
            "software": rdma.software,
        },
    }


def _for_all(plan: SeriesPlan) -> dict[str, Any]:
    ends = plan.path.ends if plan.path else ()
    return {
        "transport": plan.transport.name,
        "mode": plan.mode,
        "local_ranks": plan.ranks_per_host,
        "addresses": [end.address for end in ends],
        "subnets": ",".join(plan.path.subnets(plan.hosts)) if plan.path else "",
        "mpi_args": plan.mpi_args,
    }


def _for_host(host: Host) -> dict[str, Any]:
    return {
        "mpi": host.mpi and host.mpi.name,
        "launcher": host.mpi and host.mpi.launcher,
        "nccl": host.libraries.get("nccl"),
        "nccl_library": host.nccl_library,
    }
