"""Finding out which libraries each host has, and whether it allows CMA."""

from collections.abc import Collection
from typing import Any

import msgspec

from ..cluster.agent import RemoteError
from ..cluster.cluster import QUICK_SECONDS, Cluster, gather
from ..plan.options import Options
from ..plan.series import plan_series
from ..results.inventory import Host, Mpi
from .seating import seats_for
from .team import Team


def probe(cluster: Cluster, libraries: Collection[str], with_gpus: bool) -> None:
    """Adds what it finds to the hosts' inventories."""
    if with_gpus:
        _ask(cluster, ["gpus"])
    _ask(cluster, sorted(libraries))


def _ask(cluster: Cluster, subjects: list[str]) -> None:
    asked = []
    for host in cluster.hosts:
        agent = cluster.agents[host.name]
        for subject in subjects:
            worker = f"prober-{subject}"
            agent.call(None, "start", names=[worker])
            agent.call(worker, "become", role="prober")
            args = {"ask_about_cuda": bool(host.gpus)} if subject == "mpi" else {}
            asked.append((host, subject, agent.call(worker, subject, **args)))
    for host, subject, reply in asked:
        try:
            _record(host, gather([reply], 2 * QUICK_SECONDS, f"loading {subject}")[0])
        except RemoteError as error:
            is_absent = error.fault.kind == "unsupported"
            message = error.fault.message
            host.missing[subject] = message.partition(", ")[2] if is_absent else message
        cluster.agents[host.name].call(None, "end", names=[f"prober-{subject}"])


def _record(host: Host, found: dict[str, Any]) -> None:
    host.libraries.update(found["libraries"])
    host.gpus = found.get("gpus", host.gpus)
    host.nccl_library = found.get("nccl_library", host.nccl_library)
    if "mpi" in found:
        host.mpi = msgspec.convert(found["mpi"], Mpi)


def try_cma(cluster: Cluster) -> list[str]:
    """Connects two ranks on each host, and returns what could not be checked."""
    unchecked = []
    options = Options(transport=("cma",), pattern=("pingpong",), sizes=(8,))
    for plan in plan_series(options, cluster.hosts, []):
        (host,) = plan.hosts
        try:
            with Team.connected(cluster, "cma", seats_for(plan)):
                host.cma = True
        except RemoteError as error:
            if error.fault.kind == "cma-denied":
                host.cma = False
            else:
                unchecked.append(f"CMA on {error}")
    return unchecked
