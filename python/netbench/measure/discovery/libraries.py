"""Finding out which libraries each host has, and whether it allows CMA."""

from collections.abc import Collection
from typing import Any

import msgspec

from ...cluster.agent import RemoteError
from ...cluster.cluster import QUICK_SECONDS, Cluster, settle
from ...model.inventory import Host, Mpi
from ...options.table import Options
from ...plan.placement import place_series
from ...plan.series import SeriesPlan, plan_series
from .. import parallel
from ..rank_group import RankGroup

HOSTS_AT_ONCE = 32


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
    answers = settle((reply for _, _, reply in asked), 2 * QUICK_SECONDS, "loading the library")
    for (host, subject, _), answer in zip(asked, answers, strict=True):
        if not isinstance(answer, RemoteError):
            _record(host, answer)
        elif answer.fault.kind == "unsupported":
            host.missing[subject] = answer.fault.message.partition(", ")[2]
        else:
            host.missing[subject] = answer.fault.message
        cluster.agents[host.name].call(None, "end", names=[f"prober-{subject}"])


def _record(host: Host, found: dict[str, Any]) -> None:
    host.libraries.update(found["libraries"])
    host.gpus = found.get("gpus", host.gpus)
    host.nccl_library = found.get("nccl_library", host.nccl_library)
    if "mpi" in found:
        host.mpi = msgspec.convert(found["mpi"], Mpi)


def try_cma(cluster: Cluster) -> list[str]:
    """Connects two ranks on each host, and returns what could not be checked."""
    options = Options(transport=("cma",), pattern=("pingpong",), sizes=(8,), pairs="all")

    def attempt(plan: SeriesPlan) -> str | None:
        (host,) = plan.hosts
        try:
            with RankGroup.connected(cluster, "cma", place_series(plan)):
                host.cma = True
        except RemoteError as error:
            if error.fault.kind != "cma-denied":
                return f"CMA on {error}"
            host.cma = False
        return None

    plans = plan_series(options, cluster.hosts, [])
    return list(filter(None, parallel.each(attempt, plans, HOSTS_AT_ONCE)))
